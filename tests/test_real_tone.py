"""Real ground as 16 bits, with 40% of it under cloud, snow or an undeclared fill."""

import numpy as np
import pytest
import rasterio
from drawn import save
from rasterio import Affine
from scipy import ndimage
from test_real_data import DATA
from weather import count_on, overcast, reflectance

import rscount

pytestmark = pytest.mark.skipif(not DATA.is_dir(), reason="needs the real data sets")


def mosaic(pattern, across, seed):
    paths = sorted(DATA.glob(pattern))
    tiles = []
    for index in np.random.default_rng(seed).permutation(len(paths))[: across**2]:
        with rasterio.open(paths[index]) as tile:
            tiles.append(tile.read((1, 2, 3)))
    return np.block([tiles[row * across : (row + 1) * across] for row in range(across)])


def real_ground(name, seed=7):
    """Pixels, their size in metres, and the model that counts them."""
    if name == "trees":
        return mosaic("urban-trees/images/*.tif", 7, seed), 0.6, "trees"
    if name == "inria":
        return mosaic("inria-buildings/**/*.jpg", 6, seed), 0.3, "buildings"
    left, top = np.random.default_rng(seed).integers(2000, 5000, 2).tolist()
    with rasterio.open(DATA / "scenes" / "banepa.tif") as scene:
        window = (top, top + 3072), (left, left + 3072)
        return scene.read((1, 2, 3), window=window), 0.13, "buildings"


def predict(path, values, size, model):
    transform = Affine(size, 0, 500_000, 0, -size, 6_650_000)
    return rscount.predict(save(path, values, transform=transform, tiled=True), model=model)


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
@pytest.mark.parametrize("name", ["trees", "inria", "banepa"])
def test_the_count_of_clear_ground_moves_by_three_per_cent_at_most(tmp_path, name):
    pixels, size, model = real_ground(name)
    ground, path = reflectance(pixels), tmp_path / "scene.tif"
    clean = predict(path, ground.astype(np.uint16), size, model)
    skies = [
        ("textured", 6_000, None),
        ("soft", 10_000, round(200 / size), 0.25, True),
        ("snow", 8_000, round(120 / size)),
    ]
    for sky in skies:
        values, clear = overcast(ground, *sky)
        result = predict(path, values.astype(np.uint16), size, model)
        assert count_on(result, clear) == pytest.approx(count_on(clean, clear), rel=0.03), sky
    filled = predict(path, np.where(clear, ground / 1e4, np.float32(-999)), size, model)
    inner = ndimage.minimum_filter(clear, round(20 / size))
    assert count_on(filled, inner) == pytest.approx(count_on(clean, inner), rel=0.03)
    assert filled.area_km2 == pytest.approx(clean.area_km2 * clear.mean(), rel=0.01)
