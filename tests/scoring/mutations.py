"""Changes one number, size or type at a time in a model document, and tries every use of it."""

import copy
import json
import math
import warnings

from streamdp.errors import StreamdpError
from streamdp.explain.page.document import page
from streamdp.formats.mappings import MappingDecoder
from streamdp.scoring.answers import Answerer
from streamdp.scoring.predictor import parse_document
from streamdp.scoring.tally import Tally
from streamdp.settings import ScoringSettings
from tests.explain.models import explained

FLOATS = [0, -1, 2, 1e-320, 1e49, -1e49, 1e300, -1e308]
INTEGERS = [0, -1, 400_000, 2**62, 10**400]


def _others(value):
    if isinstance(value, bool):
        return [not value]
    if isinstance(value, int | float):
        return FLOATS if isinstance(value, float) else INTEGERS
    if isinstance(value, list):
        filled = [[x] * len(value) for x in FLOATS] if value and type(value[0]) is float else []
        return [[], value[1:], value + value[:1], [value], 1, None, *filled]
    return [{}, [1], None] if isinstance(value, dict) else ["", 1]


def _places(value, path=()):
    """Of a list or of a table by name, only the first entry."""
    keys = list(value) if isinstance(value, dict) else [0] if type(value) is list and value else []
    by_name = path[-1:] in [("percentiles",), ("gaps",), ("evidence",), ("magnitudes",)]
    for key in keys[:1] if by_name else keys:
        yield (*path, key)
        yield from _places(value[key], (*path, key))


def mutations(document):
    """Each with its path and the value there."""
    document = copy.deepcopy(document)
    for *path, last in list(_places(document)):
        holder = document
        for key in path:
            holder = holder[key]
        kept = holder[last]
        for holder[last] in _others(kept):
            yield (*path, last), holder[last], json.dumps(document)
        holder[last] = kept


def score(document, records):
    answerer = Answerer(document, ScoringSettings(reasons=2), tally=Tally())
    answers = answerer.many(records, MappingDecoder())
    for answer in answers + [answerer.one(record, 2) for record in records]:
        if "error" not in answer:
            assert math.isclose(sum(answer["probabilities"].values()), 1)
            json.dumps(answer, allow_nan=False)


def explain(document, _):
    page(explained(document), b"", None, now=0)


def is_refused(text, records, uses):
    """Raises if it is taken, and a use then fails with anything but a clear error."""
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        try:
            document = parse_document(text)
            for use in uses:
                use(document, records)
        except StreamdpError:
            return True
    return False
