"""Each bundled model on ground that it never saw, and on the test splits of its own data."""

from pathlib import Path

import places
from common import print_table

PLACES = {
    "buildings": {
        "Kharkiv": places.KHARKIV,
        "Ed Daein": places.ED_DAEIN,
        "Kherson": places.KHERSON,
        "Mekele": places.MEKELE,
        "Inria, test": places.INRIA,
        "Banepa, test": places.BANEPA,
        "Estonia, test": places.ESTONIAN_BUILDINGS,
    },
    "vehicles": {
        "aerial-cars": places.AERIAL_CARS,
        "DOTA's P1888": places.P1888,
        "Estonia, test": places.ESTONIAN_VEHICLES,
    },
    "crowns": {"oil-palms": places.OIL_PALMS, "forest-trees, test": places.FOREST},
    "trees": {"The whole state, test": places.STATE_TREES},
    "trees-nir": {"The whole state, test": places.STATE_TREES},
}

parser = places.arguments(__doc__)
parser.add_argument("--models", nargs="+", choices=PLACES, default=list(PLACES))
args = parser.parse_args()


def row(model: str, name: str, ground: places.Place | list[places.Place]) -> tuple[str, ...]:
    counts, interval = [], ""
    for place in ground if isinstance(ground, list) else [ground]:
        scores = place.evaluate(args, model)
        counts += [each for each in scores.per_image if place.named in Path(each.image).name]
        if scores.f1_interval and not place.named:
            interval = " ({:.3f} to {:.3f})".format(*scores.f1_interval)
    f1, bias = places.f1_of(counts)
    return model, name, f"{sum(c.true for c in counts):,}", f"{f1:.3f}{interval}", f"{bias:+.1%}"


print_table(
    ("Model", "Ground", "Objects", "F1", "Count"),
    (row(model, *each) for model in args.models for each in PLACES[model].items()),
)
