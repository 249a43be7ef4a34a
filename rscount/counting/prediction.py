"""`rscount.predict`: count the objects in scenes."""

import logging
import os
import sqlite3
import sys
import time
from collections.abc import Iterable, Sequence
from contextlib import closing
from pathlib import Path

import rscount
from rscount.counting.engine import Engine, Job, thresholds_for
from rscount.counting.mosaic import Mosaic, Overlap
from rscount.counting.results import Prediction, tally_scenes
from rscount.counting.runtime import available_cores, cpu_runtime
from rscount.counting.scaling import view_scenes
from rscount.counting.spool import Spool
from rscount.counting.tiler import DEFAULT_TILE_SIZE
from rscount.errors import ConnectionLostError, OutputError, SceneError, SettingError, reason
from rscount.fingerprint import fingerprint, scene_version
from rscount.imagery.files import PathLike, find_scenes, gdal_settings
from rscount.imagery.scene import Scene
from rscount.imagery.view import View
from rscount.layers import Aoi, read_area
from rscount.memory import return_freed_memory
from rscount.model import Model, load_model
from rscount.outputs.formats import check_format, write_points
from rscount.outputs.text import stream_geojson
from rscount.outputs.workspace import Workspace
from rscount.progress import progress_bar

log = logging.getLogger(__name__)

_MANY_POINTS = 300_000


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
            rscount.__version__,  # Another release may lay its blocks out differently.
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
                    table, counts = tally_scenes(mosaic, spool, loaded)
            except sqlite3.Error as error:
                raise workspace.cannot_write(reason(error)) from error
            if table.count > _MANY_POINTS:  # Their spatial index needs the network's memory.
                del engine
                cpu_runtime.cache_clear()
                return_freed_memory()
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
    opened = []
    for source in find_scenes([scenes] if isinstance(scenes, str | os.PathLike) else scenes):
        with Scene(source, gsd) as scene:
            opened.append(scene)
    if not opened:
        raise SceneError("There is no scene to count. Name a raster, a folder or a URL.")
    if gsd is not None and all(scene.georeference.crs for scene in opened):
        log.warning("--gsd is ignored, since the georeference gives the pixel size; see --scale.")
    return view_scenes(opened, model, bands, scale)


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
