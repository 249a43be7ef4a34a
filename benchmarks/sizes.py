"""Whether large buildings are found as often as the rest, and only once; and sizes' error."""

import numpy as np
import places
from common import print_table

import rscount
from rscount.counting.engine import Engine, input_spec_of
from rscount.counting.runtimes.openvino_cpu import cpu_runtime
from rscount.datasets.loading import DataOptions, load_dataset
from rscount.imagery.tone import share_tone
from rscount.imagery.view import View
from rscount.model.file import load_model
from rscount.scoring.images import count_images, default_radius, matched_inside
from rscount.support.machine import keep_freed_memory

keep_freed_memory()  # As `rscount train` does.

SETS = {"satellite-buildings": 0.3, "estonia-vehicles": 0.2}
LARGE_METRES = 25

parser = places.arguments(__doc__)
parser.add_argument("--split", default="test")
args = parser.parse_args()


def buildings(name: str, gsd: float) -> np.ndarray:
    """For each: its side in metres, whether it was found, twice, and its size's error."""
    data, path = args.data / name, args.work / f"sizes-{name}.rscount"
    if not path.exists():
        args.work.mkdir(parents=True, exist_ok=True)
        rscount.train(data, path, gsd=gsd, classes=["building"])
    model = load_model(path)
    images = load_dataset(data, DataOptions(classes=["building"], gsd=gsd)).split(args.split)
    share_tone(image.scene for image in images)
    views = [View(image.scene, input_spec_of(model.card)) for image in images]
    engine = Engine(cpu_runtime(model, 1), model.card, model.card.thresholds)
    counted = count_images(engine, images, views, default_radius(images))
    rows = []
    for image, view, result in zip(
        images, views, map(matched_inside, counted, images, views, strict=True), strict=True
    ):
        found, sides = result.found(model.card.thresholds), image.objects.sizes * gsd
        partners, candidates = result.partners(found), result.candidates(found)
        errors = np.full(len(sides), np.nan)
        matched = partners[partners >= 0]
        errors[matched] = abs(
            found["size"][partners >= 0] * view.metres_a_pixel / sides[matched] - 1
        )
        # A further point on a building that stands for no other building.
        has_spare = candidates[np.flatnonzero(partners < 0)].sum(0) > 0
        rows.append(np.column_stack([sides, np.isfinite(errors), has_spare, errors]))
    return np.vstack(rows)


def summary(name: str, rows: np.ndarray) -> tuple[str, ...]:
    sides, is_found, is_twice, errors = rows.T
    large = sides > LARGE_METRES
    shares = is_found[large], is_found[~large], is_twice[large], is_twice
    counts = f"{large.sum():,} of {len(sides):,}"
    return name, counts, *(f"{share.mean():.1%}" for share in shares), f"{np.nanmedian(errors):.1%}"


measured = {name: buildings(name, gsd) for name, gsd in SETS.items()}
print_table(
    ("Set", "Large", "Large found", "Others found", "Large twice", "All twice", "Size error"),
    (summary(*each) for each in (measured | {"Both": np.vstack(list(measured.values()))}).items()),
)
