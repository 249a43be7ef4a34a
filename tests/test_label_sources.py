"""Which files are the labels, which imagery is labelled, and how each guess is shown."""

import json
from collections import Counter
from pathlib import Path

import geopandas
import numpy as np
import pytest
import shapely
from drawn import (
    UTM,
    assert_refused,
    draw,
    on_map,
    point_layer,
    run,
    run_json,
    save,
    scatter,
    write,
)
from layouts import PIXELS, coco, loaded, picture, sizes, voc, write_dota
from PIL import Image
from rasterio import Affine

import rscount
from rscount.datasets.classes import count_classes
from rscount.errors import LabelError, SettingError
from rscount.support.class_names import settle_spellings
from rscount.vector import csv_positions

ROW = "0 0.25 0.375 0.25 0.25\n"
"""A box from 10, 10 to 30, 20."""


def yolo_images(*stems):
    for stem in stems:
        picture(f"{stem}.png")
        write(Path(f"{stem}.txt"), ROW)


@pytest.mark.parametrize("output", ["scene.geojson", "scene.csv", "points.gpkg"])
def test_our_own_points_are_labels_only_when_named(tmp_path, scene, count, model, output):
    count(save(tmp_path / "scene.tif", scene.pixels), output)
    command = ("evaluate", "--data", ".", "--model", model, "--split", "all")
    assert_refused(run(*command), output, "counted by rscount", "--labels")
    assert "counted by rscount" in run_json(*command, "--labels", output)["notes"][0]
    point_layer(scene.points, label=["red"] * len(scene.points)).to_file("labels.gpkg")
    assert_refused(run(*command), output, "labels.gpkg", "--labels")
    assert run_json(*command, "--labels", "labels.gpkg")["label_files"] == ["labels.gpkg"]


def test_two_sources_are_a_question_unless_they_agree():
    yolo_images("a")
    write(Path("results.csv"), "epoch,loss\n1,0.5\n")
    write(Path("voc/a.xml"), voc((10, 10, 30, 20)))
    dataset = loaded()[0]
    assert (dataset.layout, dataset.label_files) == ("Pascal VOC", [str(Path("voc/a.xml"))])
    assert "same labels again: a.txt" in dataset.notes[0]
    write(Path("voc/a.xml"), voc((40, 10, 60, 20)))
    assert_refused(run("info", "."), "a.xml", "a.txt", "--labels")


def test_labels_that_are_broken_or_misplaced_do_not_give_way_to_others(tmp_path, scene):
    save(tmp_path / "scene.tif", scene.pixels)
    point_layer(scene.points).to_file("plots.gpkg")
    broken = write(Path("coco.json"), json.dumps(coco({"bbox": [1, 1, 5, 5]}))[:-9])
    assert_refused(run("info", "."), "coco.json")
    broken.unlink()
    point_layer(scene.points + 9000).to_file("trees.gpkg")
    assert_refused(run("info", "."), "plots.gpkg", "trees.gpkg", "--labels")


def test_masks_previews_and_a_trainers_output_are_set_aside():
    for name in "abc":
        picture(f"images/{name}.png")
        write(Path(f"labels/{name}.txt"), ROW)
        Image.new("L", (80, 40), 1).save(f"labels/{name}.png")
        for copy in (f"Visualization/{name}.jpg", f"images/{name}_preview.png"):
            picture(copy)
        picture(f"runs/detect/predict/{name}.jpg")
        write(Path(f"runs/detect/predict/labels/{name}.txt"), "0 0.5 0.5 0.1 0.1 0.9")
    picture("mine/results.png")
    write(Path("mine/args.yaml"), "val: true")
    dataset = loaded(labelled="all")[0]
    found = {Path(image.scene.source): image.objects.xy.tolist() for image in dataset.split("all")}
    assert found == {Path(f"images/{name}.png"): [[20, 15]] for name in "abc"}
    assert [note.split(",")[0] for note in dataset.notes] == [
        "Set aside 8 files as a trainer's output",
        "Set aside 9 files as masks or previews of the images",
    ]


@pytest.mark.parametrize(
    "settings",
    [
        "train: north\nval: south\ntest: ../test/images",
        "path: C:\\Users\\test\\cars\ntrain: [north]\nval: ../south/",
        "train: /content/cars/first.txt\nval: second.txt",
    ],
)
def test_the_splits_of_data_yaml(settings):
    north, south = ([f"{side}/{side}{n}" for n in range(5)] for side in ("north", "south"))
    yolo_images(*north, *south)
    write(Path("first.txt"), "".join(f"./{stem}.png\n" for stem in north))
    write(Path("second.txt"), "".join(f"./{stem}.png\n" for stem in south))
    write(Path("data.yaml"), settings)
    dataset = loaded()[0]
    assert {(i.split, Path(i.scene.source).parent.name) for i in dataset.images} == {
        ("train", "north"),
        ("val", "south"),
    }
    assert "data.yaml" in dataset.label_files


