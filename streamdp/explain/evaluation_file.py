"""Reads the file of `--evaluation`, and refuses one that does not belong on this model's page."""

import codecs
from pathlib import Path

from streamdp import codec
from streamdp.errors import SettingsError
from streamdp.schema.document import Document
from streamdp.schema.evaluation import Evaluation


def load_evaluation(path: str, document: Document) -> Evaluation:
    try:
        evaluation = codec.decode(Path(path).read_bytes().removeprefix(codecs.BOM_UTF8), Evaluation)
        if not _is_whole(evaluation):
            raise ValueError("its parts do not fit together")
    except OSError as error:
        raise SettingsError(f"cannot read the evaluation {path}: {error.strerror}") from None
    except ValueError as error:
        raise SettingsError(
            f"{path} is not what `streamdp evaluate --json` prints, in UTF-8: {error}"
        ) from None
    if evaluation.model.id != document.id:
        raise SettingsError(
            f"{path} judges the model {evaluation.model.id!r}, and this one is {document.id!r}"
        )
    if evaluation.classes != document.classes:
        raise SettingsError(f"{path} has other classes than this model")
    return evaluation


def _is_whole(evaluation: Evaluation) -> bool:
    size, confusions = len(evaluation.classes), evaluation.confusions
    figures = {"accuracy", "log_loss", *["auc"] * isinstance(evaluation.auc, float)}
    return (
        {len(confusions), *map(len, confusions)} == {size}
        and figures == evaluation.intervals.keys() & {*figures, "auc"}
        and (size == 2 or not evaluation.thresholds)
        and evaluation.private == (evaluation.epsilon is not None)
    )
