"""Learn a classifier from a stream of sensitive records, within one differential-privacy budget.

The names in `__all__` are the public interface. Every submodule is internal and may change.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from streamdp.errors import PrivacyError, SettingsError, StreamdpError

if TYPE_CHECKING:
    from streamdp.river.classifier import DPClassifier
    from streamdp.river.pipelines import check_pipeline
    from streamdp.scoring.model import Model
    from streamdp.sensitive.local import local_report

__all__ = [
    "DPClassifier",
    "Model",
    "PrivacyError",
    "SettingsError",
    "StreamdpError",
    "check_pipeline",
    "local_report",
]

# Imported on first use, so that the command line starts without NumPy or River.
_HOMES = {
    "DPClassifier": "river.classifier",
    "Model": "scoring.model",
    "check_pipeline": "river.pipelines",
    "local_report": "sensitive.local",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'streamdp' has no attribute {name!r}")
    return getattr(import_module(f"streamdp.{_HOMES[name]}"), name)
