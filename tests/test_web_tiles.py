"""Tiles that are placed by their numbers, at one zoom."""

import io
import sqlite3
from contextlib import closing
from pathlib import Path

import geopandas
import numpy as np
import pytest
import shapely
from drawn import assert_refused, assert_same_points, draw, run, run_json, save, scatter
from PIL import Image
from rasterio import Affine

import rscount

ZOOM, X, Y = 18, 170_000, 106_000
"""At 32.5° N, where a pixel of this zoom is 0.50 m, as the model's is."""
WORLD = 40_075_016.685578
PIXEL = WORLD / 2**ZOOM / 256
GRID = Affine(PIXEL, 0, X * 256 * PIXEL - WORLD / 2, 0, -PIXEL, WORLD / 2 - Y * 256 * PIXEL)
POINTS = scatter(512, 512, seed=5, spacing=40)
ON_MAP = POINTS * (PIXEL, -PIXEL) + (GRID.c, GRID.f)
NAMES = {
    "tree": "{z}/{x}/{y}.png",
    "TMS tree": "{z}/{x}/{south}.png",
    "OpenAerialMap": "OAM-{x}-{y}-{z}.png",
    "zoom first": "tile_{z}_{x}_{y}.png",
    "zoom last": "{x}_{y}_{z}.png",
}


