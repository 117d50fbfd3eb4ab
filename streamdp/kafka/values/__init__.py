"""Turns the values of Kafka records into rows: JSON or Avro, with or without an envelope.

It sees raw records. Start at decoder.py.
"""
