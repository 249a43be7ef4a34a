"""`rscount.review`: draw plots for a person to check, or to label."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from rscount import limits
from rscount.errors import OutputError, SceneError, SettingError
from rscount.imagery.files import PathLike
from rscount.imagery.georeference import Shapes
from rscount.imagery.ground import Ground
from rscount.publishing.workspace import Workspace
from rscount.support.class_names import UNNAMED
from rscount.support.result import Result
from rscount.support.units import Length
from rscount.survey.drawing import draw_plots
from rscount.survey.frame import choose_side, smallest_side
from rscount.survey.plot_pictures import take_pictures
from rscount.survey.review_file.attachments import (
    Attachments,
    StoredGround,
    read_ground,
    read_pictures,
)
from rscount.survey.review_file.design import Design
from rscount.survey.review_file.reading import ReviewFile
from rscount.survey.review_file.writing import extend_review, write_review
from rscount.survey.surveyed import points_on_ground, surveyed_ground
from rscount.survey.zones import Zones
from rscount.vector.aoi import Aoi
from rscount.vector.layers import split_layer_name
from rscount.vector.point_reading import read_points
from rscount.vector.point_table import PointTable

log = logging.getLogger(__name__)

_MOST = 0.5
"""Of a scene: a review of more saves little over checking it all."""


@dataclass(frozen=True, repr=False)
class Review(Result):
    output: Path
    plots: int
    added: int
    points: int
    """Predicted points in the plots that were added."""
    plot_size: str
    all_plots: int
    """How many the surveyed ground was cut into."""
    images: int
    """How many images with no georeference the file shows side by side; 0 for a scene."""
    notes: tuple[str, ...]
    """What had to be assumed in reading the inputs, and whether the plots are most of the scene."""

    def to_dict(self) -> dict[str, Any]:
        return vars(self) | {"output": str(self.output), "notes": list(self.notes)}


def review(
    scenes: PathLike | Iterable[PathLike],
    points: PathLike | None = None,
    output: PathLike = "review.gpkg",
    *,
    plots: int | None = None,
    zones: PathLike | None = None,
    extend: bool = False,
    seed: int = 0,
    plot_size: str | None = None,
    aoi: Aoi | None = None,
    gsd: float | None = None,
    overwrite: bool = False,
) -> Review:
    """Draw plots at random, and write them with their points for a person to check.

    Args:
        scenes: The rasters, folders or URLs that were counted.
        points: The counted points. Without them the plots are empty, to be labelled.
        output: The review, a GeoPackage.
        plots: How many to draw. By default 30 to 120: the smaller they are, the more.
        zones: A polygon layer, each of whose zones is to get its share of the plots.
        extend: Add that many to the review in `output`, keeping its edits.
        seed: Picks the plots.
        plot_size: A plot's side, such as "80m" or "200px". By default it holds about 3 objects.
        aoi: The part that was counted.
        gsd: The pixel size in metres of imagery with no georeference.
        overwrite: Replace `output`, unless it is a review with any edit.
    """
    path = Path(output)
    if path.suffix.lower() != ".gpkg":
        raise OutputError(f"A review is a GeoPackage. End {path} in .gpkg.")
    if plots is not None and not 0 < plots <= limits.PLOTS:
        raise SettingError(f"The number of plots must be between 1 and {limits.PLOTS:,}.")
    earlier = ReviewFile.read(path) if extend else None
    workspace = Workspace(path, overwrite=overwrite or extend, keeps_edits=extend)
    table = PointTable([UNNAMED], [""], None) if points is None else read_points(points)
    ground, files = surveyed_ground(scenes, aoi, gsd, table.record)
    layers = [split_layer_name(layer)[0] for layer in (points, zones) if layer is not None]
    workspace.check([*files, *layers])
    grounds = _separate_grounds(ground)
    table = points_on_ground(table, ground, points)

    if earlier:
        side, seed = earlier.design.side, earlier.design.seed
    else:
        side = choose_side(grounds, table) if plot_size is None else _side(plot_size, grounds)
    polygons = None if zones is None else Zones(zones)
    spread_over = _zones_to_spread_over(polygons, ground, earlier)
    design, images = draw_plots(grounds, table, side, seed, plots, earlier, spread_over)
    pictures = take_pictures(design, ground, images, read_pictures(path) if earlier else ())
    attachments = Attachments(_ground_to_store(ground, spread_over), table, pictures)
    with workspace.open():
        if earlier:
            extend_review(earlier, design, images, attachments, workspace.scratch("sheet"))
        else:
            workspace.publish(lambda to: write_review(to, path, design, images, attachments))

    size = ground.raster.pixel_size
    length = Length(side * float(np.mean(size)), "m") if size else Length(side, "px")
    added = design.draws[len(earlier.design.draws) if earlier else 0 :]
    return Review(
        output=path,
        plots=len(design.draws),
        added=len(added),
        points=sum(sum(draw.predicted) for draw in added),
        plot_size=str(length),
        all_plots=design.plots,
        images=len(design.images),
        notes=(*table.notes, *(polygons.layer.notes if polygons else ()), *_note_if_most(design)),
    )


def _zones_to_spread_over(
    zones: Zones | None, ground: Ground, earlier: ReviewFile | None
) -> Shapes | None:
    """The surveyed part of each. An extension that names none keeps the review's."""
    if zones is None:
        stored = read_ground(earlier.path) if earlier else None
        return shapely.from_wkb(stored.zones) if stored and stored.zones else None
    if ground.is_stacked:
        raise SettingError(
            "--zones needs one map, but these images have no georeference. Review one image."
        )
    shapes = zones.on_ground(ground.shape, ground.crs, is_plain=ground.raster.kind == "none")
    return np.asarray(shapes[~shapely.is_missing(shapes)])


