"""The shortcuts in reading give the pixels that plain reading does."""

import numpy as np
import pytest
import rasterio
from drawn import draw, moved, save, scatter
from range_server import serve_folder
from rasterio import Affine

from rscount.imagery.bands import RGB
from rscount.imagery.files import gdal_settings
from rscount.imagery.scene import Scene
from rscount.imagery.view import InputSpec, View

PIXELS = draw(1101, 903, scatter(1101, 903, spacing=90), radius=12)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    tiles = {"tiled": True, "blockxsize": 128, "blockysize": 128}
    save(folder / "plain.tif", PIXELS, **tiles)
    save(folder / "south-up.tif", PIXELS, transform=moved(Affine.scale(1, -1)), **tiles)
    save(folder / "masked.tif", PIXELS, **tiles)
    with (
        rasterio.Env(GDAL_TIFF_INTERNAL_MASK=True),
        rasterio.open(folder / "masked.tif", "r+") as f,
    ):
        f.write_mask(np.tri(903, 1101, 200, bool))
        f.build_overviews([2])
    with serve_folder(folder) as server:
        yield server


def read_in_windows(source, scale, *, is_levelled=False):
    with gdal_settings(threads=2):
        view = View(Scene(str(source)), InputSpec(RGB, is_levelled=is_levelled), scale=scale)
        own = view.extent.split(view.extent.width // 4, view.extent.height // 5)
        return list(view.read_windows(rect.grown(9).clipped(view.extent) for rect in own))


@pytest.mark.parametrize("scale", [1, 0.7, 0.2])
@pytest.mark.parametrize("name", ["plain.tif", "south-up.tif", "masked.tif"])
def test_a_url_that_is_read_ahead_gives_the_local_pixels(site, monkeypatch, name, scale):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    local, remote = (read_in_windows(f"{at}/{name}", scale) for at in (site.folder, site.root))
    for ours, theirs in zip(remote, local, strict=True):
        assert np.array_equal(ours.data, theirs.data)
        assert np.array_equal(ours.valid, theirs.valid)


def test_a_url_is_not_asked_about_every_sidecar_or_twice_for_a_tile(site, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    site.requests.value = site.sent.value = 0
    with gdal_settings():
        Scene(f"{site.root}/plain.tif").close()
    assert site.requests.value < 25
    read_in_windows(f"{site.root}/plain.tif", 1)
    assert site.sent.value < 1.25 * (site.folder / "plain.tif").stat().st_size


def test_jpeg_is_decoded_at_half_size_only_for_a_levelled_model(tmp_path):
    jpeg = save(tmp_path / "a.tif", PIXELS, tiled=True, compress="jpeg", photometric="ycbcr")
    with rasterio.open(jpeg) as raster:
        twin = save(tmp_path / "b.tif", raster.read(), tiled=True)
    for is_levelled in (False, True):
        ours, theirs = (read_in_windows(p, 0.22, is_levelled=is_levelled) for p in (jpeg, twin))
        pairs = zip(ours, theirs, strict=True)
        gap = np.hstack([np.abs(a.data - b.data.astype(float)).ravel() for a, b in pairs]).mean()
        assert (0 < gap < 3) if is_levelled else gap == 0
