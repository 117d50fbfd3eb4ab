"""Talks to the brokers through kafka-python or confluent-kafka, behind the interface in base.py.

It fetches raw records and never opens them. Its errors quote neither a record nor a secret.
"""
