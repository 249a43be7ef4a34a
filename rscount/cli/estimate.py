"""`rscount estimate`"""

from typing import Any

import click

import rscount
from rscount.cli import options
from rscount.cli.printing import print_facts, print_json, print_table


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
@options.reporting
def estimate(as_json: bool, progress: bool, **arguments: Any) -> None:
    """Give the true total and a 95% interval, from a checked REVIEW."""
    result = rscount.estimate(**arguments)
    if as_json:
        print_json(result.to_dict())
        return
    halving = f"check about {result.more_plots:,} more plots"
    if (lacking := result.checked + result.more_plots - result.plots) > 0:
        halving += f" (`rscount review --extend --plots {lacking}` adds them)"
    print_facts(
        {
            "Total": f"{result.estimate:,} (95% interval: {result.low:,} to {result.high:,})",
            "Model's count": f"{result.predicted:,}" if result.predicted else None,
            "Checked": f"plots 1 to {result.checked:,} of {result.plots:,}",
            "To halve it": halving if result.more_plots else None,
        }
    )
    if result.classes:
        rows = [(name, *(f"{n:,}" for n in own.values())) for name, own in result.classes.items()]
        print_table(("Class", "Estimate", "Low", "High"), rows)
