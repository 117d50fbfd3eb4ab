"""Sizes past which streamdp refuses. The "Limits" sections of the manual list them."""

MAX_RECORD_BYTES = 1 << 20
MAX_QUOTED_BYTES = 64 << 20  # within which the quote that opens a CSV cell must find its pair
LONG_LINE_BYTES = 256 << 20  # after which the log tells of a line that has yet to end
# Of the framing between two records. A spreadsheet may write a million blank lines.
MAX_GAP_LINES, MAX_GAP_BYTES = 2_000_000, 256 << 20
MAX_TITLE_LINES, MAX_COMMENT_LINES = 30, 200
MAX_HEADER_CELLS = 20_000  # with those that have no name. A spreadsheet may write 16,384
MAX_NESTING = 32
MAX_PARSED_NESTING = 200  # of JSON, even in an ignored field
MAX_FIELDS = 4096
MAX_NAMES = 2 * MAX_FIELDS  # in one record: of its fields, and of the objects and lists around them
MAX_VALUES = 65_536  # that are read from one record, with every item of its lists
MAX_NAME_LENGTH = 256
MAX_PATH_CHARACTERS = 262_144  # in one record, of what its dotted names repeat of their holders
MAX_ITEMS = 1024  # words or tags, from one field of one record
MAX_CHARACTERS = 65_536  # in which they are looked for
MAX_CLASSES = 256
MAX_WEIGHTS = 500_000
MAX_BODY_BYTES = 4 << 20
MAX_DOCUMENT_BYTES = 256 << 20  # of a model, from any source
MAX_STEPS = 1000  # on one batch
MAX_EVENT_WINDOW = 100_000_000
LEAST_HOLDERS = 50  # records, of a name or a value that `check` or `explain` takes from them

# Of these, a held batch's nth record may keep 1/n: see sensitive/room.py.
HELD_RECORD_BYTES, HELD_NAME_BYTES, HELD_ITEMS = 256 << 20, 64 << 20, 8 << 20

# These keep a batch's integer sums exact; privacy/README.md does the arithmetic.
MAX_BATCH_SIZE = 1_000_000
MAX_BANDS = 128
MAX_PER_PERSON = 10_000
