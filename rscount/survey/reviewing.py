"""`rscount.review`: draw plots for a person to check, or to label."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from rscount import limits
from rscount.aoi import Aoi
from rscount.datasets.types import UNNAMED
from rscount.errors import LabelError, OutputError, SettingError
from rscount.imagery.files import PathLike
from rscount.imagery.georeference import reproject
from rscount.imagery.ground import Ground
from rscount.layers import split_layer_name
from rscount.lengths import Length
from rscount.outputs.points import PointTable, Records
from rscount.outputs.review import NewPlots, write_review
from rscount.outputs.workspace import Workspace
from rscount.survey.design import Design, Draw, read_design
from rscount.survey.frame import Frame, choose_side, smallest_side
from rscount.survey.points import read_points
from rscount.survey.sampling import chances, draw_order
from rscount.survey.surveyed import surveyed_ground

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Review:
    output: Path
    plots: int
    added: int
    points: int
    """Predicted points in the plots that were added."""
    plot_size: str
    all_plots: int
    """How many the surveyed ground was cut into."""

    def to_dict(self) -> dict[str, Any]:
        return vars(self) | {"output": str(self.output)}


def review(
    scenes: PathLike | Iterable[PathLike],
    points: PathLike | None = None,
    output: PathLike = "review.gpkg",
    *,
    plots: int = 30,
    extend: bool = False,
    seed: int = 0,
    plot_size: str | None = None,
    aoi: Aoi | None = None,
    gsd: float | None = None,
    overwrite: bool = False,
) -> Review:
    """Write `plots` plots with their points. `extend` adds as many to the review in `output`."""
    path = Path(output)
    if path.suffix.lower() != ".gpkg":
        raise OutputError(f"A review is a GeoPackage. End {path} in .gpkg.")
    if not 0 < plots <= limits.PLOTS:
        raise SettingError(f"The number of plots must be between 1 and {limits.PLOTS:,}.")
    earlier = read_design(path) if extend else None
    workspace = Workspace(path, overwrite=overwrite or extend, keeps_edits=extend)
    if extend and path.with_name(path.name + "-wal").exists():
        raise OutputError(f"{path} is open. Save its edits and remove its layers from QGIS first.")
    table = PointTable([UNNAMED], [""], None) if points is None else read_points(points)
    ground, files = surveyed_ground(scenes, aoi, gsd)
    workspace.check([*files, None if points is None else split_layer_name(points)[0]])

    records = _on_ground(table, ground, points)
    side = earlier.side if earlier else _side(plot_size, ground, records)
    frame, first = Frame.of(ground, side, records["xy"]), len(earlier.draws) if earlier else 0
    design, new = _draw(
        frame, table, records, side, earlier.seed if earlier else seed, first + plots
    )
    if earlier is not None:
        _check_same_draw(earlier, design, path)
    with workspace.open():
        workspace.publish(partial(write_review, output=path, design=design, new=new.after(first)))
    size = ground.raster.pixel_size
    length = Length(side * float(np.mean(size)), "m") if size else Length(side, "px")
    added = len(design.draws) - first
    return Review(
        path, len(design.draws), added, len(new.after(first).xy), str(length), design.plots
    )


def _on_ground(table: PointTable, ground: Ground, source: PathLike | None) -> Records:
    records = table.records()
    records["xy"] = reproject(records["xy"], table.crs, ground.crs)
    shapely.prepare(ground.shape)
    inside = shapely.intersects_xy(ground.shape, records["xy"])
    if len(records) and not inside.any():
        raise LabelError(f"No point of {source} is on the scene. Give the points counted on it.")
    if not inside.all():
        log.warning("%d points are off the surveyed ground, and are left out.", (~inside).sum())
    return np.asarray(records[inside])


def _side(plot_size: str | None, ground: Ground, records: Records) -> float:
    if plot_size is None:
        return max(choose_side(ground, records["xy"]), smallest_side(ground))
    length, size = Length.parse(plot_size), ground.raster.pixel_size
    if length.unit == "m" and size is None:
        raise SettingError("The scene has no pixel size. Pass --gsd, or --plot-size in px.")
    side = length.amount / (float(np.mean(size)) if size and length.unit == "m" else 1)
    if side < smallest_side(ground):
        raise SettingError(f"Plots here must be {smallest_side(ground):.0f} px or more a side.")
    return side


def _draw(
    frame: Frame, table: PointTable, records: Records, side: float, seed: int, plots: int
) -> tuple[Design, NewPlots]:
    predicted = np.bincount(frame.plot_of, minlength=len(frame.areas))
    chance = chances(predicted.astype(float), frame.areas)
    drawn = draw_order(chance, seed)[:plots]
    turn = np.full(len(chance), -1)
    turn[drawn] = np.arange(len(drawn))
    turns = turn[frame.plot_of]
    own, turns = records[turns >= 0], turns[turns >= 0]
    counts = np.zeros((len(drawn), len(table.classes)), int)
    np.add.at(counts, (turns, own["class"]), 1)
    shapes = frame.shapes(drawn)
    facts = chance[drawn].tolist(), counts.tolist(), shapely.bounds(shapes).tolist()
    totals = np.bincount(records["class"], minlength=len(table.classes)).tolist()
    design = Design(list(table.classes), totals, len(chance), side, seed, list(map(Draw, *facts)))
    names = np.array(table.classes, object)[own["class"]]
    return design, NewPlots(frame.ground.crs, 0, shapes, own["xy"], names, turns)


def _check_same_draw(earlier: Design, design: Design, path: Path) -> None:
    same = (earlier.predicted, earlier.plots) == (design.predicted, design.plots) and all(
        old.predicted == new.predicted and np.allclose(old.bounds, new.bounds, rtol=1e-10)
        for old, new in zip(earlier.draws, design.draws, strict=False)
    )
    if not same:
        raise SettingError(
            f"{path} was drawn from another scene, other points or another --aoi. Give the same "
            "ones to extend it, or start a new review."
        )
    if len(earlier.draws) == earlier.plots:
        raise SettingError(f"{path} already holds all the ground. Check its plots.")
