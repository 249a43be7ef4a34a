"""Pictures with no pixel size: how often the scale search answers, and how true its count is."""

import logging
import shutil

import numpy as np
import places
from common import print_table
from PIL import Image

import rscount
from rscount.imagery.view import View

FEWEST = 10
"""Points at the true scale. With fewer, one point is most of the 15% that is allowed."""
TOLERANCE = 0.15

parser = places.arguments(__doc__)
parser.add_argument("--validation", action="store_true", help="the places that set the limits")
parser.add_argument("--trials", type=int, default=12, help="for each model, place and size")
args = parser.parse_args()
logging.disable(logging.WARNING)

split = "val" if args.validation else "test"
abroad = (places.KHERSON, places.MEKELE) if args.validation else (places.KHARKIV, places.ED_DAEIN)
forest, palms = places.FOREST._replace(split=split), [] if args.validation else [places.OIL_PALMS]
GROUND = {
    "trees": [places.STATE_TREES._replace(split=split), forest, *palms],
    "buildings": [places.INRIA._replace(split=split), places.BANEPA._replace(split=split), *abroad],
    "vehicles": [
        places.ESTONIAN_VEHICLES._replace(split=split),
        places.INRIA._replace(split=split),
    ],
    "crowns": [forest, *palms, places.ESTONIAN_VEHICLES._replace(split=split)],
}


def trial(model: str, images: list, rng: np.random.Generator) -> float | None:
    """The count's error; NaN where the search asks, and None where there is too little to count."""
    folder, factor = args.work / "pictures", 2 ** rng.uniform(0, 1)
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    for number, image in enumerate(images):
        view = View.to_look_at(image.scene, factor)
        [(pixels, _)] = view.read_windows([view.extent])
        Image.fromarray(pixels.transpose(1, 2, 0)).save(folder / f"{number}.png", compress_level=0)
    gsd = float(np.mean(images[0].scene.georeference.pixel_size)) / factor
    true = rscount.predict(folder, model=model, gsd=gsd).count
    if true < FEWEST:
        return None
    try:
        return rscount.predict(folder, model=model).count / true - 1
    except rscount.RscountError:
        return np.nan


def summary(errors: list[float]) -> tuple[object, ...]:
    answers = np.abs([error for error in errors if not np.isnan(error)])
    return len(errors), len(answers), int((answers <= TOLERANCE).sum())


rows, everything, rng = [], [], np.random.default_rng(0)
for model, own in GROUND.items():
    for place in own:
        images, cells = place.images(args), []
        for size, trials in ((1, args.trials), (5, args.trials // 3)):
            drawn = (rng.permutation(len(images))[:size] for _ in range(trials))
            errors = [trial(model, [images[index] for index in each], rng) for each in drawn]
            errors = [error for error in errors if error is not None]
            cells.append("{} tried, {} answered, {} within 15%".format(*summary(errors)))
            everything += errors
        rows.append((model, place.folder, *cells))
print_table(("Model", "Place", "One picture", "Five pictures"), rows)
print("In all: {} tried, {} answered, {} within 15%.".format(*summary(everything)))
