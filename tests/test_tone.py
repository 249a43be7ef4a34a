"""The count of some ground does not depend on what else is in the file, or in its folder."""

import pickle
from pathlib import Path

import numpy as np
import pytest
import rasterio
import rasterio.shutil
from drawn import (
    assert_refused,
    assert_same_points,
    draw,
    pixels_of,
    point_layer,
    run,
    save,
    scatter,
    shifted,
    write,
)
from weather import count_on, overcast, reflectance

import rscount
from rscount.datasets.loading import load_dataset
from rscount.imagery.pixels import Rect
from rscount.imagery.scene import Scene
from rscount.imagery.tone import levels_of_crops, sample_clear_ground, share_tone
from rscount.imagery.view import View

RGB = (1, 2, 3)
POINTS = scatter(900, 800, seed=5)
BYTES = draw(900, 800, POINTS, seed=5)
GROUND = reflectance(BYTES)


def levels(values, name="levels.tif", **options):
    """The dark and bright level of the clear ground of these values."""
    scene = Scene(str(save(Path(name), values, **options)))
    return np.percentile(sample_clear_ground([scene], RGB), (1, 99))


def assert_same_levels(found, expected, share=0.04):
    assert found == pytest.approx(expected, abs=share * (expected[1] - expected[0]))


@pytest.mark.parametrize(
    ("kind", "level", "size", "shadows"),
    [
        ("soft", 10_000, None, False),
        ("soft", 6_000, 200, True),
        ("textured", 7_000, 200, False),
        ("noisy", 8_000, None, False),
        ("snow", 9_000, 120, False),
    ],
)
@pytest.mark.parametrize(("dtype", "unit"), [("uint16", 1), ("float32", 1e-4)])
def test_cloud_and_snow_leave_the_clear_ground_as_it_is(
    tmp_path, count, kind, level, size, shadows, dtype, unit
):
    cloudy, clear = overcast(GROUND, kind, level, size, 0.25 if shadows else 0.4, shadows)
    cloudy = (cloudy * unit).astype(dtype)
    assert_same_levels(levels(cloudy) / unit, levels(GROUND), share=0.08)
    expected = clear[POINTS[:, 1].astype(int), POINTS[:, 0].astype(int)].sum()
    found = count_on(count(save(tmp_path / "cloudy.tif", cloudy)), clear)
    assert found == pytest.approx(expected, rel=0.02)


def test_the_clear_ground_of_bytes_is_found_too():
    hazy = BYTES // 3
    cloudy = hazy.copy()
    cloudy[:, :, 560:] = np.random.default_rng(0).integers(225, 235, (3, 800, 340))
    cloudy[:, :100] = 0
    assert_same_levels(levels(cloudy), levels(hazy))


def test_open_water_is_not_taken_for_the_ground_nor_the_land_for_cloud():
    coast = GROUND.copy()
    coast[:, :, :600] = np.random.default_rng(0).normal(250, 6, (3, 800, 600))
    assert_same_levels(levels(coast), levels(GROUND[:, :, 600:]))


def test_a_models_levels_are_those_of_its_clear_ground():
    crops = np.stack([BYTES[:, :256, :256], BYTES[:, 256:512, :256], BYTES[:, :256, 256:512]])
    water = np.random.default_rng(0).integers(4, 6, crops.shape, np.uint8)
    with_water = np.concatenate([crops, water, np.zeros_like(crops)])
    assert_same_levels(levels_of_crops(with_water)[0], levels_of_crops(crops)[0], share=0.01)


@pytest.mark.parametrize(
    ("dtype", "fill"),
    [
        ("float32", -999),
        ("float32", 1e20),
        ("float64", -1.5),
        ("int16", -1),
        ("uint16", 0),
        ("uint16", 1),
        ("uint16", 1500),
        ("uint16", 9999),
        ("uint32", 2**32 - 1),
    ],
)
@pytest.mark.parametrize("tile_size", [64, 256])
def test_an_undeclared_fill_of_any_value_is_no_ground(tmp_path, count, dtype, fill, tile_size):
    is_fill = np.zeros(GROUND.shape[1:], bool)
    is_fill[:, 590:] = is_fill[200:280, 100:300] = is_fill[:3] = True
    filled = GROUND.astype(dtype)
    filled[:, is_fill] = fill
    result = count(save(tmp_path / "filled.tif", filled), tile_size=tile_size)
    declared = count(save(tmp_path / "declared.tif", filled, nodata=fill), tile_size=tile_size)
    assert result.area_km2 == pytest.approx((~is_fill).sum() * 0.25e-6, rel=0.002)
    assert_same_points(pixels_of(result), pixels_of(declared), within=0.5)
    assert count_on(result, is_fill) == 0


def test_a_clipped_roof_is_ground_and_a_collar_of_its_value_is_not(tmp_path, count, scene):
    deep = scene.pixels.astype(np.uint16) * 16
    deep[:, 100:150, 100:160] = 4095
    padded = np.pad(deep, ((0, 0), (40, 0), (90, 0)), constant_values=4095)
    result = count(save(tmp_path / "roof.tif", padded))
    assert result.area_km2 == pytest.approx(scene.km2, rel=0.002)


