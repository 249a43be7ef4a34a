"""Several scenes, areas of interest and URLs."""

from pathlib import Path

import geopandas
import numpy as np
import pytest
import rasterio
import rasterio.shutil
import shapely
from drawn import (
    UTM,
    assert_refused,
    assert_same_points,
    draw,
    map_points,
    on_map,
    run,
    run_json,
    save,
    save_picture,
    scatter,
    shifted,
    write,
)  # fmt: skip
from range_server import serve
from rasterio import Affine


def part(path, scene, left, right, **options):
    return save(path, scene.pixels[:, :, left:right], transform=shifted(left), **options)


@pytest.mark.parametrize("overlap", [0, 3, 60])
def test_ground_is_counted_once_across_scenes_and_crss(tmp_path, count, scene, overlap):
    edge = round(scene.points[7, 0])  # Through a column of discs.
    west = part(tmp_path / "west.tif", scene, 0, edge + overlap)
    # The same grid in a CRS with another false easting.
    other = "+proj=tmerc +lon_0=15 +k=0.9996 +x_0=0 +datum=WGS84"
    transform = Affine(0.5, 0, edge / 2, 0, -0.5, 6_650_000)
    east = save(tmp_path / "east.tif", scene.pixels[:, :, edge:], other, transform)
    result = count([west, east])
    assert_same_points(map_points(result.points), on_map(scene.points), within=1.5)
    assert result.area_km2 == pytest.approx(scene.km2, rel=0.002)
    assert [s.count for s in result.scenes] == [
        (result.points.scene == n).sum() for n in ("west.tif", "east.tif")
    ]


def test_a_collar_does_not_hide_the_next_scenes_ground(tmp_path, count, scene):
    pixels = scene.pixels[:, :, :300].copy()
    pixels[:, :, 200:] = 0
    result = count([save(tmp_path / "a.tif", pixels), part(tmp_path / "b.tif", scene, 180, 420)])
    assert_same_points(map_points(result.points), on_map(scene.points), within=1.5)
    assert result.area_km2 == pytest.approx(scene.km2, rel=0.002)


def test_two_dates_need_a_choice(tmp_path, model, scene):
    command = ["predict", scene.path, save(tmp_path / "later.tif", scene.pixels), "--model", model]
    assert_refused(run(*command), "--overlap")
    assert run_json(*command, "--overlap", "keep")["count"] == 2 * len(scene.points)
    assert [s["count"] for s in run_json(*command, "--overlap", "merge")["scenes"]] == [
        len(scene.points),
        0,
    ]


def test_a_folder_is_its_rasters_and_not_their_sidecars(tmp_path, model, scene):
    part(tmp_path / "in" / "a" / "Süd 東.TIF", scene, 0, 200)
    part(tmp_path / "in" / "b" / "Süd 東.TIF", scene, 200, 420)
    write(tmp_path / "in" / "a" / "._Süd 東.TIF", "litter")
    write(tmp_path / "in" / "a" / "Süd 東.TIF.aux.xml", "<PAMDataset/>")
    save(tmp_path / "in" / "notes.tif.ovr", scene.pixels)
    summary = run_json("predict", "in", "--model", model, "-o", "points.gpkg")
    assert summary["count"] == len(scene.points)
    assert set(geopandas.read_file("points.gpkg").scene) == {
        str(Path("in", f, "Süd 東.TIF")) for f in "ab"
    }
    assert "Süd" in run("predict", "in", "--model", model).stdout


def test_scenes_with_and_without_a_crs_do_not_share_a_layer(tmp_path, model, scene):
    save_picture(tmp_path / "plain.png", scene.pixels)
    assert_refused(run("predict", scene.path, "plain.png", "--model", model), "plain.png", "no CRS")


@pytest.mark.parametrize("form", ["layer", "box", "lon-lat box"])
def test_an_area_of_interest(count, scene, form):
    shape = shapely.box(*on_map((58, 254))[0], *on_map((310, 86))[0])
    if form == "layer":
        shape -= shapely.box(*on_map((142, 198))[0], *on_map((198, 142))[0])
        geopandas.GeoSeries([shape, None], crs=UTM).to_crs(3857).to_file(aoi := "aoi.gpkg")
    else:
        bounds = (
            geopandas.GeoSeries([shape], crs=UTM)
            .to_crs(UTM if form == "box" else 4326)
            .total_bounds
        )
        aoi = ",".join(map(str, bounds))
    result, points = count(scene.path, aoi=aoi, tile_size=32), on_map(scene.points)
    assert_same_points(map_points(result.points), points[shapely.contains_xy(shape, points)], 0.75)
    assert result.area_km2 == pytest.approx(shape.area / 1e6, rel=0.01)


@pytest.fixture(scope="module")
def cog(tmp_path_factory):
    folder, points = tmp_path_factory.mktemp("cog"), scatter(1400, 2400, seed=4, spacing=60)
    rasterio.shutil.copy(
        save(folder / "plain.tif", draw(1400, 2400, points, seed=4)),
        folder / "cog.tif",
        driver="COG",
        blocksize=256,
        overviews="none",
    )
    return (folder / "cog.tif").read_bytes(), points


@pytest.fixture
def server(cog, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with serve(cog[0]) as server:
        server.points, server.size = cog[1], len(cog[0])
        yield server


def test_a_url_is_counted_and_its_signature_stays_out_of_the_output(server, model):
    result = run(
        "predict",
        server.url + "?signature=SECRET",
        "--model",
        model,
        "-o",
        "points.geojson",
        "--json",
    )
    assert_same_points(
        map_points(geopandas.read_file("points.geojson")), on_map(server.points), 0.75
    )
    assert "SECRET" not in result.output + Path("points.geojson").read_text()


def test_an_area_of_interest_reads_only_what_it_covers(server, count):
    result = count(server.url, aoi=(*on_map((0, 220))[0], *on_map((220, 0))[0]))
    assert result.count == np.sum((server.points < 220).all(1))
    assert server.sent.value < server.size / 8


def test_a_dropped_connection_is_an_error_and_can_be_resumed(server, model):
    command = [
        "predict",
        server.url + "?signature=SECRET",
        "--model",
        model,
        "-o",
        "points.geojson",
        "--threads",
        1,
    ]
    server.drops_at.value = server.size * 3 // 4
    dropped = run(*command)
    assert_refused(dropped, "scene.tif", "--resume")
    assert "SECRET" not in dropped.stderr
    assert not Path("points.geojson").exists()

    server.drops_at.value, server.version.value = server.size, 2
    assert_refused(run(*command, "--resume"), "have changed")
    server.version.value = 1
    assert "Resuming" in run(*command, "--resume").stderr
    assert_same_points(
        map_points(geopandas.read_file("points.geojson")), on_map(server.points), 0.75
    )


def test_a_missing_url_is_named(server, model):
    assert_refused(run("predict", server.url + ".gone", "--model", model), "scene.tif.gone", "404")
