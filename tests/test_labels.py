"""GIS layers and spreadsheets as users save them, labelled ground, and splits."""

from itertools import combinations
from pathlib import Path

import geopandas
import numpy as np
import pytest
import shapely
from drawn import (
    UTM,
    assert_refused,
    assert_same_points,
    draw,
    on_map,
    point_layer,
    run,
    save,
    save_picture,
    scatter,
    shifted,
    write,
)  # fmt: skip
from PIL import Image

from rscount import limits
from rscount.datasets.loading import DataOptions, load_dataset
from rscount.errors import LabelError
from rscount.vector.objects import Objects


def load(data, labels=None, **options):
    return load_dataset(data, DataOptions(labels, **options))


def objects_of(dataset):
    return Objects.joined(image.objects for image in dataset.images)


def layer(path, *shapes, **fields):
    """`shapes` are in the scene's pixels."""
    mapped = [None if shape is None else shapely.transform(shape, on_map) for shape in shapes]
    geopandas.GeoDataFrame(fields, geometry=mapped, crs=UTM).to_file(path)
    return path


@pytest.mark.parametrize(
    ("name", "crs"),
    [("a.gpkg", 4326), ("a.shp", 3857), ("a.geojson", UTM), ("a.fgb", 25833), ("a.kml", 4326)],
)
def test_labels_in_any_format_and_crs(scene, name, crs):
    points = point_layer(scene.points).to_crs(crs)
    points.geometry = points.force_3d(12)
    points.to_file(name)
    assert_same_points(objects_of(load(scene.path, name)).xy, scene.points, within=0.05)


def test_a_geojson_in_metres_without_its_crs(scene):
    write(Path("bare.geojson"), point_layer(scene.points, crs=None).to_json())
    assert_same_points(objects_of(load(scene.path, "bare.geojson")).xy, scene.points, within=0.01)


def test_multipoints_nulls_and_invalid_polygons(scene):
    bow_tie = shapely.Polygon([(100, 100), (120, 120), (120, 100), (100, 120)])
    two_wings = shapely.MultiPolygon([shapely.box(200, 50, 210, 60), shapely.box(220, 50, 230, 60)])
    shapes = shapely.MultiPoint([(10, 10), (30, 30)]), None, shapely.Polygon(), bow_tie, two_wings
    dataset = load(scene.path, layer("mixed.gpkg", *shapes))
    xy = objects_of(dataset).xy
    assert dataset.dropped == {"without a geometry": 2}
    assert len(xy) == 4
    assert (
        shapely.intersects_xy(two_wings, xy).sum()
        == shapely.dwithin(shapely.make_valid(bow_tie), shapely.points(xy), 0.01).sum()
        == 1
    )


def test_a_point_that_is_not_a_number_is_dropped(scene):
    text = point_layer([(20, 20), (40, 40), (60, 60)]).to_json().replace("500010.0", "NaN")
    assert load(scene.path, write(Path("nan.geojson"), text)).dropped == {"without a geometry": 1}


def test_a_geopackage_of_several_layers_needs_a_name(scene):
    for name, total in (("roads", 3), ("trees", 20)):
        point_layer(scene.points[:total]).to_file("site.gpkg", layer=name)
    with pytest.raises(LabelError, match=r"\|layername="):
        load(scene.path, "site.gpkg")
    assert objects_of(load(scene.path, "site.gpkg|layername=trees")).total == 20


def test_classes_come_from_a_field_in_any_spelling(scene):
    names = ["Oak", "oak ", "Oak", "=1+1"] * 5
    point_layer(scene.points[:20], Class=names).to_file("trees.gpkg")
    assert load(scene.path, "trees.gpkg").classes == ("=1+1", "Oak")
    assert objects_of(load(scene.path, "trees.gpkg", classes=["oak"])).total == 15
    point_layer(scene.points[:20], label=["live\xa0oak", None, "Live_oak", ""] * 5).to_file(
        "few.gpkg"
    )
    assert (
        load(scene.path, "few.gpkg", classes=["live oak"]).counts()
        == load(scene.path, "trees.gpkg").counts()
    )
    point_layer(scene.points[:20]).to_file("bare.gpkg")
    assert load(scene.path, "bare.gpkg", classes=["palm"]).classes == ("palm",)


