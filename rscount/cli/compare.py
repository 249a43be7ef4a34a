"""`rscount compare`"""

import math
from typing import TYPE_CHECKING, Any

import click

import rscount
from rscount.cli import options
from rscount.cli.printing import print_facts, print_json
from rscount.support.wording import counted

if TYPE_CHECKING:
    from rscount.api.compare import Comparison

_GROUND = {
    "scene": "where the scene was surveyed",
    "record": "within the bounds of the scene",
    "aoi": "inside the --aoi",
    "points": "on the ground that the points span",
}


@click.command()
@click.argument("points")
@click.argument("known")
@click.option(
    "-o",
    "--output",
    metavar="FILE",
    help="The new, missing and matched objects, as a layer or CSV.",
)
@click.option(
    "--radius",
    type=options.LENGTH,
    help="How far a point may be from its known object, such as 3m.  [default: 1m from a "
    "footprint; 2/3 of the objects' spacing from a point]",
)
@click.option(
    "--scene",
    "scenes",
    multiple=True,
    metavar="SCENE",
    help="The imagery that was counted, which shows the surveyed ground. Repeats.  "
    "[default: looked for beside POINTS]",
)
@click.option("--aoi", metavar="LAYER|BBOX", help="Compare only inside this.")
@click.option(
    "--class",
    "classes",
    multiple=True,
    metavar="NAME",
    help="A class of points to compare; repeats.  [default: all]",
)
@click.option("--no-shift", is_flag=True, help="Do not look for a shift of the known layer.")
@options.overwrite
@options.reporting
def compare(as_json: bool, progress: bool, no_shift: bool, **arguments: Any) -> None:
    """Match POINTS to a layer of KNOWN points or footprints.

    Lists what is matched, new (a point with no known object) and missing (a known object with no
    point). This is not change detection between two dates.
    """
    result = rscount.compare(shift=not no_shift, **arguments)
    if as_json:
        print_json(result.to_dict())
        return
    new = f"{counted(result.new, 'point')} with no known object"
    if result.new_on_known:
        new += f" of their own ({result.new_on_known:,} at one that has another point)"
    radii = (f"{own:g} {result.unit} from {kind}" for kind, own in result.radius.items())
    missing = counted(result.missing, "known object")
    print_facts(
        {
            "Matched": f"{result.matched:,}",
            "New": new,
            "Missing": f"{missing} with no point, {_GROUND[result.ground]}",
            "Left out": counted(result.off_ground, "point") if result.off_ground else None,
            "Radius": ", ".join(radii),
            "Shift": "not looked for" if no_shift else _describe_shift(result),
            "Layer": result.output or "none written; name one with -o",
        }
    )


def _describe_shift(result: Comparison) -> str:
    if result.shift is None:
        return "none found"
    east, north = result.shift
    across = f"{abs(east):.1f} {'east' if east >= 0 else 'west'}"
    up = f"{abs(north):.1f} {'north' if north >= 0 else 'south'}"
    length = f"{math.hypot(east, north):.1f} {result.unit}"
    return f"the known layer lies {length} off ({across}, {up}), which was allowed for"
