"""`rscount qgis-plugin`"""

import click

from rscount.cli import options
from rscount.cli.printing import print_facts, print_json


@click.command("qgis-plugin")
@options.output("rscount.zip", "The plugin.")
@options.overwrite
@options.reporting
def qgis_plugin(output: str, overwrite: bool, as_json: bool, progress: bool) -> None:
    """Write the plugin for QGIS's Processing toolbox."""
    from rscount.api.qgis_plugin import write_plugin

    write_plugin(output, overwrite=overwrite)
    if as_json:
        print_json({"output": output})
        return
    print_facts({"Plugin": output})
    click.echo("In QGIS: Plugins > Manage and Install Plugins > Install from ZIP.")