def test_labels_outside_or_over_nodata_are_dropped_and_counted(tmp_path, scene):
    pixels = scene.pixels.copy()
    pixels[:, :, :86] = 0
    point_layer(np.vstack([scene.points, [(-50, 10), (900, 10)]])).to_file("labels.gpkg")
    dataset = load(save(tmp_path / "collar.tif", pixels), "labels.gpkg")
    hidden = scene.points[:, 0] < 86
    assert dataset.dropped == {"outside the rasters": 2, "over nodata": hidden.sum()}
    assert_same_points(objects_of(dataset).xy, scene.points[~hidden], within=0.01)


def test_labels_that_all_miss_give_both_extents(scene):
    point_layer(scene.points, shifted(20_000)).to_file("far.gpkg")
    assert_refused(
        run("train", "--data", scene.path, "--labels", "far.gpkg"), "x 5100", "x 500000 to 500210"
    )


def test_a_footprint_across_two_chips_is_one_object(tmp_path, scene):
    for split, left in (("train", 0), ("val", 200)):
        save(
            tmp_path / split / "chip.tif",
            scene.pixels[:, :, left : left + 200],
            transform=shifted(left),
        )
    layer("footprints.geojson", shapely.box(180, 50, 230, 80), shapely.box(20, 20, 40, 40))
    train, val = load(".").images
    assert_same_points(train.objects.xy, (30, 30), within=0.01)
    assert_same_points(val.objects.xy, (5, 65), within=0.01)
    assert val.objects.sizes == pytest.approx([1500**0.5])


def test_unlabelled_ground_is_left_out(scene):
    x, y = scene.points.T
    is_labelled = (x < 110) | (y < 80)  # An L, whose hull would hold unlabelled discs.
    point_layer(scene.points[is_labelled]).to_file("part.gpkg")
    ground = shapely.union_all([image.ground for image in load(scene.path, "part.gpkg").images])
    assert shapely.contains_xy(ground, scene.points[is_labelled]).all()
    assert shapely.contains_xy(ground, scene.points[~is_labelled]).mean() < 0.05


def test_an_aoi_says_where_labels_are_complete(scene):
    point_layer(scene.points[scene.points[:, 0] < 200]).to_file("part.gpkg")
    dataset = load(scene.path, "part.gpkg", aoi=layer("aoi.gpkg", shapely.box(86, 0, 400, 330)))
    assert sum(image.ground.area for image in dataset.images) == pytest.approx(314 * 330)
    assert dataset.dropped == {"outside --aoi": (scene.points[:, 0] < 86).sum()}


def test_scattered_clicks_are_refused_and_sparse_objects_are_not(tmp_path):
    points = scatter(1200, 1200, seed=1)
    clicked = np.random.default_rng(0).permutation(points)[:90]
    point_layer(clicked).to_file("clicks.gpkg")
    command = ["train", "--labels", "clicks.gpkg", "--steps", 1, "-q", "--data"]
    assert_refused(
        run(*command, save(tmp_path / "dense.tif", draw(1200, 1200, points))),
        "whole plots",
        "--aoi",
    )
    assert run(*command, save(tmp_path / "sparse.tif", draw(1200, 1200, clicked))).exit_code == 0


def test_no_ground_is_in_two_splits(tmp_path, scene):
    for left in range(0, 300, 60):  # Chips that overlap by half.
        save(
            tmp_path / f"{left}.tif", scene.pixels[:, :, left : left + 120], transform=shifted(left)
        )
    point_layer(scene.points).to_file("labels.gpkg")
    dataset, again = load("."), load(".")
    ground = {
        name: shapely.union_all(
            [i.scene.georeference.shape_to_map(i.ground) for i in dataset.split(name)]
        )
        for name in ("train", "val", "test")
    }
    assert all((a & b).area < 0.01 for a, b in combinations(ground.values(), 2))
    assert 0.55 < ground["train"].area / sum(shape.area for shape in ground.values()) < 0.85
    assert dataset.counts() == again.counts()
    assert all(counts["objects"] > 10 for counts in dataset.counts().values())


