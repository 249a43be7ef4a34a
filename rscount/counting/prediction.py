"""`rscount.predict`: count the objects in scenes."""

import logging
import os
import sqlite3
import sys
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from rscount.counting.engine import Engine, Job, sight_of, thresholds_for
from rscount.counting.mosaic import Mosaic, Overlap
from rscount.counting.runtime import available_cores, cpu_runtime
from rscount.counting.spool import Spool
from rscount.counting.tiler import DEFAULT_TILE_SIZE
from rscount.errors import ConnectionLostError, OutputError, SceneError, SettingError, reason
from rscount.fingerprint import fingerprint, scene_version
from rscount.imagery.files import PathLike, find_scenes, gdal_settings
from rscount.imagery.scene import Scene
from rscount.imagery.view import View
from rscount.layers import Aoi, read_area
from rscount.model import Model, load_model
from rscount.outputs.formats import check_format, write_points
from rscount.outputs.points import PointTable
from rscount.outputs.text import stream_geojson
from rscount.outputs.workspace import Workspace
from rscount.progress import progress_bar

if TYPE_CHECKING:
    import geopandas

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SceneCount:
    scene: str
    count: int
    classes: dict[str, int]
    area_km2: float | None
    """Surveyed ground that no earlier scene counted; None without a pixel size."""
    bands: tuple[int, ...]
    pixel_size: tuple[float, float] | None
    scale: tuple[float, float]
    """How the scene was resized for the model, across and down."""
    coordinates: str
    """`map`, `map, no CRS` or `pixels`."""


@dataclass(frozen=True)
class Prediction:
    scenes: list[SceneCount]
    model: Model
    output: Path | None
    seconds: float
    table: PointTable = field(repr=False)

    @property
    def count(self) -> int:
        return sum(scene.count for scene in self.scenes)

    @property
    def classes(self) -> dict[str, int]:
        names = self.model.card.classes
        return {name: sum(scene.classes[name] for scene in self.scenes) for name in names}

    @property
    def area_km2(self) -> float | None:
        areas = [scene.area_km2 for scene in self.scenes if scene.area_km2 is not None]
        return sum(areas) if len(areas) == len(self.scenes) else None

    @cached_property
    def points(self) -> "geopandas.GeoDataFrame":
        """One row a point: `class`, `score`, `scene`, `col`, `row` and its geometry."""
        return self.table.to_frame()

    def to_dict(self) -> dict[str, Any]:
        return {
            "count": self.count,
            "classes": self.classes,
            "area_km2": self.area_km2,
            "scenes": [asdict(scene) for scene in self.scenes],
            "model": self.model.name,
            "output": self.output and str(self.output),
            "seconds": round(self.seconds, 3),
        }


def predict(
    scenes: PathLike | Iterable[PathLike],
    output: PathLike | None = None,
    *,
    model: Model | PathLike | None = None,
    threshold: float | None = None,
    tile_size: int = DEFAULT_TILE_SIZE,
    bands: Sequence[int] | None = None,
    gsd: float | None = None,
    scale: float | None = None,
    aoi: Aoi | None = None,
    overlap: Overlap | None = None,
    threads: int | None = None,
    resume: bool = False,
    overwrite: bool = False,
    progress: bool = False,
) -> Prediction:
    """Count the objects in rasters, folders of them or URLs, and write the points to `output`.

    The options are those of `rscount predict`; an `output` of "-" is GeoJSON on stdout.
    """
    started = time.perf_counter()
    path = None if output is None or output == "-" else Path(output)
    if path is not None:
        check_format(path)
    elif resume:
        raise SettingError("--resume needs the output file of the run that stopped: add -o.")
    loaded, threads = load_model(model), threads or available_cores()
    workspace = Workspace(path, overwrite=overwrite)

    with gdal_settings(threads):
        views = _open_views(scenes, loaded, bands, gsd, scale)
        mosaic = Mosaic(views, overlap)
        area = None if aoi is None else read_area(aoi, [v.scene.georeference for v in views])
        inputs = [file for view in views for file in view.scene.files]
        workspace.check([*inputs, loaded.path, area.file if area else None])
        thresholds = thresholds_for(loaded.card, threshold)
        engine = Engine(cpu_runtime(loaded, threads), loaded.card, thresholds, threads, tile_size)
        run = fingerprint(
            [(scene_version(view.scene), view.bands, view.extent) for view in views],
            (loaded.digest, thresholds, tile_size, gsd, area and (area.shape.wkb, area.crs)),
        )
        resumable = (KeyboardInterrupt, ConnectionLostError, OutputError, SettingError)
        with workspace.open(resume=resume, keep_on=resumable):
            try:
                with closing(Spool(workspace.folder / "blocks.sqlite", run)) as spool:
                    regions = (
                        area.in_pixels(view.scene.georeference) if area else None for view in views
                    )
                    jobs = [
                        Job(view, view.shape_from_scene(region), spool.done(index))
                        for index, (view, region) in enumerate(zip(views, regions, strict=True))
                    ]
                    _count_blocks(engine, views, jobs, spool, progress)
                    table, counts = _tally(mosaic, spool, loaded)
            except sqlite3.Error as error:
                raise workspace.cannot_write(reason(error)) from error
            if path is not None:
                workspace.publish(lambda staged: write_points(table, staged, path))
    if output == "-":
        stream_geojson(table, sys.stdout)
    return Prediction(counts, loaded, path, time.perf_counter() - started, table)


