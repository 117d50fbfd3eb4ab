"""Sizes past which streamdp refuses. docs/input.md lists them for users."""

MAX_RECORD_BYTES = 1 << 20
MAX_NESTING = 32
MAX_FIELDS = 4096
MAX_NAME_LENGTH = 256
MAX_ITEMS = 1024  # words or tags, from one field of one record
MAX_CHARACTERS = 65_536  # in which they are looked for
MAX_CLASSES = 256
MAX_WEIGHTS = 500_000
MAX_BODY_BYTES = 4 << 20
MAX_DOCUMENT_BYTES = 256 << 20  # of a model that is fetched from a URL
MAX_EVENT_WINDOW = 100_000_000

# These keep a batch's integer sums exact; privacy/README.md does the arithmetic.
MAX_BATCH_SIZE = 1_000_000
MAX_BANDS = 128
MAX_PER_PERSON = 10_000
