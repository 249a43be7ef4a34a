"""`rscount.estimate`: the true total, from the checked plots of a review."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rscount.api.outputs import check_page_name
from rscount.errors import LabelError, SettingError
from rscount.imagery.files import PathLike
from rscount.imagery.pixels import Floats
from rscount.publishing.workspace import claim, write_whole
from rscount.publishing.zones import publish_zones
from rscount.support.class_names import UNNAMED, class_key
from rscount.support.result import Result
from rscount.support.wording import counted
from rscount.survey.review_file.editing import PageMarks
from rscount.survey.review_file.reading import ReviewFile
from rscount.survey.review_zones import estimate_zones
from rscount.survey.sampling import FEWEST_PLOTS, estimate_total, plots_to_halve
from rscount.survey.zones import ZoneCounts, Zones
from rscount.vector.layers import split_layer_name
from rscount.vector.point_writing import check_format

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
    zones: ZoneCounts | None = None
    notes: tuple[str, ...] = ()
    """What a reader of the zones' figures should know."""
    zones_output: Path | None = None
    report: Path | None = None

    def to_dict(self) -> dict[str, Any]:
        facts = {name: value for name, value in vars(self).items() if name != "zones"}
        facts["notes"] = list(self.notes)
        for name in ("zones_output", "report"):
            facts[name] = facts[name] and str(facts[name])
        return facts | (self.zones.to_dict() if self.zones else {})

    def _headline(self) -> dict[str, object]:
        names = ("estimate", "low", "high", "checked", "predicted")
        return {name: getattr(self, name) for name in names}


def estimate(
    review: PathLike,
    *,
    classes: Sequence[str] = (),
    accept_unchanged: bool = False,
    zones: PathLike | None = None,
    zones_out: PathLike | None = None,
    report: PathLike | None = None,
    overwrite: bool = False,
) -> Estimate:
    """Estimate the true total, with a 95% interval.

    Only the unbroken run of checked plots counts, so that skipping hard ones cannot bias it.

    Args:
        review: A GeoPackage that `rscount.review` wrote, with its first plots checked.
        classes: The classes to count. By default the model's; a point of another is then refused.
        accept_unchanged: The checked plots needed no corrections. Without it, ticks with no
            edits to the points are refused, since the edits may not have been saved.
        zones: A polygon layer. Each zone gets its share of the total, with its own interval.
        zones_out: Where to write the zones with their estimates, as a layer or CSV.
        report: Where to write one HTML page with the total, the zones and the checked plots.
        overwrite: Whether to replace `zones_out` and `report`.
    """
    path = split_layer_name(review)[0]
    zones_path, page = _check_outputs(path, zones, zones_out, report, overwrite=overwrite)
    file = ReviewFile.read(path)
    design, run = file.design, _checked_run(file)
    chance = np.array([draw.chance for draw in design.draws[: len(run)]])
    in_plots = file.count(run)
    _check_points_are_on_plots(file, in_plots)
    if not accept_unchanged:
        _check_edits_are_saved(file, run, chance)
    wanted = [classes] if isinstance(classes, str) else classes
    true, model_classes = _choose_classes(file, in_plots, wanted)
    if file.duplicates:
        repeats = counted(file.duplicates, "point")
        log.warning("Points that lie on another of their class count once: %s.", repeats)
    result = _estimate_overall(file, chance, true, model_classes)

    by_zone = None
    if zones is not None:
        by_zone = estimate_zones(
            file, run, Zones(zones), result.estimate, list(true), model_classes
        )
        result = replace(result, zones=by_zone.counts, notes=by_zone.notes)
        if zones_path is not None:
            publish_zones(by_zone.counts, zones_path, overwrite=overwrite)
    if page is not None:
        from rscount.reports.estimate import write_estimate_report

        def write(staged: Path) -> None:
            write_estimate_report(staged, result.to_dict(), file, run, by_zone, model_classes)

        write_whole(page, write, overwrite=overwrite)
    return replace(result, zones_output=zones_path, report=page)


def _check_outputs(
    review: Path,
    zones: PathLike | None,
    zones_out: PathLike | None,
    report: PathLike | None,
    *,
    overwrite: bool,
) -> list[Path | None]:
    """Refuse them before any work. Gives their paths."""
    zones_path, page = paths = [
        None if name is None else Path(name) for name in (zones_out, report)
    ]
    if zones_path is not None:
        if zones is None:
            raise SettingError("--zones-out needs a polygon layer to estimate in: add --zones.")
        check_format(zones_path)
    if page is not None:
        check_page_name(page)
    for workspace in claim(paths, overwrite=overwrite):
        workspace.check([review, None if zones is None else split_layer_name(zones)[0]])
    return paths


def _estimate_overall(
    file: ReviewFile, chance: Floats, true: dict[str, Floats], model_classes: list[str]
) -> Estimate:
    """`true` has the counts in the checked plots of each class that is in the total."""
    design, checked = file.design, len(chance)
    predicted = np.array([draw.predicted for draw in design.draws[:checked]], float)
    shares = design.ground_shares(checked)

    def total(names: Sequence[str], predicted_names: Sequence[str]) -> dict[str, int]:
        own = np.isin(design.classes, predicted_names)
        seen = sum((true[name] for name in names if name in true), np.zeros(checked))
        everywhere = float(np.dot(design.predicted, own))
        middle, low, high = estimate_total(
            seen, predicted @ own, chance, everywhere, design.plots, shares
        )
        return {"estimate": round(middle), "low": int(low), "high": int(np.ceil(high))}

    overall = total(list(true), model_classes)
    return Estimate(
        estimate=overall["estimate"],
        low=overall["low"],
        high=overall["high"],
        checked=checked,
        plots=len(design.draws),
        predicted=int(np.dot(design.predicted, np.isin(design.classes, model_classes))),
        more_plots=plots_to_halve(checked, design.plots, weighs_draws=shares is not None),
        classes={
            name: total([name], [name]) for name in _classes_to_list(file, true, model_classes)
        },
        counted_classes=list(true),
        duplicates=file.duplicates,
    )


def _classes_to_list(
    file: ReviewFile, true: dict[str, Floats], model_classes: list[str]
) -> list[str]:
    """Those that get an estimate of their own: none, unless there are several."""
    named = [] if model_classes == [UNNAMED] else model_classes
    if len(true) <= 1 and len(named) <= 1:
        return []
    names = list(dict.fromkeys([*named, *true]))
    if UNNAMED in names and UNNAMED not in file.design.classes:
        log.warning("%d points have no class, so only the total is given.", true[UNNAMED].sum())
        return []
    return names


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
    marks = PageMarks.read(file, len(run))
    corrected = np.flatnonzero(file.corrected(run) & ~marks.is_as_filled)
    last = int(corrected[-1]) + 1 if len(corrected) else 0
    if len(corrected):
        # How often would all the corrections fall in the first plots? Plots with more objects
        # or more ground need more of them, and have more of the chances.
        is_suspect = float(chance[:last].sum() / chance.sum()) ** len(corrected) < _BY_LUCK
    else:
        is_suspect = marks.is_any_filled or not file.has_saved_points()
    if is_suspect and not marks.is_confirmed[last:].all():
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
