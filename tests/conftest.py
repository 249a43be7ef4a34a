import logging
import os
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from drawn import draw, point_layer, run_json, save, scatter, shifted
from hypothesis import settings

import rscount
from rscount.support.machine import keep_freed_memory

os.environ["OMP_NUM_THREADS"] = "1"  # The tests run side by side, and torch would take every core.
# Whatever this machine has downloaded, a test has no pretrained weights unless it asks for them.
os.environ |= {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": "no-hub-cache"}
keep_freed_memory()  # As the program does for training, which is a third faster for it.
settings.register_profile("quick", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def empty_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("RSCOUNT_MODEL", raising=False)
    logging.getLogger("rscount").setLevel(logging.NOTSET)  # An earlier test may have passed -q.


@pytest.fixture
def environment_with_the_hub():
    return {name: value for name, value in os.environ.items() if name != "HF_HUB_OFFLINE"}


@pytest.fixture(scope="session")
def discs(tmp_path_factory):
    """Ten separate rasters of red and blue discs, each with its point layer."""
    folder = tmp_path_factory.mktemp("discs")
    for number in range(10):
        points = scatter(192, 192, number, spacing=(14, 28, 40)[number % 3], border=-2)
        points = points[((points > 0) & (points < 192)).all(1)]
        colours = np.random.default_rng(number).choice(["red", "blue"], len(points))
        transform = shifted(1000 * number)
        save(folder / f"{number}.tif", draw(192, 192, points, number, colours), transform=transform)
        point_layer(points, transform, **{"class": colours}).to_file(folder / f"{number}.geojson")
    return folder


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    """Counts red and blue discs in 0.5 m RGB. It is a `trained_model` that was stored."""
    stored = Path(__file__).parent / "stored" / "discs.rscount"
    return Path(shutil.copy(stored, tmp_path_factory.mktemp("model")))


@pytest.fixture(scope="session")
def trained_model(discs, tmp_path_factory):
    """For the tests of training: trained now, through the command line."""
    path = tmp_path_factory.mktemp("model") / "discs.rscount"
    run_json("train", "--data", discs, "--steps", 400, "-o", path)
    return path


@pytest.fixture(scope="session")
def four_band_model(tmp_path_factory):
    """Barely trained: for tests of which bands are read."""
    folder = tmp_path_factory.mktemp("four")
    points = scatter(192, 192)
    pixels = draw(192, 192, points)
    save(folder / "scene.tif", np.concatenate([pixels, pixels[1:2]]))
    point_layer(points).to_file(folder / "scene.gpkg")
    return rscount.train(folder, folder / "four.rscount", steps=2).path


@pytest.fixture(scope="session")
def count(model):
    def count(scenes, output=None, **options):
        return rscount.predict(scenes, output, model=model, **options)

    return count


@pytest.fixture(scope="session")
def scene(tmp_path_factory):
    """A clean scene that the model has not seen."""
    points = scatter(420, 330, seed=77)
    pixels = draw(420, 330, points, seed=77)
    path = save(
        tmp_path_factory.mktemp("scene") / "scene.tif", pixels, tiled=True, compress="deflate"
    )
    return SimpleNamespace(path=path, pixels=pixels, points=points, km2=420 * 330 * 0.25 / 1e6)
