"""`rscount export`"""

from typing import Any

import click

import rscount
from rscount.cli import options
from rscount.cli.printing import print_facts, print_json


@click.command()
@options.output("model.onnx", "The ONNX file.")
@options.model
@click.option(
    "--float", "use_float", is_flag=True, help="Export the float graph, not the int8 one."
)
@options.overwrite
@options.reporting
def export(as_json: bool, progress: bool, **arguments: Any) -> None:
    """Write a model as plain ONNX, for drones and embedded boards."""
    facts = rscount.export(**arguments)
    if as_json:
        print_json(facts)
    else:
        print_facts({"Model": facts["model"], "Graph": facts["precision"], "File": facts["output"]})
