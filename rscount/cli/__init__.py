"""The command line: one thin file a command. Heavy libraries load only when a command runs."""

from typing import Any

import click

import rscount
from rscount.cli import (
    check,
    compare,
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
from rscount.cli.failures import failures_as_one_line, prepare_streams
from rscount.cli.interruption import exit_promptly_on_interrupt
from rscount.cli.start_up import OWN_PROCESS, lean_process
from rscount.support.environment import forget_foreign_data_folders
from rscount.support.flags import in_terminal


class _Group(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with failures_as_one_line():  # This prints --help and --version.
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        before = in_terminal.set(True)
        try:
            with failures_as_one_line():
                return super().invoke(ctx)
        finally:
            in_terminal.reset(before)


@click.group(cls=_Group, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(rscount.__version__, prog_name="rscount")
@click.pass_context
def main(ctx: click.Context) -> None:
    """Count buildings, vehicles, ships and trees in large aerial and satellite scenes.

    Start with `rscount demo`.
    """
    if ctx.obj is OWN_PROCESS and ctx.invoked_subcommand == "train":
        from rscount.support.machine import keep_freed_memory

        keep_freed_memory()


for _command in (
    demo.demo, train.train, predict.predict, evaluate.evaluate, info.info, export.export,
    summarize.summarize, review.review, estimate.estimate, compare.compare,
    qgis_plugin.qgis_plugin,
    check.check,
):  # fmt: skip
    main.add_command(_command)


def run() -> None:
    """The program. Only this may change the process: its streams, signals and environment."""
    prepare_streams()
    forget_foreign_data_folders()
    exit_promptly_on_interrupt()
    with lean_process():
        main(prog_name="rscount", obj=OWN_PROCESS)
