"""A review's total by zone: what each zone has of the ground, the model's points and the plots."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import shapely
from numpy.typing import NDArray
from shapely.geometry.base import BaseGeometry

from rscount.errors import SettingError
from rscount.imagery.georeference import Shapes
from rscount.imagery.ground import whole_areas
from rscount.imagery.pixels import Floats, Mask
from rscount.imagery.shapes import areas_of
from rscount.survey.review_file.attachments import StoredGround, read_ground, read_model_points
from rscount.survey.review_file.reading import ReviewFile
from rscount.survey.zone_totals import Parts, share_total
from rscount.survey.zones import Polygons, ZoneCounts, Zones, area_figures

ZONE_HEADER = ("Zone", "Estimate", "95% interval", "Model", "Plots", "Surveyed")
_OWN_PLOTS = 5
"""With fewer checked plots, a zone's estimate rests mostly on those of other zones."""
_SLIVER = 1e-4
"""Of a plot's area: what a border that was drawn along its edge cuts off after reprojection."""


@dataclass(frozen=True)
class ZoneEstimates:
    counts: ZoneCounts
    shapes: Shapes
    """The surveyed part of each zone, in the review's coordinates; None where there is none."""
    notes: tuple[str, ...]


def estimate_zones(
    file: ReviewFile,
    run: Shapes,
    zones: Zones,
    total: int,
    classes: Sequence[str],
    model_classes: Sequence[str],
) -> ZoneEstimates:
    """Share a review's total among zones, and the ground that is in none.

    Args:
        file: The review.
        run: The shapes of its unbroken run of checked plots.
        zones: Any polygons.
        total: The estimate for all the ground.
        classes: The classes of the checked points that are in the total.
        model_classes: Those of the model's points that are.
    """
    stored = _stored_ground(file)
    ground = shapely.from_wkb(stored.outline)
    shapes = zones.on_ground(ground, file.crs, is_plain=stored.is_plain)
    outside = areas_of(ground - shapely.union_all(shapes))
    overlay = _Overlay(shapes, outside, run)
    true = overlay.count(file.xy[np.isin(file.classes, classes)])[1]
    predicted, predicted_parts = np.zeros(len(shapes) + 1), np.zeros_like(true)
    is_counted = np.isin(file.design.classes, model_classes)
    for xy, class_numbers in read_model_points(file.path):
        in_zones, in_parts = overlay.count(xy[is_counted[class_numbers]])
        predicted, predicted_parts = predicted + in_zones, predicted_parts + in_parts
    chance = np.array([draw.chance for draw in file.design.draws])[overlay.plot]
    parts = Parts(overlay.zone, true, predicted_parts, overlay.part_areas, chance)

    # Zones that overlap hold some objects twice, so their estimates add up to more.
    repeats = _repeats(overlay.zone_areas.sum(), ground.area, predicted, file, is_counted)
    seen = sum(own.sum() for name, own in file.count(run).items() if name in classes)
    totals = share_total((total - seen) * repeats, predicted, overlay.zone_areas, parts)
    estimates = _rounded_to_sum(totals.estimate)

    is_unsurveyed = shapely.is_missing(shapes)
    plots = np.bincount(overlay.zone[overlay.is_real], minlength=len(estimates))
    is_borrowed = (plots < _OWN_PLOTS) & (totals.high > totals.low)
    columns = {
        "estimate": estimates,
        "low": np.floor(totals.low).astype(np.int64),
        "high": np.ceil(totals.high).astype(np.int64),
        "predicted": predicted.astype(np.int64),
        "plots": plots,
        "borrowed": is_borrowed,
    }
    figures: dict[str, Any] = {
        name: pa.array(own[:-1], mask=is_unsurveyed) for name, own in columns.items()
    }
    figures |= area_figures(estimates[:-1], *_measure(shapes, zones, file.crs, stored))
    notes = _notes(is_borrowed[:-1] & ~is_unsurveyed, overlaps=repeats != 1)
    return ZoneEstimates(ZoneCounts(zones.layer, figures, int(estimates[-1])), shapes, notes)


def _stored_ground(file: ReviewFile) -> StoredGround:
    if file.design.images:
        raise SettingError(
            f"--zones needs one map, but {file.path} is a review of several images with no "
            "georeference. Review one image."
        )
    stored = read_ground(file.path)
    if stored is None:
        raise SettingError(
            f"{file.path} does not hold the rest of its count, which --zones needs. Run the "
            "`rscount review` that drew it with --extend --plots 1, which adds that and keeps "
            "your edits."
        )
    return stored


