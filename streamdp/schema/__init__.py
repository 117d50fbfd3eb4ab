"""The public vocabulary that both sides of the privacy line share.

It has the kinds of field, the encoding, what follows from the settings, the messages that cross
the line, and the model document. All that its objects hold may be published. values.py,
notation.py and fields/ are pure functions, which other packages apply to raw values; they keep
none. It may use `privacy`, and does no I/O.
"""
