"""`rscount summarize`"""

from typing import Any

import click

import rscount
from rscount.cli import options
from rscount.cli.printing import print_facts, print_json, print_zones
from rscount.support.wording import describe_classes


@click.command()
@click.argument("points")
@click.option("--zones", metavar="LAYER", required=True, help="The polygons to count in.")
@click.option(
    "-o",
    "--output",
    "--zones-out",
    metavar="FILE",
    help="The zones with their counts, as a layer or CSV.",
)
@click.option(
    "--scene",
    "scenes",
    multiple=True,
    metavar="SCENE",
    help="The imagery that was counted, for surveyed areas and densities. Repeats.",
)
@options.counted_aoi
@options.gsd
@click.option(
    "--overlap",
    type=click.Choice(["merge", "keep"]),
    help="How scenes of the same ground were counted, if the points do not record it.",
)
@options.overwrite
@options.reporting
def summarize(as_json: bool, progress: bool, **arguments: Any) -> None:
    """Tally a point layer by zone, after edits in QGIS."""
    result = rscount.summarize(**arguments)
    if as_json:
        print_json(result.to_dict())
        return
    print_zones(result.zones)
    print_facts({"Count": describe_classes(result.classes), "Zones": result.output})
