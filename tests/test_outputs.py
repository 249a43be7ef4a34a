"""Every format, and outputs that appear whole or not at all."""

import csv
import dataclasses
import os
import sqlite3
from contextlib import closing
from pathlib import Path

import geopandas
import pyogrio
import pytest
from drawn import (
    UTM,
    assert_refused,
    assert_same_points,
    draw,
    map_points,
    on_map,
    point_layer,
    run,
    save,
    write,
)

import rscount
from rscount.model.file import load_model, pack
from rscount.publishing.workspace import Workspace
from rscount.vector.point_writing import ENDINGS

FIELDS = ["class", "score", "scene", "col", "row", "size"]


def read(path):
    if not str(path).endswith(".csv"):
        return geopandas.read_file(path)
    points = geopandas.read_file(
        path,
        X_POSSIBLE_NAMES="longitude",
        Y_POSSIBLE_NAMES="latitude",
        KEEP_GEOM_COLUMNS="NO",
        AUTODETECT_TYPE="YES",
    )
    return points.set_crs(4326)


@pytest.mark.parametrize("ending", ENDINGS)
def test_each_format_holds_the_points_and_their_fields(count, scene, monkeypatch, ending):
    monkeypatch.setattr("rscount.vector.point_table._CHUNK", 50)
    result = count(scene.path, "points" + ending)
    points = read("points" + ending)
    assert points.crs == (UTM if ending in (".gpkg", ".shp", ".fgb") else "EPSG:4326")
    assert_same_points(map_points(points), map_points(result.points), within=0.002)
    assert_same_points(on_map(points[["col", "row"]]), map_points(points), within=0.01)
    assert list(points.columns) == [*FIELDS, "geometry"]
    assert sorted(points.score) == pytest.approx(sorted(result.points.score), abs=0.0011)
    assert (set(points["class"]), set(points.scene)) == ({"red"}, {"scene.tif"})
    assert {path.stem for path in Path().iterdir()} == {"points"}


@pytest.mark.parametrize("ending", ENDINGS)
def test_nothing_found_is_a_valid_empty_layer(tmp_path, count, ending):
    result = count(save(tmp_path / "bare.tif", draw(100, 100, [])), "points" + ending)
    assert result.count == len(result.points) == 0
    if ending == ".geojsonl":  # No features are no lines.
        assert Path("points.geojsonl").read_text() == ""
    else:
        assert len(geopandas.read_file("points" + ending)) == 0


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("name", ["=1+1", '<b>"%s",\\ é[red]'])
def test_names_stay_text(tmp_path, model, scene, ending, name):
    original = load_model(model)
    parts = {part: original.part(part) for part in ("int8", "float", "weights", "check")}
    Path("named.rscount").write_bytes(
        pack(dataclasses.replace(original.card, classes=("other", name)), parts)
    )
    save(tmp_path / "@cmd.tif", scene.pixels)
    assert (
        name
        in run("predict", "@cmd.tif", "--model", "named.rscount", "-o", "points" + ending).stdout
    )
    if ending == ".csv":
        row = next(csv.DictReader(Path("points.csv").read_text("utf-8-sig").splitlines()))
        assert (row["class"], row["scene"]) == ("'" * name.startswith("=") + name, "'@cmd.tif")
    else:
        assert set(read("points" + ending)["class"]) == {name}


def test_outputs_are_refused_before_any_work(tmp_path, model, scene, monkeypatch):
    monkeypatch.setattr("rscount.counting.engine.Engine.run", None)
    write(tmp_path / "old.geojson", "mine")
    write(tmp_path / "other.dbf", "mine")
    (tmp_path / "folder.gpkg").mkdir()
    point_layer([(0, 0)]).buffer(100).to_file("aoi.gpkg")
    command = ["predict", scene.path, "--model", model, "-o"]
    assert_refused(run(*command, "old.geojson"), "--overwrite")
    assert_refused(run(*command, "other.shp"), "other.dbf")
    assert_refused(run(*command, "nowhere/points.geojson"), "nowhere")
    assert_refused(run(*command, "points.kmz"), ".geojson")
    assert_refused(run(*command, "folder.gpkg", "--overwrite"), "folder.gpkg")
    assert_refused(run(*command, "aoi.gpkg", "--aoi", "aoi.gpkg", "--overwrite"), "is an input")
    assert Path("old.geojson").read_text() == "mine"


