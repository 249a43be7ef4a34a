"""Which black and white is ground, whatever the tiling."""

import numpy as np
import pytest
from drawn import draw, save
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage
from weather import blotches

from rscount.imagery.scene import Scene
from rscount.imagery.view import View

WIDTH, HEIGHT = 1100, 900
GROUND = draw(WIDTH, HEIGHT, [])
ROWS, COLS = np.mgrid[:HEIGHT, :WIDTH]
LAKE = np.hypot(COLS - 520, (ROWS - 450) * 1.3) < 330
ROOFS = (COLS % 130 > 70) & (ROWS % 110 > 60) & (np.hypot(COLS - 550, ROWS - 450) < 380)
WEDGE = COLS + 2 * ROWS < 300
GAP = (abs(COLS - 600) < 160) & (abs(ROWS - 500) < 140)
NOWHERE = np.zeros_like(LAKE)


def painted(*layers):
    pixels = GROUND.copy()
    for where, shade in layers:
        pixels[:, where] = shade
    return pixels


CASES = {
    "white roofs and one white corner pixel": ([(ROOFS | (ROWS + COLS == 0), 255)], NOWHERE),
    "white roofs and a white collar": ([(ROOFS | WEDGE, 255)], WEDGE),
    "a white hole and a white collar": ([(LAKE | WEDGE, 255)], LAKE | WEDGE),
    "grey roofs": ([(ROOFS, 128)], NOWHERE),
    "grey roofs and a grey collar": ([(ROOFS | WEDGE, 128)], WEDGE),
    "a blue collar": ([(WEDGE, [[20], [60], [200]])], WEDGE),
    "a black lake": ([(LAKE, 0)], NOWHERE),
    "a black lake and a black collar": ([(LAKE | WEDGE, 0)], WEDGE),
    "a mosaic's missing tile": ([(GAP, 0)], GAP),
}


@pytest.mark.parametrize("name", CASES)
def test_the_area_does_not_depend_on_the_tile_size(tmp_path, count, name):
    layers, is_collar = CASES[name]
    path = save(tmp_path / "scene.tif", painted(*layers))
    results = [count(path, tile_size=size) for size in (32, 64, 256)]
    for result in results:
        assert result.area_km2 == pytest.approx((~is_collar).sum() * 0.25e-6, rel=0.001)
        assert result.area_km2 == pytest.approx(results[0].area_km2, rel=1e-5)
        assert result.count == results[0].count


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
def test_near_black_noisy_water_is_ground(tmp_path, dtype):
    pixels = GROUND.astype(dtype)
    pixels[:, :512, :512] = np.random.default_rng(0).normal(0.8, 1.5, (512, 512)).clip(0).round()
    view = View.to_look_at(Scene(str(save(tmp_path / "water.tif", pixels))))
    [(_, valid)] = view.read_windows([view.extent])
    assert valid is None


@settings(max_examples=8)
@given(seed=st.integers(0, 999), side=st.integers(90, 500), is_reversed=st.booleans())
def test_a_winding_collar_is_the_same_through_any_windows(
    tmp_path_factory, seed, side, is_reversed
):
    is_black = blotches(np.random.default_rng(seed), LAKE.shape, 90) > 0.2
    path = save(tmp_path_factory.mktemp("winding") / "scene.tif", painted((is_black, 0)))
    view = View.to_look_at(Scene(str(path)))
    [(_, whole)] = view.read_windows([view.extent])
    blocks = view.extent.split(side, side)[:: -1 if is_reversed else 1]
    windows = [block.grown(48).clipped(view.extent) for block in blocks]
    for block, window, (_, valid) in zip(blocks, windows, view.read_windows(windows), strict=True):
        seen = True if valid is None else valid[block.within(window)]
        assert (seen == whole[block.within(view.extent)]).all()
    patches, _ = ndimage.label(is_black)
    at_the_edge = np.concatenate([patches[0], patches[-1], patches[:, 0], patches[:, -1]])
    enclosed = ~np.isin(patches, at_the_edge)
    assert (enclosed & ~whole).mean() < 0.001 < (~whole).mean()
