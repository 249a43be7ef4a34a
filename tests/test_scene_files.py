"""What a file says of itself is used, what is not imagery is left out, and no secret is shown."""

import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import geopandas
import numpy as np
import pytest
import rasterio
from drawn import (
    UTM,
    assert_refused,
    assert_same_points,
    draw,
    map_points,
    on_map,
    pixels_of,
    point_layer,
    run,
    run_json,
    save,
    save_picture,
    scatter,
    shifted,
    write,
)
from mosaics import save_vrt
from range_server import fail, serve, serve_folder

import rscount
from rscount.errors import redact
from rscount.imagery.scene import Scene

WORLD_FILE = "0.5\n0\n0\n-0.5\n500000.25\n6649999.75\n"


def described(path, pixels, descriptions):
    with rasterio.open(save(path, pixels), "r+") as raster:
        raster.descriptions = descriptions
    return path


@pytest.mark.parametrize(
    ("descriptions", "bands"),
    [
        (("Band 1 Blue", "Band 2 Green", "Band 3 Red", "Band 4 NIR"), [3, 2, 1]),
        (("B", "G", "R"), [3, 2, 1]),
        (("near-infrared", "B4 (red)", "B3_green", "blue475"), [2, 3, 4]),
        (("coastal_blue", "blue", "green_i", "green", "RedEdge", "red"), [6, 4, 2]),
        (("480.0 Nanometers", "Band 2 (0.56 Micrometers)", "630-690 nm", "840 nm"), [3, 2, 1]),
        (("Band 1", "Band 2", "Band 3"), [1, 2, 3]),
        (("red_river 1", "red_river 2", "red_river 3"), [1, 2, 3]),
        ((None, None, None, "NIR"), [1, 2, 3]),
    ],
)
def test_bands_are_picked_by_their_descriptions(tmp_path, model, scene, descriptions, bands):
    pixels = np.repeat(scene.pixels[1:2], len(descriptions), 0)
    pixels[np.subtract(bands, 1)] = scene.pixels
    path = described(tmp_path / "s.tif", pixels, descriptions)
    [result] = run_json("predict", path, "--model", model)["scenes"]
    assert (result["bands"], result["count"]) == (bands, len(scene.points))


@pytest.mark.parametrize(
    ("descriptions", "trained"),
    [
        (("Green", "Red", "RedEdge", "NIR"), ("green", "red", "band3", "nir")),
        (("NIR", "Red", "Green"), ("nir", "red", "green")),
    ],
)
def test_no_band_stands_in_for_blue_unasked(tmp_path, model, scene, descriptions, trained):
    pixels = np.resize(scene.pixels, (len(descriptions), 330, 420))
    path = described(tmp_path / "s.tif", pixels, descriptions)
    assert_refused(run("predict", path, "--model", model), "no blue", "--bands")
    chosen = run_json("predict", path, "--model", model, "--bands", "1,2,3")
    assert chosen["count"] == len(scene.points)
    with Scene(str(path)) as opened:
        assert opened.bands.names() == trained
        assert opened.bands.select(trained) == tuple(range(1, len(trained) + 1))


def test_a_red_edge_band_is_not_near_infrared(tmp_path, scene):
    pixels = np.resize(scene.pixels, (4, 330, 420))
    path = described(tmp_path / "s.tif", pixels, ("red", "green", "blue", "red edge"))
    assert_refused(run("predict", path, "--model", "trees-nir"), "no nir")


def test_an_untagged_band_of_zeros_is_neither_mask_nor_data(tmp_path, count, scene):
    pixels = np.concatenate([scene.pixels, np.zeros_like(scene.pixels[:1])])
    path = save(tmp_path / "s.tif", pixels, photometric="RGB", alpha="UNSPECIFIED")
    assert_same_points(pixels_of(count(path)), scene.points)
    assert_refused(run("predict", path, "--model", "trees-nir"), "only zeros in band 4")


def test_no_ground_at_all_is_an_error(tmp_path, model, scene):
    pixels = np.concatenate([scene.pixels, np.zeros_like(scene.pixels[:1])])
    save(tmp_path / "clear.tif", pixels, transform=shifted(900), photometric="RGB", alpha="YES")
    assert_refused(run("predict", "clear.tif", "--model", model, "-o", "p.csv"), "no ground")
    assert os.listdir() == ["clear.tif"]
    beside = run_json("predict", "clear.tif", scene.path, "--model", model)
    assert beside["count"] == len(scene.points)


def save_with_world_file(folder, scene, stem="s"):
    write(folder / f"{stem}.pgw", WORLD_FILE)
    write(folder / f"{stem}.prj", rasterio.CRS.from_string(UTM).to_wkt(version="WKT1_ESRI"))
    return save_picture(folder / f"{stem}.png", scene.pixels)