def test_train_never_replaces_an_input(discs):
    assert_refused(
        run("train", "--data", discs, "-o", discs / "0.geojson", "--overwrite"), "is an input"
    )


def test_overwrite_keeps_a_geopackages_other_layers(count, scene):
    for layer in ("roads", "site"):
        point_layer([(1, 1)], note=["mine"]).to_file("site.gpkg", layer=layer)
    count(scene.path, "site.gpkg", overwrite=True)
    assert sorted(pyogrio.list_layers("site.gpkg")[:, 0]) == ["layer_styles", "roads", "site"]
    assert list(geopandas.read_file("site.gpkg", layer="roads").note) == ["mine"]
    assert len(geopandas.read_file("site.gpkg", layer="site")) == len(scene.points)


def test_overwrite_keeps_a_geopackages_raster(tmp_path, count, scene):
    save(tmp_path / "site.gpkg", scene.pixels, driver="GPKG", raster_table="ortho")
    count(scene.path, "site.gpkg", overwrite=True)
    assert len(geopandas.read_file("site.gpkg")) == count("site.gpkg").count == len(scene.points)


def test_overwrite_never_replaces_a_raster_of_the_layers_name(tmp_path, model, count, scene):
    save(tmp_path / "site.gpkg", scene.pixels, driver="GPKG")
    run("predict", scene.path, "--model", model, "-o", "site.gpkg", "--overwrite")
    assert count("site.gpkg").count == len(scene.points)


@pytest.mark.parametrize(
    "name", ["gpkg.gpkg", "(old) 東.gpkg", "A.GPKG", "a.b.SHP", "a:b.fgb", "A.FGB"]
)
def test_any_output_name_serves(tmp_path, count, scene, name):
    write(tmp_path / name, "not a layer")
    count(scene.path, name, overwrite=True)
    assert len(geopandas.read_file(tmp_path / name)) == len(scene.points)


def test_overwriting_a_shapefile_removes_its_stale_index(tmp_path, count, scene):
    point_layer([(1, 1)]).to_file("points.shp", SPATIAL_INDEX="YES")
    count(scene.path, "points.shp", overwrite=True)
    assert sorted(path.suffix for path in tmp_path.iterdir()) == [
        ".cpg",
        ".dbf",
        ".prj",
        ".qml",
        ".shp",
        ".shx",
    ]


@pytest.mark.parametrize(
    ("name", "locked"), [("points.geojson", "points.geojson"), ("points.shp", "points.dbf")]
)
def test_a_locked_output_keeps_both_results(model, scene, monkeypatch, name, locked):
    point_layer([(1, 1)]).to_file(name)
    replace = os.replace

    def as_on_windows(source, target):
        if Path(locked) in (Path(source), Path(target)):
            raise PermissionError(13, "The file is in use")
        replace(source, target)

    monkeypatch.setattr(os, "replace", as_on_windows)
    kept = name.replace("points", "points-2")
    assert_refused(run("predict", scene.path, "--model", model, "-o", name, "--overwrite"), kept)
    assert (len(read(name)), len(read(kept))) == (1, len(scene.points))


def test_a_geopackage_that_is_open_is_not_replaced_under_its_log(model, scene):
    point_layer([(1, 1)]).to_file("points.gpkg")
    with closing(sqlite3.connect("points.gpkg")) as editor:
        editor.executescript("PRAGMA journal_mode = WAL; CREATE TABLE notes (note TEXT);")
        result = run("predict", scene.path, "--model", model, "-o", "points.gpkg", "--overwrite")
    assert_refused(result, "points-2.gpkg")
    assert len(geopandas.read_file("points.gpkg", layer="points")) == 1


def test_two_runs_cannot_share_an_output(count, scene):
    with (
        Workspace(Path("points.geojson")).open(),
        pytest.raises(rscount.RscountError, match="Another"),
    ):
        count(scene.path, "points.geojson")
