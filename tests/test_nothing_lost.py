"""No command changes an input, or a file that it was not told to write."""

import os
import random
import shutil
from pathlib import Path

import geopandas
import pyogrio
import pytest
from drawn import assert_refused, draw, point_layer, run, save, scatter, write

from rscount.vector.layers import read_layer
from rscount.vector.point_writing import ENDINGS

POINTS = scatter(192, 192, seed=3)
SHAPEFILE = (".shp", ".shx", ".dbf", ".prj", ".cpg")
AWKWARD = ["!a", "a;b", "x!a", "a b", "a#b", "a%20b", "a.b", "-a", "é", "a'b", "[a]", "{a}", "a&b"]
if os.name == "posix":
    AWKWARD += ["a?b", "file:a", "a*", "a|b", "a\\a", "a\tb", "a.zip!a", "GPKG:a"]
LAYERS = [".shp", ".gpkg", ".geojson", ".fgb"]
LABELLED = "--data SCENE --labels POINTS --aoi AOI"
COMMANDS = [
    ("predict SCENE --model MODEL --aoi AOI", {"--output": ENDINGS, "--density": [".tif"]}),
    ("predict SCENE --model MODEL --aoi AOI --zones ZONES", {"--zones-out": ENDINGS}),
    ("summarize POINTS --scene SCENE --zones ZONES --aoi AOI", {"--output": ENDINGS}),
    ("review SCENE POINTS --aoi AOI --plots 2", {"--output": [".gpkg"]}),
    (f"evaluate {LABELLED} --model MODEL --split all", {"--per-image": [".csv"]}),
    (
        f"train {LABELLED} --from MODEL --steps 1",
        {"--output": [".rscount", ".dbf", ".qml", ".shp"]},
    ),
    ("info SCENE", {"--samples": [".png"]}),
    ("export --model MODEL", {"--output": [".onnx"]}),
]
"""Each with its outputs, and the endings that those may have."""


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    """A scene, and its points and a zone in several formats, all of them called `a`."""
    folder = tmp_path_factory.mktemp("originals")
    save(folder / "scene" / "a.tif", draw(192, 192, POINTS, seed=3))
    points = point_layer(POINTS, **{"class": ["red"] * len(POINTS)})
    layers = {"points": points, "zones": point_layer([(96, 96)]).buffer(80)}
    for kind, layer in layers.items():
        for ending in LAYERS:
            (folder / (kind + ending)).mkdir()
            layer.to_file(folder / (kind + ending) / f"a{ending}")
    return folder


def place(originals, kind, stem):
    """Copy an input to `stem`, with a style of the user's. Gives its name."""
    ending = Path(kind).suffix or ".tif"
    for part in (originals / kind).iterdir():
        shutil.copy(part, f"{stem}{part.suffix}")
    Path(f"{stem}.qml").write_text("mine")
    return f"{stem}{ending}"


def snapshot():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def parts(name):
    path = Path(name)
    return {path, *(path.with_suffix(e) for e in SHAPEFILE if path.suffix == ".shp")}


@pytest.mark.parametrize("seed", range(48))
def test_only_the_named_outputs_change(originals, model, seed):
    rng = random.Random(seed)
    folder = Path(rng.choice([".", *AWKWARD]))
    folder.mkdir(exist_ok=True)
    stems = [f"./{folder}/{name}" for name in rng.sample(AWKWARD, 5)]
    # What a library that parses paths would reach in their place.
    for decoy in {"a", "b", f"{folder}/a", f"{folder}/layer"}:
        for kind in ("points.shp", "points.gpkg", "points.fgb"):
            place(originals, kind, decoy)
    kinds = {"POINTS": "points", "ZONES": "zones", "AOI": "zones"}
    files = {
        word: place(originals, kind + rng.choice(LAYERS), stem)
        for (word, kind), stem in zip(kinds.items(), stems, strict=False)
    }
    files["SCENE"] = place(originals, "scene", stems[3])
    files["MODEL"] = shutil.copy(model, f"{stems[3]}.rscount")
    line, outputs = COMMANDS[seed % len(COMMANDS)]
    command = [files.get(word, word) for word in line.split()]
    inputs = [files[word] for word in line.split() if word in files]
    named = {option: rng.choice(stems) + rng.choice(list(own)) for option, own in outputs.items()}
    # Half of the runs aim straight at an input, where its format allows.
    for option, own in outputs.items():
        targets = [name for name in inputs if Path(name).suffix in own]
        if targets and rng.random() < 0.5:
            named[option] = rng.choice(targets)
    may_replace = rng.random() < 0.8

    before = snapshot()
    flags = [f"{option}={name}" for option, name in named.items()]
    result = run(*command, *flags, *["--overwrite"] * may_replace, "-q")
    after = snapshot()

    protected = {part for name in inputs for part in (*parts(name), Path(name).with_suffix(".qml"))}
    told = {part for name in named.values() for part in parts(name)}
    changed = {path for path in before if after.get(path) != before[path]}
    assert changed <= (told - protected if may_replace else set())
    sidecars = {own for path in told for own in (path.with_suffix(".qml"), Path(f"{path}.survey"))}
    assert after.keys() - before.keys() <= told | sidecars
    if told & before.keys() & (protected if may_replace else told):
        assert_refused(result)
    else:
        assert result.exit_code == 0, result.stderr
        assert all(Path(name) in after for name in named.values())