def test_a_data_yaml_that_validates_on_its_training_images():
    yolo_images(*(f"images/{n}" for n in range(10)))
    write(Path("data.yaml"), "train: images\nval: images")
    dataset = loaded("data.yaml")[0]
    assert sizes(dataset) == [9, 1, 0]
    assert "for val too" in dataset.notes[0]


@pytest.mark.parametrize("photos", [3, 10])
def test_augmented_copies_stay_in_one_split(photos):
    yolo_images(*(f"train/p{n // 3}_jpg.rf.{n:032x}" for n in range(3 * photos)))
    dataset = loaded()[0]
    assert sizes(dataset) == [3 * photos - 3, 3, 0]
    assert len({Path(i.scene.source).name.split(".")[0] for i in dataset.split("val")}) == 1
    yolo_images(f"valid/p0_jpg.rf.{99:032x}")
    assert sizes(loaded()[0]) == [3 * photos - 3, 1, 0]


@pytest.mark.parametrize(
    ("with_labels", "labelled", "used", "words"),
    [
        (4, None, 4, "Left out 6 image"),
        (5, None, 5, "Left out 5 image"),
        (9, None, 10, "Took 1 image without labels"),
        (9, "inferred", 9, "Left out 1 image"),
        (4, "all", 10, ""),
    ],
)
def test_images_without_labels(with_labels, labelled, used, words):
    for number in range(10):
        picture(f"{number}.png")
    yolo_images(*range(with_labels))
    facts = rscount.info(".", labelled=labelled)
    assert facts["images"] == used
    assert [words in note for note in facts["notes"]] == [True] * bool(words)


def test_labelled_has_two_values():
    with pytest.raises(SettingError, match="'all' or 'inferred'"):
        rscount.info(".", labelled="some")


def test_false_hits_away_from_clustered_labels_are_seen(tmp_path, scene, model):
    cluster = scene.points[(scene.points < 140).all(1)]
    point_layer(cluster, label=["red"] * len(cluster)).to_file("ships.gpkg")
    command = ("evaluate", "--data", scene.path, "--labels", "ships.gpkg", "--model", model)
    command += ("--split", "all")
    low = 2 * len(cluster) / (len(cluster) + len(scene.points))
    stated = run_json(*command, "--labelled", "all")
    assert (stated["f1"], stated["if_all_labelled"]) == (pytest.approx(low, abs=0.01), None)
    assert run_json(*command, "--labelled", "inferred")["f1"] > 0.95
    guessed = run_json(*command)
    assert guessed["if_all_labelled"]["f1"] == stated["f1"]
    assert f"F1 is {stated['f1']:.3f}" in guessed["notes"][-1]
    assert f"If all is labelled: F1 {stated['f1']:.3f}" in run(*command, "-q").stdout


@pytest.mark.parametrize("x", [30, 130, 230, 330])
@pytest.mark.parametrize("y", [30, 130, 230])
def test_a_class_that_lies_in_one_place_is_trained_on(x, y):
    Image.new("RGB", (400, 300), "grey").save("P1.png")
    ships = [(*point, "ship") for point in scatter(400, 300).round(1)]
    write_dota(Path("P1.txt"), ships + [(x + n / 4, y + n / 4, "car") for n in range(4)])
    dataset = loaded()[0]
    assert count_classes(dataset.split("train"))["car"] >= 2
    assert all(counts["objects"] for counts in dataset.counts().values())
    assert len(dataset.counts()) == 3


def test_train_names_its_labels_and_claims_no_class_that_it_never_saw(tmp_path, scene):
    for split, rare in (("train", "oak"), ("test", "palm")):
        save(tmp_path / split / "a.tif", scene.pixels)
        names = [rare] + ["oak"] * len(scene.points)
        points = np.vstack([scene.points[:1] + 9, scene.points])
        point_layer([*points, points[1]], label=[*names, "oak"]).to_file(f"{split}/a.geojson")
    result = run_json("train", "--data", ".", "--steps", 1)
    assert result["classes"] == ["oak"]
    assert set(result["label_files"]) == {str(Path(s, "a.geojson")) for s in ("train", "test")}
    assert result["dropped"] == {"marked twice": 2}
    assert "will not count palm" in result["notes"][-1]
    with pytest.raises(LabelError, match="holds no palm"):
        rscount.train(".", "other.rscount", classes=["oak", "palm"], steps=1)