def pyramid(zooms=(17, 18, 19), shift=0):
    """Each tile's numbers and picture."""
    picture = Image.fromarray(draw(512, 512, POINTS, seed=5).transpose(1, 2, 0))
    for z in zooms:
        across = 2 ** (z - 17)
        level = picture.resize((256 * across, 256 * across), Image.Resampling.BICUBIC)
        for col, row in np.ndindex(across, across):
            x, y = (X // 2 + shift) * across + col, Y // 2 * across + row
            tile = level.crop((256 * col, 256 * row, 256 * col + 256, 256 * row + 256))
            yield {"z": z, "x": x, "y": y, "south": 2**z - 1 - y}, tile


def save_tiles(folder, name, tiles):
    for numbers, tile in tiles:
        path = Path(folder, name.format(**numbers))
        path.parent.mkdir(parents=True, exist_ok=True)
        tile.save(path, compress_level=1)
    return Path(folder)


def save_mbtiles(path, tiles, form="png"):
    with closing(sqlite3.connect(path)) as file, file:
        file.execute("CREATE TABLE metadata (name TEXT, value TEXT)")
        file.execute("INSERT INTO metadata VALUES ('format', ?)", [form])
        file.execute(
            "CREATE TABLE tiles (zoom_level INT, tile_column INT, tile_row INT, tile_data BLOB)"
        )
        for numbers, tile in tiles:
            tile.save(saved := io.BytesIO(), form.replace("jpg", "jpeg"), compress_level=1)
            row = numbers["z"], numbers["x"], numbers["south"], saved.getvalue()
            file.execute("INSERT INTO tiles VALUES (?, ?, ?, ?)", row)
    return Path(path)


def assert_found(result, within=1):
    assert result.points.crs.to_epsg() == 3857
    assert_same_points(result.points.get_coordinates().to_numpy(), ON_MAP, within)
    assert result.area_km2 == pytest.approx((512 * 0.503) ** 2 / 1e6, rel=0.01)


@pytest.mark.parametrize("naming", NAMES)
def test_a_pyramid_is_counted_once_at_the_coarsest_zoom_that_will_do(count, naming):
    result = count(save_tiles("tiles", NAMES[naming], pyramid()))
    assert_found(result)
    assert {s.web_tile for s in result.scenes} == {
        f"18/{x}/{y}" for x in (X, X + 1) for y in (Y, Y + 1)
    }
    assert [entry.file for entry in result.left_out] == ["zoom 17 of tiles", "zoom 19 of tiles"]


def test_georeferenced_tiles_keep_their_place_and_lose_their_other_zooms(count):
    for numbers, tile in pyramid():
        size = WORLD / 2 ** numbers["z"]
        left, top = numbers["x"] * size - WORLD / 2, WORLD / 2 - numbers["y"] * size
        path = Path("tiles", "OAM-{x}-{y}-{z}.tif".format(**numbers))
        transform = Affine(size / 256, 0, left, 0, -size / 256, top)
        save(path, np.asarray(tile).transpose(2, 0, 1), "EPSG:3857", transform)
    result = count("tiles")
    assert_found(result)
    assert [s.web_tile for s in result.scenes] == [None] * 4


def test_a_site_at_another_zoom_is_not_lost(count):
    save_tiles("tiles", NAMES["OpenAerialMap"], [*pyramid([18]), *pyramid([19], shift=5)])
    assert count("tiles").count == 2 * len(POINTS)


def test_tiles_with_a_palette_or_an_alpha_band_join_the_others(count):
    modes = iter(["RGB", "RGBA", "P", "RGB"])
    tiles = [(n, t.convert(next(modes), palette=Image.Palette.ADAPTIVE)) for n, t in pyramid([18])]
    assert_found(count(save_tiles("tiles", NAMES["tree"], tiles)))


@pytest.mark.parametrize(
    "names",
    [
        ("img_15_0_0", "img_15_0_1", "img_15_1_0"),
        ("img_15_4096_4096", "img_15_4096_4352"),
        ("2020/05/17", "2020/05/18"),
        ("20/11/17", "20/11/18"),
    ],
)
def test_other_numbers_are_not_taken_for_tiles(count, names):
    for name, (_, tile) in zip(names, pyramid([18]), strict=False):
        save_tiles("chips", f"{name}.png", [({}, tile)])
    assert {s.coordinates for s in count("chips", gsd=0.5).scenes} == {"pixels"}


@pytest.mark.parametrize(("zooms", "scale"), [((17, 18, 19), 1), ((17, 19), 0.5)])
def test_mbtiles_are_read_at_a_zoom_that_they_have(count, zooms, scale):
    result = count(save_mbtiles("tiles.mbtiles", pyramid(zooms)))
    assert_found(result)
    assert result.scenes[0].scale == pytest.approx((scale, scale), rel=0.02)


@pytest.mark.parametrize(("partial", "whole"), [(18, 19), (19, 17), (18, 17)])
@pytest.mark.parametrize("kept", [1, 3])
def test_ground_that_a_zoom_of_mbtiles_lacks_is_counted_from_another(count, partial, whole, kept):
    tiles = [*list(pyramid([partial]))[:kept], *pyramid([whole])]
    assert_found(count(save_mbtiles("tiles.mbtiles", tiles)), within=2)


@pytest.mark.parametrize("kept", [0.5, 0.0001])
@pytest.mark.parametrize("form", ["png", "jpg", "webp"])
def test_a_damaged_tile_of_mbtiles_is_an_error(model, kept, form):
    path = save_mbtiles("tiles.mbtiles", pyramid([18]), form)
    with closing(sqlite3.connect(path)) as file, file:
        file.execute(
            "UPDATE tiles SET tile_data = substr(tile_data, 1, length(tile_data) * ?) "
            "WHERE rowid = 3",
            [kept],
        )
    assert_refused(run("predict", "tiles.mbtiles", "--model", model), "tiles.mbtiles")


@pytest.mark.parametrize("kind", ["tree", "mbtiles"])
def test_later_commands_survey_the_zoom_that_was_counted(count, kind):
    if kind == "tree":
        tiles = save_tiles("tiles", NAMES["tree"], pyramid())
    else:
        tiles = save_mbtiles("tiles.mbtiles", pyramid())
    result = count(tiles, "points.gpkg")
    zone = shapely.box(*ON_MAP.min(0) - 100, *ON_MAP.max(0) + 100)
    geopandas.GeoSeries([zone], crs=3857).to_file("zones.gpkg")
    summary = rscount.summarize("points.gpkg", "zones.gpkg", scenes=tiles)
    assert summary.count == len(POINTS)
    assert summary.zones.rows()[0]["area_km2"] == pytest.approx(result.area_km2, rel=0.002)


def test_each_site_of_a_data_set_has_its_own_layer(model):
    for site, shift in (("a", 0), ("b", 7)):
        folder = save_tiles(Path("set", site), NAMES["OpenAerialMap"], pyramid(shift=shift))
        points = shapely.points(ON_MAP + np.array([shift * 512 * PIXEL, 0]))
        layer = geopandas.GeoDataFrame({"class": "red"}, range(len(points)), geometry=points)
        layer.set_crs(3857).to_crs(4326).to_file(folder / "labels.geojson")
    scores = run_json("evaluate", "--data", "set", "--model", model, "--split", "all")
    assert scores["true"] == 2 * len(POINTS)
    assert scores["f1"] > 0.95
    assert any("web tiles" in note for note in scores["notes"])


@pytest.mark.parametrize("kept", [1, 2, 3])
@pytest.mark.parametrize("other", [17, 19])
def test_ground_that_the_chosen_zoom_lacks_is_counted_once(count, kept, other):
    save_tiles("tiles", NAMES["OpenAerialMap"], [*list(pyramid([18]))[:kept], *pyramid([other])])
    result = count("tiles", "points.gpkg")
    assert_found(result, within=2)  # A disc on the seam of two zooms is seen in part.
    assert sum(s.web_tile.startswith("18/") for s in result.scenes) == kept
    zone = shapely.box(*ON_MAP.min(0) - 100, *ON_MAP.max(0) + 100)
    geopandas.GeoSeries([zone], crs=3857).to_file("zones.gpkg")
    assert_found(count("tiles", aoi="zones.gpkg"), within=2)
    summary = rscount.summarize("points.gpkg", "zones.gpkg", scenes="tiles")
    assert summary.zones.rows()[0]["area_km2"] == pytest.approx(result.area_km2, rel=0.002)


def test_the_blank_rest_of_a_coarser_tile_is_not_used(count):
    [(numbers, coarse)] = pyramid([17])
    coarse.paste(0, (128, 0, 256, 256))
    save_tiles("tiles", NAMES["tree"], [*list(pyramid([18]))[:2], (numbers, coarse)])
    assert [entry.file for entry in count("tiles").left_out] == ["zoom 17 of tiles"]
