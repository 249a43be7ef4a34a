"""`rscount predict`"""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import click

import rscount
from rscount import limits
from rscount.cli import options
from rscount.cli.printing import LISTED, print_facts, print_json, print_table, print_zones
from rscount.cli.start_up import start_compiling
from rscount.support.wording import describe_area, describe_classes, describe_pixel_size

if TYPE_CHECKING:
    from rscount.api.prediction import Prediction
    from rscount.counting.results import SceneCount

_COORDINATE_NOTES = {
    "pixels": "No georeference: the points are in pixel coordinates (column, -row).",
    "map, no CRS": "No CRS: the points are in the scene's own map coordinates.",
}


@click.command()
@click.argument("scenes", metavar="SCENE...", nargs=-1, required=True)
@click.option(
    "-o",
    "--output",
    metavar="FILE",
    help="Points as .geojson, .geojsonl, .gpkg, .shp, .fgb or .csv; - is GeoJSON on stdout.",
)
@options.model
@options.threshold
@click.option(
    "--aoi", metavar="LAYER|BBOX", help="Count only inside polygons, or left,bottom,right,top."
)
@options.bands
@options.gsd
@options.scale
@click.option(
    "--overlap",
    type=click.Choice(["merge", "keep"]),
    help="For scenes of the same ground: count it once, or in each.",
)
@click.option(
    "--tile-size",
    type=click.IntRange(1, limits.TILE_SIZE),
    default=256,
    show_default=True,
    help="Pixels a side of a patch.",
)
@click.option("--zones", metavar="LAYER", help="Also count in each polygon of this layer.")
@click.option("--zones-out", metavar="FILE", help="The zones with their counts, as a layer or CSV.")
@click.option("--density", metavar="FILE.tif", help="A raster of the count in each cell.")
@click.option("--report", metavar="FILE.html", help="A page with an overview and sample patches.")
@click.option("--picture", metavar="FILE.png", help="A picture of the points over the imagery.")
@click.option(
    "--device", default="cpu", show_default=True, metavar="cpu|cuda|auto", help="Where to count."
)
@options.threads
@click.option("--scheduler", metavar="ADDRESS", help="Count on this Dask cluster.")
@options.resume
@options.overwrite
@options.reporting
def predict(as_json: bool, **arguments: Any) -> None:
    """Count the objects in rasters, folders of them or URLs."""
    to_stdout = arguments["output"] == "-"
    if arguments["resume"] and (to_stdout or arguments["output"] is None):
        raise click.UsageError("--resume needs the output file of the run that stopped: add -o.")
    if arguments["zones_out"] and not arguments["zones"]:
        raise click.UsageError("--zones-out needs a polygon layer to count in: add --zones.")
    if arguments["device"] == "cpu" and arguments["scheduler"] is None:
        start_compiling(arguments["model"], arguments["threads"])
    result = rscount.predict(**arguments)
    if as_json:
        print_json(result.to_dict(), err=to_stdout)
    else:
        files = {
            "Zones": "zones_out",
            "Density": "density",
            "Report": "report",
            "Picture": "picture",
        }
        print_summary(result, {name: arguments[key] for name, key in files.items()}, err=to_stdout)


def print_summary(result: Prediction, files: dict[str, str], *, err: bool = False) -> None:
    from rscount.imagery.selection import describe_left_out

    scenes, model, card = result.scenes, result.model, result.model.card
    if len(scenes) > 1:
        rows = [(s.scene, f"{s.count:,}", describe_area(s.area_km2)) for s in scenes[:LISTED]]
        print_table(("Scene", "Count", "Area"), rows, len(scenes), err=err)
    if result.zones is not None:
        print_zones(result.zones, err=err)
    bands = _distinct(",".join(map(str, scene.bands)) for scene in scenes)
    by_class = f" ({describe_classes(result.classes)})" if len(card.classes) > 1 else ""
    facts = {
        "Count": f"{result.count:,}{by_class}",
        "Area": describe_area(result.area_km2),
        "Model": f"{model.name}, which counts {', '.join(card.classes)}",
        "Bands": f"{bands} as {', '.join(card.bands)}",
        "Scale": _distinct(_scale(scene, card.gsd) for scene in scenes),
        "Left out": describe_left_out(result.left_out) or None,
        "Points": result.output,
        **files,
        "Advice": result.advice,
        "Note": _COORDINATE_NOTES.get(scenes[0].coordinates),
    }
    print_facts(facts, err=err)
    for warning in result.warnings:
        click.echo(f"Warning: {warning}", err=err)
    if model.is_fallback:
        click.echo(
            "No model was named, so the bundled one was used. Pick another with --model "
            "(`rscount info` lists them), or make one with `rscount train`.",
            err=err,
        )


def _scale(scene: SceneCount, gsd: float | None) -> str:
    factor = " × ".join(dict.fromkeys(f"{scale:.3g}" for scale in scene.scale))
    resized = "not resized" if factor == "1" else f"resized by {factor}"
    if scene.scale_is_found:
        as_if = f", as for {gsd * scene.scale[0]:.2g} m pixels" if gsd else ""
        return f"{resized}{as_if}: found from the imagery (--scale overrides)"
    if gsd is None:
        return f"{resized}; the model has no pixel size (--scale resizes)"
    if scene.pixel_size is None:
        return f"{resized}; the model needs {gsd:g} m pixels (--gsd gives the scene's)"
    return f"{describe_pixel_size(scene.pixel_size)} pixels, {resized}, for a {gsd:g} m model"


def _distinct(texts: Iterable[str]) -> str:
    first, *others = dict.fromkeys(texts)
    return " | ".join([first, *others[:2]]) + " | …" * (len(others) > 2)