def test_a_prj_beside_a_world_file_gives_the_crs(tmp_path, count, model, scene):
    result = count(save_with_world_file(tmp_path, scene))
    assert_same_points(map_points(result.points), on_map(scene.points), 0.75)
    assert result.area_km2 == pytest.approx(scene.km2, rel=0.002)
    assert result.points.crs.to_epsg() == 32633
    command = ["predict", "s.png", "--model", model]
    assert_refused(run(*command, "-o", "s.shp", "--overwrite"), "s.prj")
    write(tmp_path / "s.prj", "PROJCS[")
    assert_refused(run(*command), "s.prj")


def test_a_remote_scene_is_placed_by_its_sidecars_or_refused(tmp_path, count, model, scene):
    save_with_world_file(tmp_path, scene)
    save_picture(tmp_path / "plain.png", scene.pixels)
    with serve_folder(tmp_path) as server:
        result = count(f"{server.root}/s.png")
        assert result.points.crs.to_epsg() == 32633
        assert_same_points(map_points(result.points), on_map(scene.points), 0.75)
        assert count(f"{server.root}/plain.png?sig=secret", gsd=0.5).count == len(scene.points)
        with pytest.raises(rscount.RscountError, match=r"placed by .*s\.pgw") as refusal:
            count(f"{server.root}/s.png?sig=secret")
        assert "secret" not in str(refusal.value)
        fail(server, 503, ending=".prj")
        with pytest.raises(rscount.RscountError, match=r"s\.prj"):
            count(f"{server.root}/s.png")


def test_a_shapefiles_prj_that_does_not_fit_is_not_the_scenes(tmp_path, count, scene):
    path = save_with_world_file(tmp_path, scene)
    point_layer(scene.points).to_crs(4326).to_file("s.shp")
    assert count(path).scenes[0].coordinates == "map, no CRS"


def test_a_scene_lists_all_that_it_depends_on(tmp_path, scene):
    save_with_world_file(tmp_path / "in", scene)
    save(tmp_path / "in" / "raw.bil", scene.pixels, driver="EHdr")
    save_vrt("in/inner.vrt", ["s.png", "raw.bil"], 420, 330)
    with Scene(str(save_vrt("outer.vrt", ["in/inner.vrt"], 840, 330))) as opened:
        assert set(map(Path, opened.files)) == {*tmp_path.glob("*.vrt"), *tmp_path.glob("in/*")}


def reasons(summary):
    return {Path(entry["file"]).name: entry["reason"] for entry in summary["left_out"]}


