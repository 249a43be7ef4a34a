"""The readers on real data sets, where $RSCOUNT_TEST_DATA or ../shared/data holds them."""

import os
from collections import Counter
from pathlib import Path

import pytest

import rscount
from rscount.datasets.loading import load_dataset

DATA = Path(os.environ.get("RSCOUNT_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))
pytestmark = pytest.mark.skipif(not DATA.is_dir(), reason="needs the real data sets")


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
    counts = Counter(
        (Path(image.scene.source).stem, name)
        for image in load_dataset(DATA / "dota-sample").images
        for name in image.objects.classes
    )
    assert counts["P0706", "ship"] == 531
    assert (counts["P1888", "large-vehicle"], counts["P1888", "small-vehicle"]) == (50, 14)
