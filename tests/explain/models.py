"""Made-up models, and ways to look into their explanations."""

from html.parser import HTMLParser

import numpy as np
from msgspec.structs import replace

from streamdp.explain.explanation import explanation_of
from streamdp.explain.names import Names
from streamdp.explain.page.document import page
from streamdp.formats.mappings import MappingDecoder
from streamdp.schema.document import Spread
from tests.harness import Run


def made_up(encoding, classes=("no", "yes"), noise=0.01, **changes):
    """A document with random weights."""
    blank = Run(classes=list(classes), features={"x": "raw"}).learner.document()
    weights = np.random.default_rng(0).uniform(-1, 1, (len(blank.weights), encoding.size))
    made = {"format": encoding.model_format, "terms": encoding.terms, "encoder": encoding}
    made |= {"weights": weights, "spread": Spread(noise=np.full(encoding.size, noise))}
    made["privacy"] = replace(blank.privacy, private=True)
    return replace(blank, **made | changes)


def explained(document, records=()):
    names = Names(document.encoder)
    names.read(list(records), MappingDecoder())
    return explanation_of(document, names)


def parts_of(explanation):
    return {part.name: part for part in explanation.parts}


class Page(HTMLParser):
    """As a browser would read it."""

    def __init__(self, explanation):
        super().__init__()
        self.elements, self.text = [], ""
        self.source = page(explanation)
        self.feed(self.source)

    def handle_starttag(self, tag, attrs):
        self.elements.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += f"{data}\n" * (self.lasttag != "style")

    def of_class(self, name):
        return [found for _, found in self.elements if name in found.get("class", "").split()]
