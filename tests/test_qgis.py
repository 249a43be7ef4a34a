"""Styles and the Processing provider, in real QGIS."""

import json
import os
import re
import sqlite3
import subprocess
import zipfile
from contextlib import closing
from pathlib import Path

import geopandas
import numpy as np
import pytest
import shapely
from drawn import UTM, draw, needs, on_map, run, save, scatter, write
from test_model_file import with_card

import rscount
from rscount.support.palette import COLOURS
from rscount.vector.point_writing import ENDINGS

PYTHON = os.environ.get("QGIS_PYTHON", "/usr/bin/python3")
NAMES = ["""<b>it's "x" \\""", "=1+1 é"]


def in_qgis(task, *arguments):
    found = Path(PYTHON).exists() and not subprocess.run([PYTHON, "-c", "import qgis"]).returncode
    needs(found, "QGIS")
    home = {"HOME": os.getcwd(), "QT_QPA_PLATFORM": "offscreen", "XDG_RUNTIME_DIR": os.getcwd()}
    script = Path(__file__).with_name("inside_qgis.py")
    command = [PYTHON, script, task, json.dumps(arguments, default=str)]
    done = subprocess.run(
        command, env=os.environ | home, capture_output=True, text=True, timeout=300
    )
    assert done.stdout, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def install_plugin():
    assert run("qgis-plugin", "-o", "rscount.zip").exit_code == 0
    zipfile.ZipFile("rscount.zip").extractall("plugins")


def write_halves(path):
    boxes = shapely.transform(shapely.box([0, 100], 0, [100, 420], 330), on_map)
    geopandas.GeoSeries(boxes, crs=UTM).to_file(path)


def test_qgis_opens_every_format_with_its_crs_features_and_style(tmp_path, model):
    points = scatter(300, 300, seed=8)
    colours = np.resize(["red", "blue", "blue"], len(points))
    scene = save(tmp_path / "scene.tif", draw(300, 300, points, 8, colours))
    renamed = with_card(model, classes=NAMES)
    write_halves("halves.gpkg")
    files = [f"points{number}{ending}" for number, ending in enumerate(ENDINGS)]
    for file in files:
        zones = {"zones": "halves.gpkg", "zones_out": file.replace("points", "zones")}
        rscount.predict(scene, file, model=renamed, **zones)
    rscount.review(scene, files[0], plots=2)
    zones = [file.replace("points", "zones") for file in files if not file.endswith(".csv")]
    review = [f"review.gpkg|layername={name}" for name in ("plots", "points")]
    *layers, plots, marks = in_qgis("layers", *files, *zones, *review)

    for file, layer in zip(files + zones, layers, strict=True):
        is_lon_lat = file.endswith((".geojson", ".geojsonl", ".csv"))
        assert layer["crs"] == ("EPSG:4326" if is_lon_lat else UTM), file
        if file in zones:
            assert layer["renderer"] == "graduatedSymbol", file
            assert len(set(layer["colours"]) - {None}) == 2, file
        else:
            counts = [layer["colours"].count(colour) for colour in COLOURS[:2]]
            assert counts == [(colours == name).sum() for name in ("blue", "red")], file
    assert plots["colours"] == ["#ff4fd8"] * 2
    assert plots["widgets"]["checked"] == "CheckBox"
    assert set(marks["colours"]) == set(COLOURS[:2])
    assert marks["defaults"]["class"] == NAMES[0]


def test_the_provider_counts_reviews_estimates_trains_and_cancels(tmp_path, model, scene):
    install_plugin()
    write_halves("halves.gpkg")
    points, review = tmp_path / "-my points.gpkg", tmp_path / "review.gpkg"
    raster = {"SCENE": scene.path}
    zones = {"ZONES": "halves.gpkg"}
    opened = {"DENSITY": "TEMPORARY_OUTPUT", "open": ["OUTPUT", "DENSITY"]}
    labels = raster | {"LABELS": f"{review}|layername=points", "FROM": model}
    results = in_qgis(
        "algorithms",
        tmp_path / "plugins",
        ("count", raster | zones | {"MODEL": model, "OUTPUT": points, **opened}),
        ("review", raster | zones | {"POINTS": points, "OUTPUT": review}),
        ("estimate", {"REVIEW": review}),
        ("tick", (review, False)),
        ("estimate", {"REVIEW": review}),
        ("close", None),
        ("tick", (review, True)),
        ("estimate", {"REVIEW": review}),
        ("estimate", zones | {"REVIEW": review, "UNCHANGED": True, "REPORT": tmp_path / "r.html"}),
        ("train", labels | {"TIME": "1s", "OUTPUT": tmp_path / "new.rscount"}),
        (
            "train",
            labels | {"TIME": "40s", "OUTPUT": tmp_path / "no.rscount", "cancel_on": "Expected"},
        ),
        ("setting", str(tmp_path / "nowhere")),
        ("estimate", {"REVIEW": review}),
    )
    counted, reviewed, early, _, unsaved, ticked, unchanged, estimated, *others = results
    trained, cancelled, missing = others
    assert counted.get("COUNT") == len(scene.points), counted
    assert {layer["renderer"] for layer in counted["loaded"]} == {
        "categorizedSymbol",
        "graduatedSymbol",
        "singlebandpseudocolor",
    }
    assert [layer["renderer"] for layer in reviewed["loaded"]] == ["categorizedSymbol"] * 2
    assert "plot 1 is not" in early["error"]
    assert "Save the edits of plots" in unsaved["error"]
    assert ticked
    assert '"The checked plots with no edits needed none"' in unchanged["error"]
    [by_zone] = estimated["loaded"]
    west = (scene.points[:, 0] < 100).sum()
    assert re.fullmatch(rf"{west}\n\(\d+ to \d+\)", by_zone["labels"][0])
    assert Path(estimated["REPORT"]).exists()
    assert estimated["LOW"] <= estimated["ESTIMATE"] == len(scene.points) <= estimated["HIGH"]
    assert trained["F1"] > 0.9
    assert Path(trained["OUTPUT"]).exists()
    assert "Cancelled" in cancelled["error"]
    assert not Path("no.rscount").exists()
    assert "Settings" in missing["error"]


