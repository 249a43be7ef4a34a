"""Results for people and for programs."""

import json
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import click

from rscount.support.wording import describe_zone

if TYPE_CHECKING:
    from rscount.survey.zones import ZoneCounts

LISTED = 50
"""Rows of a table that could have thousands."""


def print_json(result: Any, *, err: bool = False) -> None:
    click.echo(json.dumps(result, indent=2), err=err)


def print_facts(facts: Mapping[str, object], *, err: bool = False) -> None:
    """One line for each fact that has a value."""
    shown = {name: value for name, value in facts.items() if value not in (None, "")}
    width = max(map(len, shown))
    for name, value in shown.items():
        click.echo(f"{name + ':':<{width + 1}} {printable(str(value))}", err=err)


def print_table(
    header: Sequence[str], rows: Sequence[Sequence[object]], total: int = 0, *, err: bool = False
) -> None:
    """`total` is how many rows there would be, if not all are given."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for number, name in enumerate(header):
        table.add_column(name, justify="right" if number else "left", overflow="fold")
    for row in rows:
        table.add_row(
            *(Text(printable(str(cell))) for cell in row)
        )  # Text is never read as markup.
    if total > len(rows):
        table.add_row(f"{total - len(rows):,} more, listed by --json")
    Console(stderr=err).print(table)


def print_zones(zones: ZoneCounts, *, err: bool = False) -> None:
    rows = zones.rows()
    header = ("Zone", "Count", "Surveyed", "Coverage", "A hectare")
    print_table(header, [describe_zone(row) for row in rows[:LISTED]], len(rows), err=err)
    if zones.outside:
        click.echo(f"{zones.outside:,} points are in no zone.", err=err)


def printable(text: str) -> str:
    """Names come from files, and must not steer the terminal."""
    return "".join(char if char.isprintable() else " " for char in text)
