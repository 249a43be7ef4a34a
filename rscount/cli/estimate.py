"""`rscount estimate`"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

import rscount
from rscount.cli import options
from rscount.cli.printing import LISTED, print_facts, print_json, print_table
from rscount.support.wording import counted

if TYPE_CHECKING:
    from rscount.survey.zones import ZoneCounts


@click.command()
@click.argument("review")
@click.option(
    "--class",
    "classes",
    multiple=True,
    metavar="NAME",
    help="A class to count; repeats.  [default: the model's]",
)
@click.option(
    "--accept-unchanged", is_flag=True, help="The ticked plots with no edits needed none."
)
@click.option("--zones", metavar="LAYER", help="Polygons to give a total and an interval for.")
@click.option("--zones-out", metavar="FILE", help="The zones with their totals, as a layer or CSV.")
@click.option("--report", metavar="FILE.html", help="One page with the total and its evidence.")
@options.overwrite
@options.reporting
def estimate(as_json: bool, progress: bool, **arguments: Any) -> None:
    """Give the true total and a 95% interval from a REVIEW."""
    result = rscount.estimate(**arguments)
    if as_json:
        print_json(result.to_dict())
        return
    if result.zones:
        _print_zones(result.zones, result.notes)
    halving = f"check about {counted(result.more_plots, 'more plot')}"
    if (lacking := result.checked + result.more_plots - result.plots) > 0:
        halving += f" (`rscount review --extend --plots {lacking}` adds them)"
    print_facts(
        {
            "Total": f"{result.estimate:,} (95% interval: {result.low:,} to {result.high:,})",
            "Model's count": f"{result.predicted:,}" if result.predicted else None,
            "Checked": f"plots 1 to {result.checked:,} of {result.plots:,}",
            "To halve it": halving if result.more_plots else None,
            "Zones": result.zones_output,
            "Report": result.report,
        }
    )
    if result.classes:
        rows = [(name, *(f"{n:,}" for n in own.values())) for name, own in result.classes.items()]
        print_table(("Class", "Estimate", "Low", "High"), rows)


def _print_zones(zones: ZoneCounts, notes: Sequence[str]) -> None:
    from rscount.survey.review_zones import ZONE_HEADER, describe_estimate

    rows = zones.rows()
    print_table(ZONE_HEADER, [describe_estimate(row) for row in rows[:LISTED]], len(rows))
    if zones.outside:
        click.echo(f"In no zone: about {zones.outside:,}.")
    for note in notes:
        click.echo(note)
