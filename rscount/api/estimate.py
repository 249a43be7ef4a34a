"""`rscount.estimate`: the true total, from the checked plots of a review."""

import logging
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rscount.errors import LabelError, SettingError
from rscount.imagery.files import PathLike
from rscount.imagery.pixels import Floats
from rscount.support.class_names import UNNAMED, class_key
from rscount.support.result import Result
from rscount.survey.review_file.reading import ReviewFile
from rscount.survey.sampling import FEWEST_PLOTS, estimate_total, plots_to_halve
from rscount.vector.layers import split_layer_name

log = logging.getLogger(__name__)

_BY_LUCK = 1e-3
"""The most that a review which was checked with care should risk being questioned."""


@dataclass(frozen=True, repr=False)
class Estimate(Result):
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
    counted_classes: list[str]
    """The classes of the points that are in the total."""
    duplicates: int
    """Points that lay on another of their class, and were counted once."""

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


def estimate(
    review: PathLike, *, classes: Sequence[str] = (), accept_unchanged: bool = False
) -> Estimate:
    """Estimate the true total, with a 95% interval.

    Only the unbroken run of checked plots counts, so that skipping hard ones cannot bias it.

    Args:
        review: A GeoPackage that `rscount.review` wrote, with its first plots checked.
        classes: The classes to count. By default the model's; a point of another is then refused.
        accept_unchanged: The checked plots needed no corrections. Without it, ticks with no
            edits to the points are refused, since the edits may not have been saved.
    """
    file = ReviewFile.read(split_layer_name(review)[0])
    design, run = file.design, _checked_run(file)
    chance = np.array([draw.chance for draw in design.draws[: len(run)]])
    in_plots = file.count(run)
    _check_points_are_on_plots(file, in_plots)
    if not accept_unchanged:
        _check_edits_are_saved(file, run, chance)
    wanted = [classes] if isinstance(classes, str) else classes
    true, model_classes = _choose_classes(file, in_plots, wanted)
    if file.duplicates:
        log.warning("%d points lie on another of their class, and count once.", file.duplicates)

    def total(names: Sequence[str], predicted_names: Sequence[str]) -> dict[str, int]:
        own = np.isin(design.classes, predicted_names)
        counted = sum((true[name] for name in names if name in true), np.zeros(len(run)))
        expected = np.array([draw.predicted for draw in design.draws[: len(run)]], float) @ own
        everywhere = float(np.dot(design.predicted, own))
        middle, low, high = estimate_total(counted, expected, chance, everywhere, design.plots)
        return {"estimate": round(middle), "low": int(low), "high": int(np.ceil(high))}

    each = [] if model_classes == [UNNAMED] else model_classes
    each = list(dict.fromkeys([*each, *true])) if len(true) > 1 or len(each) > 1 else []
    if UNNAMED in each and UNNAMED not in design.classes:
        log.warning("%d points have no class, so only the total is given.", true[UNNAMED].sum())
        each = []
    return Estimate(
        **total(list(true), model_classes),
        checked=len(run),
        plots=len(design.draws),
        predicted=int(np.dot(design.predicted, np.isin(design.classes, model_classes))),
        more_plots=plots_to_halve(len(run), design.plots),
        classes={name: total([name], [name]) for name in each},
        counted_classes=list(true),
        duplicates=file.duplicates,
    )


def _checked_run(file: ReviewFile) -> NDArray[Any]:
    design, run = file.design, file.unbroken_run()
    if len(run) < (needed := min(FEWEST_PLOTS, design.plots)):
        then = "" if len(design.draws) >= needed else " Add plots with `rscount review --extend`."
        raise LabelError(
            f"An interval needs plots 1 to {needed} checked, and plot {len(run) + 1} is not. "
            f"Correct its points in QGIS, tick checked, and save.{then}"
        )
    checked = {plot.number for plot in file.plots if plot.is_checked}
    if skipped := len(checked.intersection(range(len(run) + 1, len(design.draws) + 1))):
        log.warning(
            "%d checked plots are not used until plot %d is checked.", skipped, len(run) + 1
        )
    return run


def _check_points_are_on_plots(file: ReviewFile, in_plots: dict[str, Floats]) -> None:
    """A layer that was given a CRS, and not reprojected to it, lies somewhere else entirely."""
    shapes = np.array([plot.shape for plot in file.plots], object)
    if len(file.xy) and not in_plots and not file.count(shapes):
        raise LabelError(
            f"None of the {len(file.xy):,} points of {file.path} is in a plot. Give their layer "
            "the CRS of its coordinates, or delete them."
        )


def _check_edits_are_saved(file: ReviewFile, run: NDArray[Any], chance: Floats) -> None:
    """QGIS saves each layer by itself, so ticks can be saved while corrections are not."""
    corrected = np.flatnonzero(file.corrected(run))
    last = int(corrected[-1]) + 1 if len(corrected) else 0
    if len(corrected):
        # How often would all the corrections fall in the first plots? Plots with more objects
        # or more ground need more of them, and have more of the chances.
        is_suspect = (chance[:last].sum() / chance.sum()) ** len(corrected) < _BY_LUCK
    else:
        is_suspect = not file.has_saved_points()
    if is_suspect:
        raise LabelError(
            f"Plots {last + 1} to {len(run)} are ticked, but their points are unchanged. Save the "
            "edits of the points layer in QGIS, or pass --accept-unchanged if they needed none."
        )


def _choose_classes(
    file: ReviewFile, in_plots: dict[str, Floats], wanted: Sequence[str]
) -> tuple[dict[str, Floats], list[str]]:
    """The counts of the classes that are in the total, and the model's classes among them."""
    model = file.design.classes
    if wanted:
        known = {class_key(name): name for name in [*np.unique(file.classes).tolist(), *model]}
        if unknown := [name for name in wanted if class_key(name) not in known]:
            raise SettingError(
                f"{file.path} has no class {unknown[0]}. Choose from {', '.join(known.values())}."
            )
        chosen = {known[class_key(name)] for name in wanted}
        if UNNAMED in in_plots and UNNAMED not in {*chosen, *model}:
            raise LabelError(
                f"{in_plots[UNNAMED].sum():.0f} points of {file.path} have no class, so --class "
                "cannot sort them. Give each its class."
            )
        true = {name: own for name, own in in_plots.items() if name in chosen}
        return true, [name for name in model if name in chosen]
    others = [name for name in in_plots if name not in (*model, UNNAMED)]
    is_renamed = len(model) == 1 and len(in_plots) == 1
    if others and model != [UNNAMED]:
        if not is_renamed:
            raise LabelError(
                f"{in_plots[others[0]].sum():.0f} points of {file.path} are of the class "
                f"{others[0]}, which the model does not count. Correct them, or name each class "
                f'to count, as in --class "{model[0]}".'
            )
        log.info("Every checked point is of the class %s, taken for %s.", others[0], model[0])
    return in_plots, model
