"""`rscount.predict`: count the objects in scenes."""

import logging
import os
import sqlite3
import time
from collections.abc import Iterable, Sequence
from dataclasses import replace

import rscount
from rscount.api.outputs import Outputs
from rscount.api.prediction import Prediction
from rscount.counting.engine import Engine, Job, thresholds_for
from rscount.counting.mosaic import Mosaic, Overlap
from rscount.counting.results import tally_scenes
from rscount.counting.resuming import NoGroundError, ResumableSpool, scene_versions
from rscount.counting.runtimes.runners import Runner, choose_runner
from rscount.counting.scaling import view_scenes
from rscount.counting.spool import Spool
from rscount.counting.tiler import DEFAULT_TILE_SIZE
from rscount.errors import SettingError, reason
from rscount.imagery.files import PathLike, gdal_settings
from rscount.imagery.fingerprint import fingerprint
from rscount.imagery.gathering import gather_scenes
from rscount.imagery.joining import join_chips
from rscount.imagery.view import View
from rscount.model.file import Model, load_model
from rscount.support.machine import available_cores, return_freed_memory
from rscount.support.progress import progress_bar
from rscount.vector.aoi import Aoi, Area, read_area

log = logging.getLogger(__name__)

_MANY_POINTS = 300_000
_MANY_FILES = 5_000
"""Each takes several kilobytes, so that these need as much room as `_MANY_POINTS`."""
_SPOOL = "blocks.sqlite"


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
    zones: PathLike | None = None,
    zones_out: PathLike | None = None,
    density: PathLike | None = None,
    report: PathLike | None = None,
    picture: PathLike | None = None,
    device: str = "cpu",
    threads: int | None = None,
    scheduler: str | None = None,
    resume: bool = False,
    overwrite: bool = False,
    progress: bool = False,
) -> Prediction:
    """Count the objects in rasters, folders of them or URLs, and write the points to `output`.

    Args:
        scenes: A raster, a folder, a URL, an array or an open rasterio dataset, or a list of them.
        output: A layer or CSV for the points; "-" is GeoJSON on stdout.
        model: A model file, a bundled name or a `Training`. By default $RSCOUNT_MODEL, else
            ./model.rscount, else "trees".
        threshold: Keep the points that score above this. By default the model's.
        tile_size: Pixels a side of a patch.
        bands: The scene's bands to use, counted from 1, in the model's order.
        gsd: The pixel size in metres of imagery with no georeference.
        scale: Resize the imagery by this factor, whatever its pixel size.
        aoi: Count only inside these polygons, or inside left, bottom, right and top.
        overlap: For scenes of the same ground: "merge" counts it once, and "keep" in each.
        zones: Polygons to count in as well.
        zones_out: A layer or CSV for the zones with their counts.
        density: A GeoTIFF for the count in each cell.
        report: An HTML page for an overview and sample patches.
        picture: A PNG for the points over the imagery.
        device: "cpu", "cuda" or "auto".
        threads: Cores to use. By default all.
        scheduler: The address of a Dask cluster to count on.
        resume: Go on from where the same call stopped.
        overwrite: Whether to replace outputs that exist.
        progress: Whether to draw a progress bar.
    """
    started = time.perf_counter()
    outputs = Outputs(
        output, zones, zones_out, density, report, picture, overwrite=overwrite, resume=resume
    )
    if resume and outputs.points is None:
        raise SettingError("--resume needs the output file of the run that stopped: add -o.")
    loaded, threads = load_model(model), threads or available_cores()
    engine = Engine(None, loaded.card, thresholds_for(loaded.card, threshold), threads, tile_size)
    sources = [scenes] if isinstance(scenes, str | os.PathLike) else list(scenes)

    with gdal_settings(threads):
        model_gsd = loaded.card.gsd if scale is None else None
        opened, left_out = gather_scenes(sources, gsd, model_gsd)
        joined = join_chips(opened, counts_overlap_twice=overlap == "keep")
        views = view_scenes(joined, loaded, bands, scale)
        mosaic = Mosaic(views, overlap)
        area = None if aoi is None else read_area(aoi, [v.scene.georeference for v in views])
        inputs = [file for view in views for file in view.scene.files]
        outputs.check(views, [*inputs, loaded.path, area.file if area else None], area, overlap)
        runner = choose_runner(engine, loaded, device, scheduler)
        run = fingerprint(
            rscount.__version__,  # Another release may lay its blocks out differently.
            (bands and tuple(bands), scale),
            (loaded.digest, engine.thresholds, tile_size, gsd, area and (area.shape.wkb, area.crs)),
        )
        # Only a run with an output can be resumed, and a URL's version costs a request.
        versions = scene_versions(views) if outputs.points else None
        workspace = outputs.workspace
        with workspace.open(resume=resume):
            try:
                path, margin = workspace.folder / _SPOOL, loaded.card.margin
                with ResumableSpool(path, run, views, versions, margin) as spool:
                    _count_blocks(engine, runner, views, area, spool, progress)
                    if not spool.has_ground:
                        raise _no_ground(views, area)
                    table, counts = tally_scenes(mosaic, spool, loaded)
                    checked = spool.recheck()
                    ground = mosaic.ground(spool, area) if outputs.need_ground else None
                is_large = table.count > _MANY_POINTS or len(counts) > _MANY_FILES
                if is_large and scheduler is None:
                    del runner
                    _free_the_network()
                return_freed_memory()  # Reading's buffers make room for the writers' libraries.
                result = Prediction(counts, loaded, outputs.points, 0, table, left_out=left_out)
                result = replace(
                    result,
                    sources=list(map(_anchored, sources)),
                    gsd=gsd,
                    views=views,
                    recheck=checked,
                )
                result = outputs.write(result, views, ground)
            except sqlite3.Error as error:
                raise workspace.cannot_write(reason(error)) from error
    outputs.stream(result)
    notes = area.notes if area else ()
    return replace(result, seconds=time.perf_counter() - started, notes=notes)