def test_a_survey_folder_is_its_orthophoto(tmp_path, model, scene):
    heights = 200 + scene.pixels[:1] / np.float32(50)
    save(tmp_path / "job" / "ortho" / "photo.tif", scene.pixels)
    run_json("predict", "job", "--model", model, "--density", "job/cells.tif")
    save(tmp_path / "job" / "a" / "surface.tif", heights)
    save(tmp_path / "job" / "centimetres.tif", (heights * 100).astype(np.uint16))
    save(tmp_path / "job" / "hillshade.tif", scene.pixels[:1])
    save(tmp_path / "job" / "classes.tif", scene.pixels[:1] // 128)
    save_picture(tmp_path / "job" / "photo_preview.jpg", scene.pixels[:, ::4, ::4])
    summary = run_json("predict", "job", "--model", model)
    assert summary["count"] == len(scene.points)
    assert reasons(summary) == {
        "cells.tif": "a density raster",
        "classes.tif": "a mask",
        "photo_preview.jpg": "a thumbnail",
        **dict.fromkeys(
            ("surface.tif", "centimetres.tif", "hillshade.tif"), "a height model or an index"
        ),
    }
    assert "cells.tif (a density raster)" in run("predict", "job", "--model", model).stdout
    named = ["job/a/surface.tif", "job/ortho/photo.tif", "--overlap", "merge"]
    assert run_json("predict", *named, "--model", model)["count"] == len(scene.points)
    assert_refused(run("predict", "job/cells.tif", "--model", model), "density raster")


def test_a_folder_of_photos_is_counted_once(tmp_path, model, scene):
    save_picture(tmp_path / "p" / "1.png", scene.pixels)
    save_picture(tmp_path / "p" / "small" / "1.jpg", scene.pixels[:, ::2, ::2])
    save_picture(tmp_path / "p" / "masks" / "2.png", scene.pixels // 128 * 255)
    summary = run_json("predict", "p", "./p/1.png", "--model", model, "--scale", 1)
    assert summary["count"] == len(scene.points)
    assert reasons(summary) == {
        "1.jpg": f"a copy of {Path('p/1.png')}",
        "2.png": "a mask",
        "1.png": f"the same file as {Path('p/1.png')}",
    }


def test_imagery_that_only_seems_otherwise_is_kept(tmp_path, model, scene):
    folder = tmp_path / "masks and thumbs"
    save(folder / "a" / "1.tif", scene.pixels)
    save(folder / "b" / "1.tif", draw(210, 165, scatter(210, 165), 3), transform=shifted(500))
    save(folder / "grey.tif", scene.pixels[:1], transform=shifted(1000))
    save(folder / "pan.tif", scene.pixels[:1] * np.uint16(8), transform=shifted(1500))
    save(folder / "Lough Mask.tif", scene.pixels, transform=shifted(2000))
    summary = run_json("predict", folder, "--model", model)
    assert (len(summary["scenes"]), summary["left_out"]) == (5, [])


@pytest.mark.parametrize(("folder", "stem"), [(b"in", b"caf\xe9"), (b"\xe9t\xe9", b"s")])
def test_a_latin_1_name(tmp_path, model, scene, folder, stem):
    if sys.platform != "linux":
        pytest.skip("other systems have no such names")
    save_with_world_file(tmp_path / os.fsdecode(folder), scene, os.fsdecode(stem))
    summary = run_json("predict", os.fsdecode(folder), "--model", model, "-o", "p.gpkg")
    assert summary["count"] == len(scene.points)
    assert summary["area_km2"] == pytest.approx(scene.km2, rel=0.002)
    assert set(geopandas.read_file("p.gpkg").scene) == {stem.decode("latin-1") + ".png"}


def test_a_subdataset_and_an_archives_member(tmp_path, model, scene):
    save(tmp_path / "s.gpkg", scene.pixels[::-1], driver="GPKG", raster_table="old")
    options = {"raster_table": "new", "append_subdataset": "YES", "tile_format": "PNG"}
    save(tmp_path / "s.gpkg", scene.pixels, driver="GPKG", **options)
    with zipfile.ZipFile("s.zip", "w") as archive:
        archive.write(scene.path, "s.tif")
    assert_refused(run("predict", "s.gpkg", "--model", model), "Name one", "s.gpkg:old")
    for name in ("GPKG:s.gpkg:new", f"GTIFF_DIR:1:{scene.path}", "/vsizip/s.zip/s.tif"):
        summary = run_json("predict", name, "--model", model, "-o", "p.csv", "--overwrite")
        assert summary["count"] == len(scene.points)
    onto_it = run("predict", "GPKG:s.gpkg:new", "--model", model, "-o", "s.gpkg", "--overwrite")
    assert_refused(onto_it, "input")


def test_two_scenes_of_one_name_show_no_absolute_path(tmp_path, count, scene):
    paths = [save(tmp_path / year / "rgb" / "s.tif", scene.pixels) for year in ("2020", "2022")]
    names = set(count(paths, overlap="keep").points.scene)
    assert names == {str(Path(year, "rgb", "s.tif")) for year in ("2020", "2022")}


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("Read https://me:p@ss@h/a.tif?sig=x&b=y: no.", "Read https://h/a.tif: no."),
        ("http://me:p/w@h/a.tif#x", "http://h/a.tif"),
        ("/vsicurl/me:x@h/a.tif", "/vsicurl/h/a.tif"),
        ("/vsizip//vsicurl/http://h/a.zip?token", "/vsizip//vsicurl/http://h/a.zip"),
        ("/vsicurl?cookie=x&url=http%3A%2F%2Fh%2Fa.tif%3Fs%3Dx&b=x", "/vsicurl/http://h/a.tif"),
        ("a.tif?sig=x, band 1: failed", "a.tif, band 1: failed"),
        ("PG:host=h password='x y' table=t", "PG:host=h password=… table=t"),
        ("Is http://h:80/a@2x.png there? Yes.", "Is http://h:80/a@2x.png there? Yes."),
    ],
)
def test_secrets_are_taken_out(text, shown):
    assert redact(text) == shown


@pytest.mark.parametrize("prefix", ["", "/vsicurl/", "/vsicurl?url="])
def test_no_form_of_url_shows_its_secrets(model, scene, monkeypatch, prefix):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with serve(scene.path.read_bytes()) as server:
        url = prefix + server.url.replace("//", "//me:SECRET@") + "?sig=SECRET"
        counted = run("predict", url, "--model", model, "-o", "p.csv", "--json")
        assert json.loads(counted.stdout)["count"] == len(scene.points)
        results = [counted, run("info", url), run("predict", scene.path, "--model", url)]
        results.append(run("predict", url.replace("scene.tif", "gone.tif"), "--model", model))
    assert "SECRET" not in "".join(r.output for r in results) + Path("p.csv").read_text()


def test_python_keeps_its_environment_and_works_with_foreign_proj_data(tmp_path, model, scene):
    write(tmp_path / "other" / "proj.db", "not a database")
    foreign = dict.fromkeys(("PROJ_LIB", "PROJ_DATA", "GDAL_DATA"), str(tmp_path / "other"))
    code = """
import os, sys, rscount.imagery
result = rscount.predict(sys.argv[1], "p.gpkg", model=sys.argv[2])
print(result.count, result.points.crs.to_epsg(), os.environ["PROJ_LIB"], os.environ["GDAL_DATA"])
"""
    command = [sys.executable, "-c", code, scene.path, model]
    done = subprocess.run(command, env=os.environ | foreign, capture_output=True, text=True)
    other = foreign["PROJ_LIB"]
    assert done.stdout == f"{len(scene.points)} 32633 {other} {other}\n", done.stderr
