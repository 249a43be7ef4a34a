"""`rscount info`"""

from typing import Any

import click

import rscount
from rscount.cli import options
from rscount.cli.printing import print_facts, print_json, print_table, printable
from rscount.support.wording import (
    describe_classes,
    describe_counts,
    describe_files,
    describe_model,
    describe_pixel_size,
)

Facts = dict[str, Any]


@click.command()
@click.argument("target", metavar="[PATH|NAME]", required=False)
@options.label_options
@click.option("--samples", metavar="FILE.png", help="Draw sample crops with their labels.")
@options.overwrite
@options.reporting
def info(as_json: bool, progress: bool, **arguments: Any) -> None:
    """Show what rscount sees in a scene, a data set or a model.

    With no argument, list the bundled models.
    """
    facts = rscount.info(**arguments)
    printers = {"models": _models, "model": _model, "scene": _scene, "dataset": _dataset}
    (print_json if as_json else printers[facts["kind"]])(facts)


def _models(facts: Facts) -> None:
    rows = [
        (m["name"], ", ".join(m["classes"]), ", ".join(m["bands"]), describe_pixel_size(m["gsd"]))
        for m in facts["models"]
    ]
    print_table(("Bundled model", "Counts", "Bands", "Pixel size"), rows)


def _model(facts: Facts) -> None:
    print_facts(describe_model(facts))


def _scene(facts: Facts) -> None:
    colours = ", ".join(f"{band} {colour}".strip() for band, colour in facts["bands"].items())
    print_facts(
        {
            "Scene": facts["name"],
            "Size": f"{facts['width']:,} × {facts['height']:,} px, {facts['dtype']}",
            "Data bands": colours,
            "Mask": ", ".join(facts["masks"]) or "none declared",
            "Georeference": facts["georeference"],
            "CRS": facts["crs"],
            "Pixel size": describe_pixel_size(facts["pixel_size"]),
            "Extent": facts["extent_km2"] and f"{facts['extent_km2']:.4g} km²",
            "Samples": facts["samples"],
        }
    )


def _dataset(facts: Facts) -> None:
    print_facts(
        {
            "Layout": facts["layout"],
            "Labels": describe_files(facts["label_files"]),
            "Images": f"{facts['images']:,}",
            "Objects": describe_classes(facts["classes"]),
            "Dropped": describe_counts(facts["dropped"]) or "none",
            "Bands": ", ".join(facts["bands"]),
            "Pixel size": describe_pixel_size(facts["gsd"]),
            "Object size": facts["object_px"] and f"{facts['object_px']:.3g} px",
            "Trained at": f"{facts['scale']:.3g} × the imagery's size",
            "Samples": facts["samples"],
        }
    )
    rows = [(name, f"{n['images']:,}", f"{n['objects']:,}") for name, n in facts["splits"].items()]
    print_table(("Split", "Images", "Objects"), rows)
    for note in facts["notes"]:
        click.echo(printable(note))
