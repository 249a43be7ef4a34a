"""What is guessed about an area of interest is printed, and is in every command's JSON."""

import json

import geopandas
import pytest
import shapely
from drawn import UTM, run, run_json

WEST, NORTH = 500_000, 6_650_000
SQUARE = shapely.box(WEST, NORTH - 200, WEST + 200, NORTH)
IN_DEGREES = geopandas.GeoSeries([SQUARE], crs=UTM).to_crs(4326)[0]


def latin_1_layer(path):
    shape = IN_DEGREES.__geo_interface__
    feature = {"type": "Feature", "properties": {"name": "Zürich"}, "geometry": shape}
    path.write_text(json.dumps(feature, ensure_ascii=False), "latin-1")
    return path


@pytest.mark.parametrize("kind", ["layer", "box"])
@pytest.mark.parametrize("command", ["predict", "summarize", "review", "info", "evaluate"])
def test_a_guess_is_printed_and_is_in_the_json(tmp_path, model, scene, command, kind):
    zones = latin_1_layer(tmp_path / "zones.geojson")
    box = ",".join(map(str, IN_DEGREES.bounds))
    aoi = latin_1_layer(tmp_path / "aoi.geojson") if kind == "layer" else box
    points = tmp_path / "points.gpkg"
    run("predict", scene.path, "--model", model, "-o", points)
    arguments = {
        "predict": [scene.path, "--model", model],
        "summarize": [points, "--zones", zones, "--scene", scene.path],
        "review": [scene.path, points],
        "info": [scene.path, "--labels", points],
        "evaluate": ["--data", scene.path, "--labels", points, "--model", model, "--split", "all"],
    }[command]
    result = run(command, *arguments, "--aoi", aoi, "--json")
    [guess] = [note for note in json.loads(result.stdout)["notes"] if "is read as" in note]
    assert ("aoi.geojson" if kind == "layer" else "--aoi") in guess
    assert guess in result.stderr


def test_a_box_in_the_scenes_crs_is_no_guess(model, scene):
    box = ",".join(map(str, SQUARE.bounds))
    assert run_json("predict", scene.path, "--model", model, "--aoi", box)["notes"] == []
