"""`rscount evaluate`"""

from typing import Any

import click

import rscount
from rscount.cli import options
from rscount.cli.printing import print_facts, print_json, print_table
from rscount.support.wording import describe_files


@click.command()
@options.data
@options.label_options
@options.scale
@options.model
@click.option(
    "--split",
    type=click.Choice(["train", "val", "test", "all"]),
    default="test",
    show_default=True,
    help="The part of the data to score.",
)
@click.option(
    "--match",
    type=click.Choice(["radius", "inside"]),
    default="radius",
    show_default=True,
    help="A match is near a label's point, or within 1 m of its box or outline.",
)
@click.option(
    "--radius",
    type=options.LENGTH,
    help="How near a match is: 6m, 10px.  [default: half the objects' side, or 10 model pixels]",
)
@options.threshold
@click.option("--float", "use_float", is_flag=True, help="Score the float graph, not the int8 one.")
@click.option(
    "--per-image", metavar="FILE.csv", help="Write each image's true and predicted count."
)
@options.threads
@options.overwrite
@options.reporting
def evaluate(as_json: bool, **arguments: Any) -> None:
    """Score a model on labelled imagery."""
    result = rscount.evaluate(**arguments)
    if as_json:
        print_json(result.to_dict())
        return
    whole = result.if_all_labelled
    how = "inside outlines" if result.radius == "inside" else f"within {result.radius}"
    print_facts(
        {
            "Model": result.model,
            "Labels": describe_files(result.label_files),
            "Images": f"{result.images:,} ({result.split})",
            "Count": f"{result.predicted:,} of {result.true:,} ({result.bias:+.1%})",
            "Error": f"MAE {result.mae:.2f}, RMSE {result.rmse:.2f} an image",
            "Matches": f"F1 {result.f1:.3f}, precision {result.precision:.3f}, "
            f"recall {result.recall:.3f}, AP {result.ap:.3f}, {how}",
            "If all is labelled": whole
            and "F1 {f1:.3f}, count {predicted:,} of {true:,} ({bias:+.1%}); the scores above "
            "leave out imagery with no labels".format_map(whole),
            "95%": result.f1_interval
            and "F1 {:.3f} to {:.3f}, count {:+.1%} to {:+.1%}, by resampling the images".format(
                *result.f1_interval, *result.bias_interval or ()
            ),
        }
    )
    if len(result.classes) > 1:
        rows = [
            (name, f"{s['true']:,}", f"{s['predicted']:,}", f"{s['mae']:.2f}", f"{s['f1']:.3f}")
            for name, s in result.classes.items()
        ]
        print_table(("Class", "True", "Predicted", "MAE", "F1"), rows)
