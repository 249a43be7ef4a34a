"""Options that several commands share."""

import functools
import logging
import math
import sys
from collections.abc import Callable
from typing import Any

import click

from rscount import limits
from rscount.cli.printing import printable
from rscount.errors import SettingError, redact
from rscount.support.units import Length, parse_seconds

Command = Callable[..., None]


class Checked(click.ParamType):  # type: ignore[type-arg]
    """Text that a library function accepts; what it refuses is a usage error."""

    def __init__(self, name: str, check: Callable[[str], object]) -> None:
        self.name, self._check = name, check

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            self._check(value)
        except SettingError as error:
            self.fail(str(error), param, ctx)
        return value


class Positive(click.FloatRange):
    def __init__(self, below: float = math.inf) -> None:
        super().__init__(0, below, min_open=True, max_open=True)

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        number = super().convert(value, param, ctx)
        return self.fail("nan is not a number.", param, ctx) if math.isnan(number) else number

    def _describe_range(self) -> str:
        return "x>0" if self.max == math.inf else super()._describe_range()


def _parse_bands(_: click.Context, __: click.Parameter, text: str | None) -> list[int] | None:
    if text is None:
        return None
    words = [word.strip() for word in text.split(",")]
    if not all(word.isdecimal() and 0 < int(word[:9]) <= limits.SCENE_BANDS for word in words):
        raise click.BadParameter("Give band numbers from 1, with commas, such as 3,2,1.")
    return [int(word) for word in words]


LENGTH = Checked("length", Length.parse)
DURATION = Checked("duration", parse_seconds)

model = click.option(
    "--model",
    metavar="FILE|NAME",
    help="A model file or a bundled name.  [default: $RSCOUNT_MODEL, ./model.rscount, trees]",
)
threshold = click.option(
    "--threshold",
    type=Positive(1),
    help="Keep points that score above this.  [default: the model's]",
)
bands = click.option(
    "--bands",
    metavar="1,2,3",
    callback=_parse_bands,
    help="The bands to use, in the model's order.",
)
gsd = click.option(
    "--gsd", type=Positive(), metavar="METRES", help="Pixel size of imagery with no georeference."
)
scale = click.option(
    "--scale",
    type=Positive(),
    help="Resize the imagery by this factor, whatever its pixel size: 0.5 halves it.",
)
threads = click.option(
    "--threads", type=click.IntRange(1, 1024), help="Cores to use.  [default: all]"
)
resume = click.option("--resume", is_flag=True, help="Go on from where the same command stopped.")
overwrite = click.option("--overwrite", is_flag=True, help="Replace an existing output.")
counted_aoi = click.option("--aoi", metavar="LAYER|BBOX", help="The part that was counted.")
data = click.option(
    "--data",
    multiple=True,
    required=True,
    metavar="PATH",
    help="A folder of labelled imagery, or one raster. Repeats.",
)


def output(default: str, meaning: str) -> Callable[[Command], Command]:
    return click.option(
        "-o", "--output", default=default, show_default=True, metavar="FILE", help=meaning
    )


def seed(meaning: str) -> Callable[[Command], Command]:
    return click.option(
        "--seed", type=click.IntRange(0, 2**32 - 1), default=0, show_default=True, help=meaning
    )


def label_options(command: Command) -> Command:
    """How a data set is read."""
    decorators = (
        click.option(
            "--labels", metavar="PATH", help="The labels, where they are not in the data folder."
        ),
        click.option("--aoi", metavar="LAYER|BBOX", help="Where the labels are complete."),
        click.option(
            "--labelled",
            type=click.Choice(["all", "inferred"]),
            help="all: imagery with no labels has no objects. inferred: only the images and ground "
            "that the labels span are used.  [default: by the layout; the choice is printed]",
        ),
        click.option(
            "--class",
            "classes",
            multiple=True,
            metavar="NAME",
            help="A class to count, or NAME=A,B for several as one; repeats. "
            "Names the class of labels that have none.",
        ),
        bands,
        gsd,
    )
    for decorator in reversed(decorators):
        command = decorator(command)
    return command


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        with tqdm.external_write_mode(sys.stderr, nolock=True):  # On its own line, above any bar.
            click.echo(printable(redact(self.format(record))), err=True)


def reporting(command: Command) -> Command:
    """Add --json, -q and -v. The command gets `as_json` and `progress`."""

    @click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
    @click.option("-q", "--quiet", is_flag=True, help="Print only the result and errors.")
    @click.option("-v", "--verbose", is_flag=True, help="Print details, GDAL's warnings too.")
    @functools.wraps(command)
    def wrapper(*, quiet: bool, verbose: bool, **options: Any) -> None:
        levels = {
            "rscount": logging.DEBUG if verbose else logging.ERROR if quiet else logging.INFO,
            "rasterio": logging.WARNING if verbose else logging.CRITICAL,
        }
        for name, level in levels.items():
            logging.getLogger(name).handlers = [_StderrHandler()]
            logging.getLogger(name).setLevel(level)
        command(progress=not quiet, **options)

    return wrapper