def _anchored(source: PathLike) -> PathLike:
    """A name that still holds after the working folder has changed."""
    return os.path.abspath(source) if os.path.exists(source) else source


def _no_ground(views: list[View], area: Area | None) -> NoGroundError:
    where = views[0].scene.name if len(views) == 1 else f"the {len(views):,} scenes"
    if area is not None:
        where += " inside --aoi"
    return NoGroundError(
        f"There is no ground to count: every pixel of {where} is nodata, masked or blank. Look at "
        "it in QGIS, and check its nodata value and its alpha or mask band."
    )


def _free_the_network() -> None:
    """Writing a large result needs its memory."""
    from rscount.counting.runtimes.openvino_cpu import cpu_runtime

    cpu_runtime.cache_clear()


def _count_blocks(
    engine: Engine, run: Runner, views: list[View], area: Area | None, spool: Spool, progress: bool
) -> None:
    regions = (area.in_pixels(view.scene.georeference) if area else None for view in views)
    jobs = [
        Job(view, view.region_of(region), spool.done(index))
        for index, (view, region) in enumerate(zip(views, regions, strict=True))
    ]
    if done := sum(len(job.done) for job in jobs):
        log.info("Resuming after %d finished blocks.", done)
    for view in views:
        log.debug(
            "%s: bands %s, counted at %d × %d px.", view.scene.name, view.bands, *view.extent[2:]
        )
    total = sum(b.own.width * b.own.height for job in jobs for b in engine.blocks(job))
    with progress_bar(progress, "Counting", total, unit="px", unit_scale=True) as bar:
        for index, result in run(engine.with_rechecks(jobs)):
            own = result.own
            centre = (own.left + own.right) / 2, (own.top + own.bottom) / 2
            spool.add(index, result, views[index].ground_area(result.ground_pixels, centre))
            bar.update(own.width * own.height)
