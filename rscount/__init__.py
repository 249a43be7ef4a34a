"""Count objects in large aerial and satellite scenes.

>>> import rscount
>>> result = rscount.predict("scene.tif", output="points.geojson")
>>> result.count, result.points
"""

from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any

from rscount.errors import RscountError
from rscount.support.flags import in_terminal

if TYPE_CHECKING:
    from rscount.api.compare import Comparison, compare
    from rscount.api.demo import demo
    from rscount.api.estimate import Estimate, estimate
    from rscount.api.evaluate import Evaluation, evaluate
    from rscount.api.export import export
    from rscount.api.info import info
    from rscount.api.predict import predict
    from rscount.api.prediction import Prediction
    from rscount.api.review import Review, review
    from rscount.api.summarize import Summary, summarize
    from rscount.api.train import Training, train
    from rscount.checking.serving import CheckPage, check

__version__ = "0.1.0"
__all__ = [
    "CheckPage",
    "Comparison",
    "Estimate",
    "Evaluation",
    "Prediction",
    "Review",
    "RscountError",
    "Summary",
    "Training",
    "check",
    "compare",
    "demo",
    "estimate",
    "evaluate",
    "export",
    "info",
    "predict",
    "review",
    "summarize",
    "train",
]

_HOMES = {
    "Prediction": "api.prediction",
    "predict": "api.predict",
    "demo": "api.demo",
    "info": "api.info",
    "Evaluation": "api.evaluate",
    "evaluate": "api.evaluate",
    "export": "api.export",
    "Summary": "api.summarize",
    "summarize": "api.summarize",
    "Review": "api.review",
    "review": "api.review",
    "Estimate": "api.estimate",
    "estimate": "api.estimate",
    "Comparison": "api.compare",
    "compare": "api.compare",
    "Training": "api.train",
    "train": "api.train",
    "CheckPage": "checking.serving",
    "check": "checking.serving",
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that `rscount --help` loads no heavy library."""
    if name not in _HOMES:
        raise AttributeError(f"module 'rscount' has no attribute {name!r}")
    found = getattr(import_module(f"rscount.{_HOMES[name]}"), name)
    # The command line has checked its own arguments, and its users know them as flags.
    return found if isinstance(found, type) or in_terminal.get() else _for_python(found)


def __dir__() -> list[str]:
    """What a notebook offers after `rscount.`"""
    return __all__


@cache
def _for_python(command: Any) -> Any:
    from rscount.api.arguments import for_python

    return for_python(command)
