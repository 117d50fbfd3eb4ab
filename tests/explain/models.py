"""Made-up models, and ways to look into their explanations."""

from html.parser import HTMLParser

import numpy as np
from msgspec.structs import replace

from streamdp.explain.explanation import explanation_of
from streamdp.explain.names import Names
from streamdp.explain.page.document import page
from streamdp.formats.mappings import MappingDecoder
from streamdp.schema.document import Spread
from streamdp.schema.evaluation import Evaluation, ModelVersion
from streamdp.schema.quality import CalibrationBin, Estimate, OperatingPoint
from tests.harness import Run


def made_up(encoding, classes=("no", "yes"), noise=0.01, **changes):
    """A document with random weights."""
    blank = Run(classes=list(classes), features={"x": "raw"}).learner.document()
    weights = np.random.default_rng(0).uniform(-1, 1, (len(blank.weights), encoding.size))
    made = {"format": encoding.model_format, "terms": encoding.terms, "encoder": encoding}
    made |= {"weights": weights, "spread": Spread(noise=np.full(encoding.size, noise))}
    made["privacy"] = replace(blank.privacy, private=True)
    return replace(blank, **made | changes)


def evaluated(document, **changes):
    """An exact evaluation of a model with two classes."""
    point = OperatingPoint(0.5, Estimate(0.6, 0.03), Estimate(1 / 15, 0.01), Estimate(0.75, 0.03))
    made = Evaluation(
        model=ModelVersion(document.id, document.step),
        label="y",
        classes=document.classes,
        private=False,
        records=1010,
        judged=1000,
        beats_constant=True,
        accuracy=0.85,
        log_loss=0.4,
        auc=0.812,
        intervals={"accuracy": (0.83, 0.87), "log_loss": (0.37, 0.43), "auc": (0.79, 0.83)},
        constant_accuracy=0.75,
        constant_log_loss=0.562,
        confusions=((700, 50), (100, 150)),
        calibration=(CalibrationBin(0, 1, 1, 0.25, Estimate(0.25, 0.01)),),
        thresholds=(point,),
    )
    return replace(made, **changes)


def explained(document, records=()):
    names = Names(document.encoder)
    names.read(list(records), MappingDecoder())
    return explanation_of(document, names)


def parts_of(explanation):
    return {part.name: part for part in explanation.parts}


class Page(HTMLParser):
    """As a browser would read it."""

    def __init__(self, explanation=None, evaluation=None, source=None):
        super().__init__()
        self.elements, self.text = [], ""
        self.source = source or page(explanation, b"", evaluation, now=0)
        self.feed(self.source)

    def handle_starttag(self, tag, attrs):
        self.elements.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += f"{data}\n" * (self.lasttag != "style")

    def of_class(self, name):
        return [found for _, found in self.elements if name in found.get("class", "").split()]
