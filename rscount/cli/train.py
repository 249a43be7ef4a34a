"""`rscount train`"""

from typing import Any

import click

import rscount
from rscount.cli import options
from rscount.cli.printing import print_facts, print_json
from rscount.support.units import describe_seconds
from rscount.support.wording import describe_files, describe_scores


@click.command()
@options.data
@options.label_options
@click.option(
    "--unlabelled",
    multiple=True,
    metavar="PATH",
    help="More imagery for the teacher to teach on, such as the scene to count. Repeats.",
)
@options.output("model.rscount", "The model.")
@click.option("--from", "start", metavar="FILE|NAME", help="Fine-tune this model.")
@click.option(
    "--object-size",
    type=options.LENGTH,
    help="A typical object's side, such as 8m or 60px.  [default: from the labels and imagery]",
)
@click.option(
    "--preset",
    type=click.Choice(["fast", "paper"]),
    help="fast trains in minutes on a CPU; paper is OnKL Net exactly.  [default: fast]",
)
@click.option(
    "--teacher",
    type=click.Choice(["dinov2", "shared"]),
    help="dinov2 knows more, and is downloaded once; shared is the paper's.  [default: dinov2]",
)
@click.option(
    "--config", metavar="FILE.toml", help="A recipe. Other options take precedence over it."
)
@click.option("--time", type=options.DURATION, help="Train for this long, such as 90s, 10m or 2h.")
@click.option("--epochs", type=click.IntRange(1), help="Train for this many passes over the data.")
@click.option("--steps", type=click.IntRange(1), help="Train for this many batches.")
@click.option(
    "--pretrained-file", metavar="FILE", help="The teacher's weights, in place of a download."
)
@click.option("--no-pretrained", is_flag=True, help="Start from random weights.")
@click.option(
    "--seed",
    type=click.IntRange(0, 2**32 - 1),
    help="Seeds the weights and the crops.  [default: 0]",
)
@click.option(
    "--device", default="auto", show_default=True, metavar="auto|cpu|cuda", help="Where to train."
)
@click.option("--report", metavar="FILE.html", help="Write a page of curves and sample crops.")
@options.resume
@options.overwrite
@options.reporting
def train(as_json: bool, no_pretrained: bool, classes: tuple[str, ...], **arguments: Any) -> None:
    """Train a counter on labelled imagery."""
    pretrained = False if no_pretrained else None
    result = rscount.train(classes=classes or None, pretrained=pretrained, **arguments)
    if as_json:
        print_json(result.to_dict())
        return
    card = result.model.card
    print_facts(
        {
            "Model": result.path,
            "Labels": describe_files(result.label_files),
            "Counts": ", ".join(card.classes),
            "Scores": describe_scores(card.metrics),
            "Trained": f"{card.training['steps']:,} steps",
            "Report": arguments["report"],
            "Time": describe_seconds(result.seconds),
        }
    )
