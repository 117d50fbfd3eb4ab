"""The public vocabulary that both sides of the privacy line share.

It has the kinds of field, the encoding, what follows from the settings, the messages that cross
the line, and the model document. All that its objects hold may be published. It may use `values`
and `privacy`, and does no I/O.
"""