def _open_views(
    scenes: PathLike | Iterable[PathLike],
    model: Model,
    bands: Sequence[int] | None,
    gsd: float | None,
    scale: float | None,
) -> list[View]:
    """Every scene is checked before any is counted."""
    views = []
    for source in find_scenes([scenes] if isinstance(scenes, str | os.PathLike) else scenes):
        with Scene(source, gsd) as scene:
            views.append(View(scene, sight_of(model.card), bands, scale))
    if not views:
        raise SceneError("There is no scene to count. Name a raster, a folder or a URL.")
    if gsd is not None and all(view.scene.georeference.crs for view in views):
        log.warning("--gsd is ignored, since the georeference gives the pixel size; see --scale.")
    return views


def _count_blocks(
    engine: Engine, views: list[View], jobs: list[Job], spool: Spool, progress: bool
) -> None:
    if done := sum(len(spool.done(index)) for index in range(len(jobs))):
        log.info("Resuming after %d finished blocks.", done)
    for view in views:
        log.debug(
            "%s: bands %s, counted at %d × %d px.", view.scene.name, view.bands, *view.extent[2:]
        )
    total = sum(b.own.width * b.own.height for job in jobs for b in engine.blocks(job))
    with progress_bar(progress, "Counting", total, unit="px", unit_scale=True) as bar:
        for index, result in engine.run(jobs):
            own = result.own
            centre = (own.left + own.right) / 2, (own.top + own.bottom) / 2
            spool.add(index, result, views[index].ground_area(result.ground_pixels, centre))
            bar.update(own.width * own.height)


def _tally(mosaic: Mosaic, spool: Spool, model: Model) -> tuple[PointTable, list[SceneCount]]:
    classes, names = model.card.classes, _short_names([view.scene.name for view in mosaic.views])
    table, counts = PointTable(classes, names, mosaic.crs), []
    for index, view in enumerate(mosaic.views):
        raster, tally = view.scene.georeference, np.zeros(len(classes), int)
        points, square_metres = mosaic.settle(spool, index)
        for found in points:
            pixels = view.to_scene(found["xy"])
            table.append(index, raster.to_map(pixels, mosaic.crs), pixels, found)
            tally += np.bincount(found["class"], minlength=len(classes))
        counts.append(
            SceneCount(
                scene=names[index],
                count=int(tally.sum()),
                classes=dict(zip(classes, tally.tolist(), strict=True)),
                area_km2=None if square_metres is None else square_metres / 1e6,
                bands=view.bands,
                pixel_size=raster.pixel_size,
                scale=(float(view.scale[0]), float(view.scale[1])),
                coordinates="map"
                if raster.crs
                else "pixels"
                if raster.kind == "none"
                else "map, no CRS",
            )
        )
    return table, counts


def _short_names(sources: list[str]) -> list[str]:
    """File names, or the names as given where two files share one."""
    uses = Counter(map(os.path.basename, sources))
    return [s if uses[os.path.basename(s)] > 1 else os.path.basename(s) for s in sources]
