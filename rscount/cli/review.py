"""`rscount review`"""

from typing import Any

import click

import rscount
from rscount import limits
from rscount.cli import options
from rscount.cli.printing import print_facts, print_json
from rscount.support.wording import counted


@click.command()
@click.argument("scenes", metavar="SCENE")
@click.argument("points", required=False)
@options.output("review.gpkg", "The GeoPackage of plots and points.")
@click.option(
    "--plots",
    type=click.IntRange(1, limits.PLOTS),
    help="How many to draw.  [default: 30 to 120; the smaller they are, the more]",
)
@click.option("--zones", metavar="LAYER", help="Polygons that are each to get a share of plots.")
@click.option("--extend", is_flag=True, help="Add that many to the review, keeping its edits.")
@click.option(
    "--plot-size", type=options.LENGTH, help="A plot's side.  [default: to hold about 3 objects]"
)
@options.seed("Picks the plots.")
@options.counted_aoi
@options.gsd
@options.overwrite
@options.reporting
def review(as_json: bool, progress: bool, **arguments: Any) -> None:
    """Pick plots for a person to check. With no POINTS, they are empty plots to label."""
    result = rscount.review(**arguments)
    if as_json:
        print_json(result.to_dict())
        return
    print_facts(
        {
            "Review": result.output,
            "Plots": f"{result.plots:,} of {result.all_plots:,}, {result.plot_size} a side",
            "Images": f"{result.images:,}, side by side in the file" if result.images else None,
            "Added": f"{counted(result.added, 'plot')} with {counted(result.points, 'point')}",
        }
    )
    opening = "its three layers, images lowest," if result.images else "it over the scene"
    click.echo(
        f"Open {opening} in QGIS. Plot by plot, in order, leave one point on each object "
        "and tick checked.\nSave the plots and the points. Then run `rscount estimate`, or "
        "train with it as --labels."
    )
