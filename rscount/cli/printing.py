"""Results for people and for programs."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import click


def print_json(result: Any, *, err: bool = False) -> None:
    click.echo(json.dumps(result, indent=2), err=err)


def print_facts(facts: Mapping[str, object], *, err: bool = False) -> None:
    """One line for each fact that has a value."""
    shown = {name: value for name, value in facts.items() if value not in (None, "")}
    width = max(map(len, shown))
    for name, value in shown.items():
        click.echo(f"{name + ':':<{width + 1}} {printable(str(value))}", err=err)


def print_table(
    header: Sequence[str], rows: Iterable[Sequence[object]], *, err: bool = False
) -> None:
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
    Console(stderr=err).print(table)


def printable(text: str) -> str:
    """Names come from files, and must not steer the terminal."""
    return "".join(char if char.isprintable() else " " for char in text)