def test_each_bands_scale_and_offset_are_used(tmp_path, count):
    gains, lifts = np.array([1, 4, 0.25]), np.array([0, 0, 5000])
    stored = GROUND * gains[:, None, None] + lifts[:, None, None]
    with rasterio.open(save(tmp_path / "tagged.tif", stored.astype(np.uint16)), "r+") as raster:
        raster.scales, raster.offsets = 1e-4 / gains, -1e-4 * lifts / gains
    save(tmp_path / "clean.tif", GROUND.astype(np.uint16))
    views = [View.to_look_at(Scene(name)) for name in ("tagged.tif", "clean.tif")]
    [tagged], [clean] = (view.read_windows([view.extent]) for view in views)
    assert np.abs(tagged.data.astype(int) - clean.data).max() <= 1
    assert_same_points(pixels_of(count("tagged.tif")), POINTS, within=2)


def test_bytes_with_one_scale_for_all_bands_are_kept(tmp_path, scene):
    with rasterio.open(save(tmp_path / "tagged.tif", scene.pixels), "r+") as raster:
        raster.scales = (1 / 255,) * 3
    assert View.to_look_at(Scene("tagged.tif")).stretch is None


@pytest.mark.parametrize(
    "layout",
    [{"driver": "COG", "blocksize": 128}, {"driver": "VRT"}, {"interleave": "band", "tiled": True}],
)
def test_the_sample_is_the_same_in_every_layout(tmp_path, layout):
    striped = save(tmp_path / "striped.tif", np.tile(GROUND.astype(np.uint16), (1, 2, 2)))
    rasterio.shutil.copy(striped, "other", **{"driver": "GTiff"} | layout)
    first, second = (sample_clear_ground([Scene(name)], RGB) for name in ("striped.tif", "other"))
    assert np.array_equal(first, second)


def vast_mosaic(side, left):
    """A VRT of this side whose only ground is a small 16-bit chip."""
    save(Path("chip.tif"), GROUND[:, :200, :200].astype(np.uint16))
    source = (
        '<SimpleSource><SourceFilename relativeToVRT="1">chip.tif</SourceFilename>'
        '<SourceBand>{0}</SourceBand><SrcRect xOff="0" yOff="0" xSize="200" ySize="200"/>'
        f'<DstRect xOff="{left}" yOff="{left}" xSize="200" ySize="200"/></SimpleSource>'
    )
    band = f'<VRTRasterBand dataType="UInt16" band="{{0}}">{source}</VRTRasterBand>'
    bands = "".join(band.format(number) for number in RGB)
    frame = "<SRS>EPSG:32633</SRS><GeoTransform>500000,0.5,0,6650000,0,-0.5</GeoTransform>"
    text = f'<VRTDataset rasterXSize="{side}" rasterYSize="{side}">{frame}{bands}</VRTDataset>'
    return write(Path("vast.vrt"), text)


def test_a_little_ground_in_a_wide_collar_is_found():
    ground = sample_clear_ground([Scene(str(vast_mosaic(5000, 0)))], RGB)
    assert_same_levels(np.percentile(ground, (1, 99)), levels(GROUND[:, :200, :200]))


def test_ground_that_no_sample_finds_is_refused_and_not_miscounted(model):
    aoi = "500000,6649900,500100,6650000"
    result = run("predict", vast_mosaic(100_000, 0), "--model", model, "--aoi", aoi)
    assert_refused(result, "vast.vrt", "Clip it")


@pytest.fixture
def chips(tmp_path):
    """Labelled 16-bit chips. The first is of plain ground, which a stretch of its own distorts."""
    for number in range(6):
        points = scatter(192, 192, number)[: 30 if number else 1]
        pixels = draw(192, 192, points, number)
        if number == 0:
            pixels = np.random.default_rng(0).integers(112, 128, (3, 24, 24), np.uint8)
            pixels = pixels.repeat(8, 1).repeat(8, 2)
        transform = shifted(1000 * number)
        save(tmp_path / f"chips/{number}.tif", pixels.astype(np.uint16) * 12, transform=transform)
        point_layer(points, transform, **{"class": ["red"] * len(points)}).to_file(
            tmp_path / f"chips/{number}.geojson"
        )
    return tmp_path / "chips"


def test_the_chips_of_a_folder_share_one_tone(count, model, chips):
    assert count(chips / "0.tif").count > 0
    counts = [scene.count for scene in count(chips).scenes]
    assert counts == [0, 30, 30, 30, 30, 30]
    scores = rscount.evaluate(chips, model=model, split="all")
    assert sorted(image.predicted for image in scores.per_image) == counts


def test_training_sees_every_chip_in_one_tone(chips):
    images = load_dataset(chips).images
    assert len({View.to_look_at(image.scene).stretch for image in images}) == 1


def test_a_shared_tone_ignores_order_and_other_folders(chips):
    other = save(chips.parent / "other" / "0.tif", GROUND[:, :192, :192].astype(np.uint16) * 8)
    stretches = []
    for paths in (sorted(chips.glob("*.tif")), [*sorted(chips.glob("*.tif"))[::-1], other]):
        scenes = [Scene(str(path)) for path in paths]
        share_tone(scenes)
        stretches.append(View.to_look_at(scenes[0]).stretch)
    assert stretches[0] == stretches[1] != View.to_look_at(scenes[-1]).stretch


def test_a_worker_is_sent_the_tone_and_needs_no_other_chip(chips):
    scenes = [Scene(str(path)) for path in sorted(chips.glob("*.tif"))]
    share_tone(scenes)
    view = View.to_look_at(scenes[0])
    sent = pickle.dumps(view)
    (chips / "1.tif").unlink()
    [here], [there] = (v.read_windows([Rect(0, 0, 64, 64)]) for v in (view, pickle.loads(sent)))
    assert np.array_equal(here.data, there.data)
