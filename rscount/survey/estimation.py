"""`rscount.estimate`: the true total, from the checked plots of a review."""

import logging
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from rscount.datasets.folder import class_key
from rscount.errors import LabelError
from rscount.imagery.files import PathLike
from rscount.imagery.pixels import Floats
from rscount.layers import check_label_file, split_layer_name
from rscount.survey.checked import CheckedPlots
from rscount.survey.design import Design, read_design
from rscount.survey.points import read_points
from rscount.survey.sampling import FEWEST_PLOTS, estimate_total, plots_to_halve
from rscount.survey.zones import Polygons

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Estimate:
    estimate: int
    low: int
    high: int
    """The ends of the 95% interval."""
    checked: int
    """Plots in the unbroken run that was used."""
    plots: int
    predicted: int
    more_plots: int
    """About how many more checked plots would halve the interval."""
    classes: dict[str, dict[str, int]]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


def estimate(review: PathLike) -> Estimate:
    """Only the unbroken run of checked plots counts, so that skipping hard ones cannot bias it."""
    path = split_layer_name(review)[0]
    check_label_file(path)
    design, checked = read_design(path), CheckedPlots.read(path)
    run = checked.unbroken_run([draw.bounds for draw in design.draws])
    if len(run) < (needed := min(FEWEST_PLOTS, design.plots)):
        then = "" if len(design.draws) >= needed else " Add plots with `rscount review --extend`."
        raise LabelError(
            f"An interval needs plots 1 to {needed} checked, and plot {len(run) + 1} is not. "
            f"Correct its points in QGIS, tick checked, and save.{then}"
        )
    if skipped := len(checked.numbers) - len(run):
        log.warning(
            "%d checked plots are not used until plot %d is checked.", skipped, len(run) + 1
        )

    true, names = _true_counts(path, run)
    predicted = np.array([draw.predicted for draw in design.draws[: len(run)]], float)
    chance = np.array([draw.chance for draw in design.draws[: len(run)]])

    def total(counted: Floats, expected: Floats, everywhere: int) -> dict[str, int]:
        middle, low, high = estimate_total(counted, expected, chance, everywhere, design.plots)
        return {"estimate": round(middle), "low": int(low), "high": int(np.ceil(high))}

    classes = {
        name: total(true[:, own].sum(1), predicted[:, number], design.predicted[number])
        for number, (name, own) in enumerate(_columns(design, names, true).items())
    }
    return Estimate(
        **total(true.sum(1), predicted.sum(1), sum(design.predicted)),
        checked=len(run),
        plots=len(design.draws),
        predicted=sum(design.predicted),
        more_plots=plots_to_halve(len(run), design.plots),
        classes=classes,
    )


def _true_counts(path: Path, plots: Any) -> tuple[Floats, list[str]]:
    """Plots × the classes that the points now have."""
    table = read_points(f"{path}|layername=points")
    records, counts = table.records(), np.zeros((len(plots), len(table.classes)))
    points, holders = Polygons(plots).holding(records["xy"])
    np.add.at(counts, (holders, records["class"][points]), 1)
    return counts, list(table.classes)


def _columns(design: Design, names: list[str], true: Floats) -> dict[str, list[bool]]:
    """For each of several predicted classes, which of `names` mean it."""
    if len(design.classes) < 2:
        return {}
    columns = {own: [class_key(own) == class_key(n) for n in names] for own in design.classes}
    if strays := int(true[:, ~np.any(list(columns.values()), 0)].sum()):
        log.warning(
            "%d points have none of the model's classes, so only the total is given.", strays
        )
        return {}
    return columns
