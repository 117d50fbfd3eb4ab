"""Sizes past which streamdp refuses. docs/input.md lists them for users."""

MAX_RECORD_BYTES = 1 << 20
MAX_QUOTED_BYTES = 64 << 20  # within which the quote that opens a CSV cell must find its pair
MAX_NESTING = 32
MAX_PARSED_NESTING = 200  # of JSON, even in an ignored field
MAX_FIELDS = 4096
MAX_NAMES = 2 * MAX_FIELDS  # in one record: of its fields, and of the objects and lists around them
MAX_VALUES = 65_536  # that are read from one record, with every item of its lists
MAX_NAME_LENGTH = 256
MAX_ITEMS = 1024  # words or tags, from one field of one record
MAX_CHARACTERS = 65_536  # in which they are looked for
MAX_CLASSES = 256
MAX_WEIGHTS = 500_000
MAX_BODY_BYTES = 4 << 20
MAX_DOCUMENT_BYTES = 256 << 20  # of a model that is fetched from a URL
MAX_STEPS = 1000  # on one batch
MAX_EVENT_WINDOW = 100_000_000
LEAST_HOLDERS = 50  # records, of a name or a value that `check` or `explain` takes from them

# These keep a batch's integer sums exact; privacy/README.md does the arithmetic.
MAX_BATCH_SIZE = 1_000_000
MAX_BANDS = 128
MAX_PER_PERSON = 10_000
