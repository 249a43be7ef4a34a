"""Count objects in large aerial and satellite scenes.

>>> import rscount
>>> result = rscount.predict("scene.tif", output="points.geojson")
>>> result.count, result.points
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from rscount.errors import RscountError

if TYPE_CHECKING:
    from rscount.counting.prediction import predict
    from rscount.counting.results import Prediction
    from rscount.demonstration import demo
    from rscount.description import info
    from rscount.evaluation import Evaluation, evaluate
    from rscount.exporting import export
    from rscount.survey.estimation import Estimate, estimate
    from rscount.survey.reviewing import Review, review
    from rscount.survey.summary import Summary, summarize
    from rscount.training.api import Training, train

__version__ = "0.1.0"
__all__ = [
    "Estimate",
    "Evaluation",
    "Prediction",
    "Review",
    "RscountError",
    "Summary",
    "Training",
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
    "Prediction": "counting.results",
    "predict": "counting.prediction",
    "demo": "demonstration",
    "info": "description",
    "Evaluation": "evaluation",
    "evaluate": "evaluation",
    "export": "exporting",
    "Summary": "survey.summary",
    "summarize": "survey.summary",
    "Review": "survey.reviewing",
    "review": "survey.reviewing",
    "Estimate": "survey.estimation",
    "estimate": "survey.estimation",
    "Training": "training.api",
    "train": "training.api",
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that `rscount --help` loads no heavy library."""
    if name not in _HOMES:
        raise AttributeError(f"module 'rscount' has no attribute {name!r}")
    return getattr(import_module(f"rscount.{_HOMES[name]}"), name)