class _Overlay:
    """Zones cut by the checked plots. The last zone is the ground that is in no other."""

    def __init__(self, zones: Shapes, outside: BaseGeometry, plots: Shapes) -> None:
        every_zone = np.append(zones, np.array([outside], object))
        self._zones, self._plots = Polygons(zones), Polygons(plots)
        self._outside, self._plot_count = len(zones), len(plots)
        self.zone_areas: Floats = np.nan_to_num(shapely.area(every_zone))
        # Any plot may hold a point that rounding has put in no zone.
        plot, zone = shapely.STRtree(zones).query(plots)
        outside_keys = self._key(np.full(len(plots), self._outside), np.arange(len(plots)))
        self._keys = np.sort(np.concatenate([self._key(zone, plot), outside_keys]))
        self.zone, self.plot = np.divmod(self._keys, len(plots))
        """Of each part."""
        self.part_areas: Floats = shapely.area(every_zone[self.zone] & plots[self.plot])
        self.is_real: Mask = self.part_areas > _SLIVER * shapely.area(plots)[self.plot]

    def _key(self, zone: NDArray[np.intp], plot: NDArray[np.intp]) -> NDArray[np.intp]:
        return zone * self._plot_count + plot

    def count(self, xy: Floats) -> tuple[Floats, Floats]:
        """The points in each zone, and in each part."""
        points, zones = self._zones.holding(xy)
        in_none = np.setdiff1d(np.arange(len(xy)), points)
        points = np.concatenate([points, in_none])
        zones = np.concatenate([zones, np.full(len(in_none), self._outside)])
        plot_of = np.full(len(xy), -1)
        in_plots, plots = self._plots.holding(xy)
        plot_of[in_plots] = plots
        is_checked = plot_of[points] >= 0
        keys = self._key(zones[is_checked], plot_of[points[is_checked]])
        in_parts = np.bincount(np.searchsorted(self._keys, keys), minlength=len(self._keys))
        return np.bincount(zones, minlength=self._outside + 1).astype(float), in_parts.astype(float)


def _repeats(
    zones_area: float, ground_area: float, predicted: Floats, file: ReviewFile, is_counted: Mask
) -> float:
    """In how many zones an object is, on average."""
    if zones_area < (1 + _SLIVER) * ground_area:
        return 1.0
    points = np.dot(file.design.predicted, is_counted)
    return float(predicted.sum() / points if points else zones_area / ground_area)


def _rounded_to_sum(values: Floats) -> NDArray[np.int64]:
    """Whole numbers with the same sum: those with the largest remainders are rounded up."""
    whole = np.floor(values).astype(np.int64)
    lacking = round(values.sum()) - whole.sum()
    whole[np.argsort(whole - values, kind="stable")[:lacking]] += 1
    return whole


def _measure(
    shapes: Shapes, zones: Zones, crs: str | None, stored: StoredGround
) -> tuple[Floats, Floats]:
    """The surveyed square metres of each zone, and the share of it that they are."""
    is_surveyed = ~shapely.is_missing(shapes)
    areas, coverage = np.zeros(len(shapes)), np.zeros(len(shapes))
    areas[is_surveyed] = whole_areas(shapes[is_surveyed], crs)
    zones_crs = (zones.layer.crs or crs) if crs else None
    coverage[is_surveyed] = areas[is_surveyed] / whole_areas(zones.shapes[is_surveyed], zones_crs)
    if crs is None:
        areas *= (stored.pixel_metres or np.nan) ** 2 / np.prod(stored.units_a_pixel)
    return areas, coverage.clip(0, 1)


def _notes(is_borrowed: Mask, *, overlaps: bool) -> tuple[str, ...]:
    notes = []
    if borrowing := int(is_borrowed.sum()):
        subject = "1 zone has" if borrowing == 1 else f"{borrowing:,} zones have"
        notes.append(
            f"{subject} fewer than {_OWN_PLOTS} checked plots. Such a zone (*) borrows from the "
            "others how far off the model is, and has a wide interval."
        )
    if overlaps:
        notes.append("Some zones overlap, so their estimates add up to more than the total.")
    return tuple(notes)


def describe_estimate(zone: Mapping[str, Any]) -> tuple[str, ...]:
    """A zone's cells under `ZONE_HEADER`."""
    if zone["estimate"] is None:
        return zone["zone"], "not surveyed", "", "", "", ""
    return (
        zone["zone"],
        f"{zone['estimate']:,}",
        f"{zone['low']:,} to {zone['high']:,}",
        f"{zone['predicted']:,}",
        f"{'* ' if zone['borrowed'] else ''}{zone['plots']:,}",
        f"{zone['coverage']:.0%}",
    )