def test_a_models_facts_do_not_show_the_total_that_its_threshold_was_set_to_give():
    shown = run("info", "buildings").stdout
    assert f"on {rscount.info('buildings')['metrics']['true']:,} objects" in shown
    assert "counted" not in shown


def test_outlines_reach_the_pixels_from_any_crs(tmp_path):
    path = save(tmp_path / "scene.tif", draw(80, 40, []))
    roof = shapely.box(10, 10, 40, 14) | shapely.box(10, 10, 14, 30)
    shapes = [shapely.transform(shape, on_map) for shape in (roof, shapely.Point(60, 20))]
    geopandas.GeoDataFrame(geometry=shapes, crs=UTM).to_crs(4326).to_file("roofs.gpkg")
    objects = loaded(path, labels="roofs.gpkg", labelled="all")[0].split("all")[0].objects
    [outline] = filter(None, objects.outlines)
    assert (outline ^ roof).area < 0.01
    assert shapely.intersects_xy(objects.outlines, objects.xy).sum() == 1


def test_a_long_csv_comes_in_batches_with_one_decimal_mark():
    rows = "1,5;2,5\n" * 65_536 + "1,234;2,500\n"
    first, last = csv_positions.read_rows(write(Path("points.csv"), f"Title\nLon;Lat\n{rows}"))
    assert (first.objects.total, first.is_lon_lat) == (65_536, True)
    assert (last.objects.xy.tolist(), last.lines.tolist()) == ([[1.234, 2.5]], [65_539])


def test_spellings_settle_on_the_commonest():
    uses = Counter({"live_oak": 1, "Live oak ": 2, "object": 5})
    assert set(settle_spellings(uses).values()) == {"Live oak"}
    assert settle_spellings(uses + Counter(["palm"]))["object"] == "object"


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("labels.csv", "x,y,class\n5,5,chêne\n".encode("cp1252"), "UTF-8"),
        ("labels.csv", b"20,10\n", "header"),
        ("coco.json", json.dumps(coco()).encode("utf-16"), "UTF-8"),
        ("a.xml", voc((1, 1, 9, 9)).encode("utf-16"), "UTF-8"),
        ("a.txt", b"car 0.5 0.5 0.1 0.1", "Line 1"),
        ("data.yaml", b"names:\n\t0: car", "Line 2"),
    ],
)
def test_labels_that_were_saved_wrongly_are_not_passed_over(name, content, words):
    yolo_images("a")
    if name.endswith(".csv"):
        Path("a.txt").unlink()
    Path(name).write_bytes(content)
    assert_refused(run("info", "."), name, words)


def test_an_export_that_lists_images_which_nobody_labelled():
    content = coco({"bbox": [1, 1, 5, 5]})
    content["images"].append({"id": 2, "file_name": "b.png"})
    for name in "ab":
        picture(f"{name}.png")
    write(Path("coco.json"), json.dumps(content))
    assert "Took 1 image listed without labels" in rscount.info(".")["notes"][0]
    assert rscount.info(".", labelled="inferred")["images"] == 1


def test_one_layer_labels_chips_on_both_sides_of_the_antimeridian(tmp_path):
    points, west = np.array([(10, 20), (70, 20)]), 180 - 120e-5
    for number in range(3):
        grid = Affine(1e-5, 0, west + number * 80e-5, 0, -1e-5, -17)
        save(tmp_path / f"{number}.tif", PIXELS, "EPSG:4326", grid)
    lon = (west + (points[:, 0] + 80 * np.arange(3)[:, None]).ravel() * 1e-5 + 180) % 360 - 180
    geopandas.GeoSeries.from_xy(lon, [-17 - 20e-5] * 6, crs=4326).to_file("palms.gpkg")
    assert [image.objects.total for image in loaded(labelled="all")[0].split("all")] == [2, 2, 2]


def test_labels_over_the_collar_of_a_four_band_chip_are_dropped(tmp_path):
    pixels = np.concatenate([PIXELS, PIXELS[:1]])
    pixels[:, :, 50:] = 0
    save(tmp_path / "a.tif", pixels)
    write(Path("a.txt"), ROW + "0 0.9 0.5 0.1 0.1")
    assert loaded()[0].dropped == {"over nodata": 1}
