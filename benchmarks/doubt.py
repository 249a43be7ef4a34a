"""How often `predict` warns where a model is poor, and where it is good.

Each pair is a model and a place with objects of its kind. `--models` adds others, such as those
that `few_labels.py` leaves, each after the name of the bundled model of the same objects.
"""

import logging
from pathlib import Path

import places
from common import print_table
from places import STATE, Place

import rscount

POOR, GOOD = 0.5, 0.7
CITIES = ("chico", "eureka", "bishop", "claremont", "long_beach", "palm_springs", "riverside")

parser = places.arguments(__doc__)
parser.add_argument("--models", nargs="*", default=[], metavar="KIND=FILE")
parser.add_argument("--validation", action="store_true", help="the places that set the limits")
args = parser.parse_args()
logging.disable(logging.WARNING)

split = "val" if args.validation else "test"
abroad = (places.KHERSON, places.MEKELE) if args.validation else (places.KHARKIV, places.ED_DAEIN)
towns = [Place(STATE, split, radius="6m", named=city) for city in CITIES]
forests = [places.FOREST._replace(split=split, named=site) for site in ("SJER", "TEAK")]
KINDS = {
    "buildings": [
        *abroad,
        *(
            places.INRIA._replace(split=split, named=name)
            for name in ("austin", "chicago", "tyrol")
        ),
        places.BANEPA._replace(split=split),
        places.ESTONIAN_BUILDINGS._replace(split=split),
    ],
    "vehicles": [
        places.ESTONIAN_VEHICLES._replace(split=split),
        *([] if args.validation else [places.P1888]),
    ],
    "trees": [*towns, *forests, *([] if args.validation else [places.OIL_PALMS])],
}
MODELS = [(kind, kind) for kind in KINDS] + [("trees", "crowns")]
MODELS += [tuple(each.split("=", 1)) for each in args.models]

pairs = []
for kind, model in MODELS:
    evaluations = {}
    for place in KINDS[kind]:
        whole, images = place._replace(named=""), place.images(args)
        if not any(image.objects.total for image in images):
            continue
        try:
            evaluations[whole] = evaluations.get(whole) or whole.evaluate(args, model)
            scenes = [image.scene.source for image in images]
            keep = "keep" if place.folder in (STATE, places.FOREST.folder) else None
            result = rscount.predict(scenes, model=model, gsd=place.gsd, overlap=keep)
        except rscount.RscountError:  # The imagery is too coarse for this model.
            continue
        f1, _ = places.f1_of([c for c in evaluations[whole].per_image if place.named in c.image])
        pairs.append((f1, bool(result.warnings)))
        name = f"{Path(model).stem} on {place.folder} {place.named}"
        print(
            f"{f1:.2f} {'warns' if result.warnings else 'quiet'} {result.recheck} {name}",
            flush=True,
        )

bands = {f"under {POOR}": (0, POOR), "between": (POOR, GOOD), f"over {GOOD}": (GOOD, 1.1)}
warned = {name: [w for f1, w in pairs if low <= f1 < high] for name, (low, high) in bands.items()}
print_table(("F1", "Pairs", "Warned"), ((name, len(own), sum(own)) for name, own in warned.items()))