def _ground_to_store(ground: Ground, zones: Shapes | None) -> StoredGround | None:
    if ground.is_stacked:
        return None
    size = ground.raster.pixel_size
    return StoredGround(
        outline=ground.shape.wkb,
        units_a_pixel=tuple(ground.units_a_pixel.tolist()),
        pixel_metres=float(np.mean(size)) if size else None,
        is_plain=ground.raster.kind == "none",
        zones=[] if zones is None else shapely.to_wkb(zones).tolist(),
    )


def _note_if_most(design: Design) -> list[str]:
    """Say so where the scene is so small that a sample saves little."""
    drawn = len(design.draws)
    share, of_what = drawn / design.plots, "the ground"
    if sum(design.predicted) >= drawn:
        in_plots = sum(sum(draw.predicted) for draw in design.draws)
        share, of_what = in_plots / sum(design.predicted), "the counted objects"
    if share <= _MOST:
        return []
    note = (
        "The scene is so small that these plots are all of it. Checking them gives the exact count."
    )
    if drawn < design.plots:
        note = (
            f"The scene is so small that these plots hold most of it: {share:.0%} of {of_what}. "
            f"Checking all {design.plots:,} plots would give the exact count, and --extend adds "
            "the rest."
        )
    log.warning("%s", note)
    return [note]


def _separate_grounds(ground: Ground) -> list[Ground]:
    """The one on the map, or one for each image where nothing puts them side by side."""
    if ground.is_repeated:
        raise SceneError(
            "The points were counted with --overlap keep, so some ground is in them twice. Review "
            "one scene at a time."
        )
    if not ground.is_stacked:
        return [ground]
    grounds = ground.each_scene()
    if placed := [own for own in grounds if own.raster.kind != "none"]:
        raise SceneError(
            f"{placed[0].parts[0].view.scene.name} has a world file, and other images have none. "
            "Review them separately."
        )
    return grounds


def _side(plot_size: str, grounds: Sequence[Ground]) -> float:
    length, size = Length.parse(plot_size), grounds[0].raster.pixel_size
    if length.unit == "m" and size is None:
        raise SettingError("The scene has no pixel size. Pass --gsd, or --plot-size in px.")
    side = length.amount / (float(np.mean(size)) if size and length.unit == "m" else 1)
    if side < smallest_side(grounds):
        raise SettingError(f"Plots here must be {smallest_side(grounds):.0f} px or more a side.")
    return side
