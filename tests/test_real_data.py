"""The readers and the bundled models on real data sets.

They are looked for in $RSCOUNT_TEST_DATA, else in `shared/data` in any folder above the tests.
"""

import os
from collections import Counter
from pathlib import Path

import pytest

import rscount
from rscount.datasets.classes import count_classes
from rscount.datasets.loading import load_dataset

NEARBY = (folder / "shared" / "data" for folder in Path(__file__).resolve().parents)
DETECTION = os.environ.get("RSCOUNT_TEST_DATA") or next(filter(Path.is_dir, NEARBY), None)
DATA = Path(DETECTION or "")
# Once a folder is named or found, a set that is missing from it is a failure.
pytestmark = pytest.mark.skipif(not DETECTION, reason="needs the real data sets")


@pytest.mark.parametrize(
    ("name", "labels", "images"),
    [
        ("urban-trees", 24_560, [383, 43, 48]),
        ("banepa-buildings", 1_466, [30, 6, 12]),
        ("inria-buildings", 4_406, [191, 31, 54]),
        ("aerial-cars", 843, [23, 3, 5]),
        ("wind-turbines", 476, [353, 39, 80]),
    ],
)
def test_each_set_loads_with_no_option(name, labels, images):
    facts = rscount.info(DATA / name)
    assert facts["objects"] + sum(facts["dropped"].values()) == labels
    assert [split["images"] for split in facts["splits"].values()] == images


def test_the_dota_sample():
    dataset = load_dataset(DATA / "dota-sample")
    assert set(count_classes(dataset.split("train"))) == set(dataset.classes)
    counts = Counter(
        (Path(image.scene.source).stem, name)
        for image in dataset.images
        for name in image.objects.classes
    )
    assert counts["P0706", "ship"] == 531
    assert (counts["P1888", "large-vehicle"], counts["P1888", "small-vehicle"]) == (50, 14)


@pytest.mark.parametrize(
    ("model", "name", "options", "least_f1"),
    [
        ("buildings", "inria-buildings", {"gsd": 0.3}, 0.6),
        ("vehicles", "estonia-vehicles", {"gsd": 0.2, "classes": ["vehicle=car,bus,truck"]}, 0.85),
        ("crowns", "forest-trees", {}, 0.6),
        ("trees", "urban-trees", {}, 0.7),
        ("trees-nir", "urban-trees", {}, 0.7),
    ],
)
def test_each_bundled_model_finds_its_objects(model, name, options, least_f1):
    """The floors lie under the intervals of the model cards: this notices a model that broke."""
    scores = rscount.evaluate(DATA / name, model=model, radius="6m", threads=1, **options)
    assert scores.f1 >= least_f1
    assert abs(scores.bias) <= 0.15
