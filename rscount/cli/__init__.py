"""The command line: one thin file a command. Heavy libraries load only when a command runs."""

import atexit
import gc
import sys
from typing import Any

import click

import rscount
from rscount.cli import (
    demo,
    estimate,
    evaluate,
    export,
    info,
    predict,
    qgis_plugin,
    review,
    summarize,
    train,
)
from rscount.cli.interruption import INTERRUPTED, exit_promptly_on_interrupt, interrupted
from rscount.cli.printing import printable


class _Group(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (Exception, KeyboardInterrupt) as error:
            # A library that is interrupted while it loads raises an error of its own.
            if isinstance(error, KeyboardInterrupt) or interrupted.is_set():
                click.echo("Stopped.", err=True)
                ctx.exit(INTERRUPTED)
            if isinstance(error, rscount.RscountError):
                raise click.ClickException(printable(str(error))) from error
            raise


@click.group(cls=_Group, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(rscount.__version__, prog_name="rscount")
def main() -> None:
    """Count buildings, vehicles, ships and trees in large aerial and satellite scenes.

    Start with `rscount demo`.
    """


for _command in (
    demo.demo, train.train, predict.predict, evaluate.evaluate, info.info, export.export,
    summarize.summarize, review.review, estimate.estimate, qgis_plugin.qgis_plugin,
):  # fmt: skip
    main.add_command(_command)


def run() -> None:
    exit_promptly_on_interrupt()
    for stream in (sys.stdout, sys.stderr):  # A narrow code page must not lose a finished count.
        stream.reconfigure(errors="replace")  # type: ignore[union-attr]
    # Imports make many objects and no garbage. Searching them, also at exit, is a tenth of a
    # small run.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    main(prog_name="rscount")
