"""`streamdp serve`: follows a published model, and scores requests or a topic with it.

It passes raw records on to `scoring`, and their answers back to the caller or to the output topic.
It has no learner, state or budget. No metric counts errors or classes. Progress through a topic is
reported in steps of a number of records, never of bytes, so it tells nothing of their lengths.
"""