def test_an_image_in_two_lists_is_refused(scene, tmp_path):
    save(tmp_path / "a.tif", scene.pixels)
    point_layer(scene.points).to_file("a.gpkg")
    for split in ("train", "test"):
        write(tmp_path / f"{split}.txt", "a")
    with pytest.raises(LabelError, match="both"):
        load(".")


@pytest.mark.parametrize(
    "text",
    [
        "x,y,class\n20.5,10.25,oak\n50.5,30.5,oak\n",
        "\ufeffX;Y;Class\r\n20,5;10,25;oak\r\n50,5;30,5;oak\r\n",
        "Trees of 2024\n\n x , y (px), CLASS \n20.5, 10.25, oak\n,,\n\n50.5,30.5,oak",
        'sep=,\nid,"y","x",label,\n1,"10,25","20,5",oak,\n2,"30,5","50,5",oak,\n',
        "x\ty\tcategory\n2.05E1\t10.25\toak\nx\ty\tcategory\n50.5\t30.5\toak\n",
    ],
)
def test_a_csv_as_spreadsheets_save_it(scene, text):
    objects = objects_of(load(scene.path, write(Path("labels.csv"), text)))
    assert_same_points(objects.xy, [(20.5, 10.25), (50.5, 30.5)], within=1e-6)
    assert set(objects.classes) == {"oak"}


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"x,y\n20,5,10,25\n", "decimal commas"),
        (b'x,y\n"1,234",10\n', "thousands"),
        (b"x;y\n1.234;10,5\n", "thousands"),
        (b"x,y\n20,10\nTotal,10\n", "line 3"),
        (b"x,y\n20,\n", "line 2"),
        (b"x,y,x\n1,2,3\n", "two columns"),
        ("x,y\n20,10\n".encode("utf-16"), "UTF-8"),
    ],
)
def test_an_ambiguous_csv_names_the_cause(scene, content, words):
    Path("labels.csv").write_bytes(content)
    with pytest.raises(LabelError, match=words):
        load(scene.path, "labels.csv")


@pytest.mark.parametrize(
    ("header", "crs"), [("Lon,Lat", 4326), ("X,Y", 4326), ("X,Y", UTM), ("easting,northing", UTM)]
)
def test_a_csv_in_map_coordinates(scene, header, crs):
    rows = "".join(f"{p.x},{p.y}\n" for p in point_layer(scene.points).to_crs(crs).geometry)
    dataset = load(scene.path, write(Path("labels.csv"), f"{header}\n{rows}"))
    assert_same_points(objects_of(dataset).xy, scene.points, within=0.01)


@pytest.mark.parametrize("name", ["points.csv", "points.geojson", "points.gpkg"])
@pytest.mark.parametrize("placed", [True, False])
def test_our_own_points_serve_as_labels(tmp_path, count, scene, name, placed):
    path = scene.path if placed else save_picture(tmp_path / "plain.png", scene.pixels)
    count(path, name)
    assert_same_points(objects_of(load(path, name)).xy, scene.points)


def test_an_exif_rotation_is_named(tmp_path, scene):
    exif = Image.Exif()
    exif[274] = 6
    save_picture(tmp_path / "drone.jpg", scene.pixels, exif=exif)
    write(tmp_path / "drone.txt", "0 0.5 0.5 0.1 0.1")
    assert_refused(run("train", "--data", "."), "drone.jpg", "EXIF rotation")


def test_labels_past_the_limits_are_refused(tmp_path, scene):
    with open("vast.csv", "wb") as file:
        file.truncate(limits.LABEL_FILE_BYTES + 1)
    assert_refused(run("info", scene.path, "--labels", "vast.csv"), "limit")
    points = np.random.default_rng(0).uniform(0, 300, (300, 2))
    point_layer(points, label=[f"tree {n}" for n in range(300)]).to_file("ids.gpkg")
    assert_refused(run("info", scene.path, "--labels", "ids.gpkg"), "300 classes")