def test_the_provider_summarizes_and_compares_filtered_points_on_their_own_ground(
    tmp_path, count, scene
):
    install_plugin()
    write_halves("halves.gpkg")
    west = int((scene.points[:, 0] < 210).sum())
    count(scene.path, "points.gpkg", aoi="500000,6649800,500105,6650000")
    known = on_map([*scene.points[1:], (2, 100)]) + np.array([0, -3])
    geopandas.GeoSeries(shapely.points(known), crs=UTM).to_file("known.gpkg")
    given = {
        "POINTS": f'{tmp_path}/points.gpkg|layername=points|subset="score" > 0',
        "SCENE": scene.path,
        "OUTPUT": "TEMPORARY_OUTPUT",
        "open": ["OUTPUT"],
    }
    summary, comparison, unshifted = in_qgis(
        "algorithms",
        tmp_path / "plugins",
        ("summarize", given | {"ZONES": "halves.gpkg"}),
        ("compare", given | {"KNOWN": "known.gpkg", "RADIUS": "2m"}),
        ("compare", given | {"KNOWN": "known.gpkg", "RADIUS": "2m", "NO_SHIFT": True}),
    )
    assert sum(map(int, summary["loaded"][0]["labels"])) == summary["COUNT"] == west
    assert [comparison[name] for name in ("MATCHED", "NEW", "MISSING")] == [west - 1, 1, 1]
    colours = comparison["loaded"][0]["colours"]
    assert colours == ["#ffd400", "#ff4fd8", *["#00e5ff"] * (west - 1)]
    assert unshifted["MATCHED"] == 0


def test_a_style_never_displaces_the_users_own_or_lands_on_a_raster(tmp_path, count, scene):
    count(scene.path, "points.shp")
    count(scene.path, "points.shp", overwrite=True)
    assert "categorizedSymbol" in Path("points.qml").read_text()
    write(tmp_path / "points.qml", "mine")
    count(scene.path, "points.shp", overwrite=True)
    assert Path("points.qml").read_text() == "mine"
    count(save(tmp_path / "scene.tif", scene.pixels), "scene.geojson")
    assert not Path("scene.qml").exists()


@pytest.mark.parametrize("name", ["mine", "rscount"])
def test_a_default_style_that_the_user_saved_in_a_geopackage_stays(count, scene, name):
    count(scene.path, "points.gpkg")
    with closing(sqlite3.connect("points.gpkg")) as db, db:
        db.execute("UPDATE layer_styles SET styleName = ?, styleQML = '<qgis/>'", [name])
    count(scene.path, "points.gpkg", overwrite=True)
    with closing(sqlite3.connect("points.gpkg")) as db:
        defaults = db.execute("SELECT styleQML FROM layer_styles WHERE useAsDefault").fetchall()
    assert defaults == [("<qgis/>",)]


def test_the_provider_keeps_reviews_and_models_and_sees_layers_as_qgis_does(tmp_path, model, scene):
    install_plugin()
    raster = {"SCENE": save(tmp_path / "site" / "scene.tif", scene.pixels)}
    mixed = [
        *shapely.points(on_map(scene.points)),
        shapely.transform(shapely.box(0, 0, 9, 9), on_map),
    ]
    geopandas.GeoSeries(mixed, crs=UTM).to_file("mixed.geojson")
    points = f"{tmp_path}/mixed.geojson|geometrytype=Point"
    temporary = raster | {"OUTPUT": "TEMPORARY_OUTPUT"}
    write_halves("halves.shp")
    filtered = {
        "ZONES": f"{tmp_path}/halves.shp|subset=FID = 0",
        "ZONES_OUT": tmp_path / "halves.shp",
    }
    first, second, trained, refused = in_qgis(
        "algorithms",
        tmp_path / "plugins",
        ("review", temporary | {"POINTS": points, "PLOTS": 2}),
        ("review", temporary | {"PLOTS": 2}),
        ("train", temporary | {"LABELS": points, "TIME": "1s", "FROM": model}),
        ("count", temporary | filtered | {"MODEL": model}),
    )
    kept = [Path(result["OUTPUT"]) for result in (first, second, trained)]
    names = ["scene-review-1.gpkg", "scene-review-2.gpkg", "scene-train-1.rscount"]
    assert kept == [tmp_path / "site" / name for name in names]
    assert all(path.exists() for path in kept)
    assert "is an input" in refused["error"]
    assert len(geopandas.read_file("halves.shp")) == 2