@pytest.mark.parametrize("ending", [".shp", ".gpkg", ".fgb"])
@pytest.mark.parametrize(
    "name", ["!a", "x;y", "!b/a", "layer", *["\udce9", "file:b/a"] * (os.name == "posix")]
)
def test_an_awkward_output_holds_the_points(count, scene, name, ending):
    Path(name).parent.mkdir(exist_ok=True)
    for _ in range(2):
        count(scene.path, name + ending, overwrite=True)
        layer = read_layer(name + ending)
        assert (len(layer.geometries), layer.crs is None) == (len(scene.points), False)


def assert_refused_and_unchanged(words, *command):
    before = snapshot()
    assert_refused(run(*command, "--overwrite"), words)
    assert snapshot() == before


def test_zones_are_an_input_however_they_are_named(originals, model, scene):
    Path("zones").mkdir()
    place(originals, "zones.shp", "zones/a")
    source = '<SrcDataSource relativeToVRT="1">../zones/a.shp</SrcDataSource>'
    vrt = f'<OGRVRTDataSource><OGRVRTLayer name="a">{source}</OGRVRTLayer></OGRVRTDataSource>'
    write(Path("other/a.vrt"), vrt)
    for zones in ("zones", "zones/a.dbf", "other/a.vrt", "zones/a.shp|layername=a"):
        for option in ("--zones", "--aoi"):
            command = ["predict", scene.path, "--model", model, option, zones, "-o", "zones/a.shp"]
            assert_refused_and_unchanged("is an input", *command)


def test_a_shapefile_in_capitals_is_neither_shadowed_nor_half_replaced(
    originals, model, count, scene
):
    for part in (originals / "zones.shp").iterdir():
        shutil.copy(part, "A" + part.suffix.upper())
    command = ["predict", scene.path, "--model", model, "--zones", "A.SHP", "-o", "A.shp"]
    assert_refused_and_unchanged("is an input", *command)
    count(scene.path, "A.SHP", overwrite=True)
    assert len(geopandas.read_file("A.SHP").score) == len(scene.points)
    assert len(os.listdir()) == len({name.lower() for name in os.listdir()})


def test_a_shapefile_never_replaces_a_pictures_crs(model, scene):
    for name in ("ortho.jpg", "ortho.jgw", "ortho.prj"):
        write(Path(name), "mine")
    command = ["predict", scene.path, "--model", model, "-o", "ortho.shp"]
    assert_refused_and_unchanged("CRS of another file", *command)


def test_an_output_does_not_restyle_a_layer_of_its_name(originals, count, scene):
    count(scene.path, "trees.geojson")
    style, zones = Path("trees.qml").read_text(), place(originals, "zones.gpkg", "zones")
    assert run("summarize", "trees.geojson", "--zones", zones, "-o", "trees.fgb").exit_code == 0
    assert Path("trees.qml").read_text() == style


def test_a_link_in_the_work_folders_place_is_not_emptied(model, scene):
    write(Path("mine/notes.txt"), "mine")
    Path(".points.csv.unfinished").symlink_to("mine")
    assert_refused_and_unchanged(
        "link", "predict", scene.path, "--model", model, "-o", "points.csv"
    )


def test_writing_leaves_the_hosts_gdal_options(count, scene):
    count(scene.path, "points.gpkg")
    assert pyogrio.get_gdal_config_option("OGR_GPKG_MAX_RAM_USAGE_RTREE") is None


def test_a_file_with_the_name_of_a_survey_record_is_kept(model, scene):
    Path("points.csv.survey").write_text("mine")
    command = "predict", scene.path, "--model", model, "-o", "points.csv", "--overlap", "keep"
    assert_refused(run(*command, "--overwrite"), "points.csv.survey", "Rename it")
    assert Path("points.csv.survey").read_text() == "mine"
