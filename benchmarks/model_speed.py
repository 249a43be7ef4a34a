"""Time each bundled model beside GeoDeep, on a mosaic of its own kind at its own pixel size."""

import numpy as np
import places
from common import CROP, TRANSFORM, geodeep, predicting, print_table, take_turns, write_mosaic
from rasterio import Affine

import rscount
from rscount.imagery.view import InputSpec, View

GROUND = {
    "trees-nir": places.STATE_TREES,
    "buildings": places.INRIA,
    "vehicles": places.ESTONIAN_VEHICLES,
    "crowns": places.OIL_PALMS,
}

parser = places.arguments(__doc__)
parser.add_argument("--peers", required=True, help="a venv with peers.txt installed")
parser.add_argument("--side", type=int, default=8192)
parser.add_argument("--rounds", type=int, default=3)
args = parser.parse_args()


def row(model: str, place: places.Place) -> tuple[str, ...]:
    card, crops = rscount.info(model), []
    for image in place.images(args):
        view = View(image.scene, InputSpec(tuple(card["bands"]), card["gsd"]))
        [(pixels, _)] = view.read_windows([view.extent])
        spare = [(0, 0), *((0, max(0, CROP - side)) for side in pixels.shape[1:])]
        crops.append(np.pad(pixels, spare, "reflect")[:, :CROP, :CROP])
    transform = TRANSFORM * Affine.scale(card["gsd"] / TRANSFORM.a)
    path = args.work / f"{model}-{args.side}.tif"
    scene = write_mosaic(path, np.stack(crops), args.side, args.side, transform=transform)
    commands = {
        "ours": predicting(scene, args.work / "points.geojson", model),
        "theirs": geodeep(args.peers, scene, args.work),
    }
    ours, theirs = take_turns(commands, args.rounds).values()
    seconds = (f"{each.seconds:.2f}" for each in (ours, theirs))
    return f"`{model}`", *seconds, f"{theirs.seconds / ours.seconds:.1f}×", f"{ours.megabytes:.0f}"


print_table(
    ("Model", "Seconds", "GeoDeep's", "rscount's rate is", "Peak MB"),
    (row(*each) for each in GROUND.items()),
)
