"""`rscount check`"""

from contextlib import suppress
from typing import Any

import click

import rscount
from rscount import limits
from rscount.cli import options
from rscount.cli.printing import print_facts, print_json


@click.command()
@click.argument("scenes", metavar="SCENE")
@click.argument("points", required=False)
@options.output("review.gpkg", "The review. It is drawn if it does not exist.")
@click.option("--class", "classes", multiple=True, metavar="NAME", help="A class to mark; repeats.")
@click.option(
    "--plots", type=click.IntRange(1, limits.PLOTS), help="How many to draw for a new review."
)
@click.option("--plot-size", type=options.LENGTH, help="A plot's side in a new review.")
@options.seed("Picks the plots of a new review.")
@click.option("--aoi", metavar="LAYER|BBOX", help="The part to check and to count.")
@options.gsd
@click.option("--time", type=options.DURATION, help="How long learning trains.  [default: 55s]")
@click.option("--config", metavar="FILE.toml", help="A training recipe to learn with.")
@click.option("--no-browser", is_flag=True, help="Only print the page's address.")
@options.reporting
def check(as_json: bool, progress: bool, no_browser: bool, **arguments: Any) -> None:
    """Check plots in the browser, learn from them, and count.

    With POINTS, you correct that count's plots. Without, you label empty ones.
    """
    with rscount.check(browser=not no_browser, **arguments) as page, suppress(KeyboardInterrupt):
        if as_json:
            print_json(page.to_dict())
        else:
            print_facts({"Review": page.review, "Page": page.url})
        if progress:
            click.echo("Each edit is saved at once. Press Ctrl-C to stop.", err=True)
        page.wait()
    if progress:
        click.echo(f"Stopped. The same command goes on with {page.review}.", err=True)
