"""Each layout of labels gives its known points."""

import json
from pathlib import Path

import numpy as np
import pytest
import shapely
from drawn import assert_same_points, run_json, write
from layouts import PIXELS, POINTS, loaded, picture, sizes, write_dota, write_rsoc_points
from PIL import Image
from scipy.io import savemat

import rscount
from rscount.errors import LabelError

L_SHAPE = [(0, 0), (40, 0), (40, 4), (4, 4), (4, 40), (0, 40)]


def three_images(folder="images"):
    """`a` has the points, `b` has the first, and `c` has none."""
    for name in "abc":
        picture(f"{folder}/{name}.png")
    write(Path("train.txt"), f"{folder}/a.png\r\nc\r\n")
    write(Path("val.txt"), "b.png")


def assert_three_images(layout, classes):
    dataset, images = loaded()
    assert (dataset.layout, dataset.classes, sizes(dataset)) == (layout, classes, [2, 1, 0])
    for name, total in zip("abc", (2, 1, 0), strict=True):
        assert_same_points(images[name].objects.xy, POINTS[:total], within=0.01)
    return images


def rsoc_buildings(root, train, test):
    for number in range(train + test):
        folder = Path(root, "train_data" if number < train else "test_data")
        name = f"IMG_{number:0{6 + number % 2}}"
        picture(folder / "images" / f"{name}.jpg")
        write_rsoc_points(folder / "ground_truth" / f"GT_{name}.mat", POINTS[: (number + 2) % 3])


def test_rsoc_buildings():
    rsoc_buildings("RSOC_building/building", 30, 4)
    dataset, images = loaded()
    assert (dataset.classes, sizes(dataset)) == (("building",), [24, 6, 4])
    assert images["IMG_000000"].objects.xy.tolist() == POINTS.tolist()
    assert images["IMG_0000001"].objects.total == 0


def test_the_older_rsoc_release_repeats_file_names():
    for region, points in (("FJ", POINTS[:1]), ("SC", POINTS[1:])):
        picture(f"{region}/test_data/images/IMG_1.jpg")
        write_rsoc_points(Path(region, "test_data/ground_truth/GT_IMG_1.mat"), points)
    assert [image.objects.xy.tolist() for image in loaded()[0].images] == [
        [point] for point in POINTS.tolist()
    ]


def test_shanghaitech_and_ucf():
    picture("test_data/images/IMG_1.jpg")
    Path("test_data/ground-truth").mkdir()
    info = np.empty((1, 1), object)
    info[0, 0] = {"location": POINTS, "number": 2}
    savemat("test_data/ground-truth/GT_IMG_1.mat", {"image_info": info})
    picture("Test/img_0002.jpg")
    savemat("Test/img_0002_ann.mat", {"annPoints": POINTS})
    assert [image.objects.xy.tolist() for image in loaded()[0].split("test")] == [
        POINTS.tolist()
    ] * 2


@pytest.fixture
def rsoc():
    """The whole download: DOTA with the lists, and the buildings beside it."""
    rsoc_buildings("rsoc/building", 10, 2)
    for number in range(100):
        split = "train" if number < 98 else "val"
        picture(f"rsoc/{split}/images/P{number:04}.png")
        objects = [(*POINTS[0], "ship"), (*POINTS[1], "ship"), (9, 9, "small-vehicle")]
        write_dota(
            Path(f"rsoc/{split}/labelTxt-v1.5/DOTA-v1.5_{split}_hbb/P{number:04}.txt"), objects
        )
        write_dota(Path(f"rsoc/{split}/labelTxt-v1.0/labelTxt/P{number:04}.txt"), objects[:1])
    write(Path("rsoc/train_ship.txt"), "".join(f"P{number:04}.png\r\n" for number in range(97)))
    write(Path("rsoc/test_ship.txt"), "P0098\nP0099\n")
    write(Path("rsoc/train_small_vehicle.txt"), "".join(f"P{number:04}\n" for number in range(10)))
    write(Path("rsoc/test_small-vehicle.txt"), "P0099.png")


def test_rsoc_subsets_have_the_papers_split_sizes(rsoc):
    ships, images = loaded("rsoc", classes=["ship"])
    assert (ships.classes, sizes(ships)) == (("ship",), [88, 9, 2])
    assert images["P0098"].objects.xy.tolist() == POINTS.tolist()
    assert sizes(loaded("rsoc", classes=["small-vehicle"])[0]) == [9, 1, 1]
    assert sizes(loaded("rsoc", classes=["building"])[0]) == [8, 2, 2]
    with pytest.raises(LabelError, match="--class: ship, small-vehicle, building"):
        loaded("rsoc")
    assert run_json("train", "--data", "rsoc", "--class", "ship", "--steps", 2)["classes"] == [
        "ship"
    ]


@pytest.mark.parametrize(("images", "labels"), [("img", "object-TXT"), ("images", "annfiles")])
def test_star_scores_on_the_val_images_that_hold_the_class(images, labels):
    for number in range(24):
        split = "train" if number < 20 else "val"
        picture(f"{split}/{images}/{number:04}.png")
        objects = [(*POINTS[0], "boarding_bridge")] + [(*POINTS[1], "bridge")] * (number % 2)
        write_dota(Path(split, labels, f"{number:04}.txt"), objects, header="")
    picture(f"test/{images}/0099.png")
    dataset, _ = loaded(classes=["bridge"])
    assert sizes(dataset) == [9, 1, 2]
    assert all(image.objects.xy.tolist() == POINTS[1:].tolist() for image in dataset.images)
    with pytest.raises(LabelError, match="boarding_bridge, bridge"):
        loaded(classes=["runway"])


def test_dota_with_a_grey_image_and_a_stated_pixel_size(model):
    picture("images/P1.png")
    Image.fromarray(PIXELS[0]).save("images/P2.png")
    for name in ("P1", "P2"):
        write_dota(
            Path(f"labelTxt/{name}.txt"), [(*point, "red") for point in POINTS], "gsd:0.5\r\n"
        )
    scores = rscount.evaluate(".", model=model, split="all", radius="1m")
    assert (scores.images, scores.true, scores.per_image[0].matched) == (2, 4, 2)


@pytest.mark.parametrize("names", ["data.yaml", "list.yaml", "classes.txt", "aerial.names"])
@pytest.mark.parametrize("folder", ["labels", "images"])
def test_yolo(names, folder):
    three_images()
    texts = {"data.yaml": "names:\n  0: no\n  1: car\n", "list.yaml": "nc: 2\nnames: [no, car]\n"}
    write(Path(names), texts.get(names, "no\r\ncar\r\n"))
    x, y = POINTS[1] / (80, 40)
    write(
        Path(folder, "a.txt"),
        f"0 0.25 0.25 0.1 0.2\n\n1 {x - 0.1} {y} {x} {y - 0.1} {x + 0.1} {y} {x} {y + 0.1}\n",
    )
    write(Path(folder, "b.txt"), "0 0.25 0.25 0.1 0.2 0.9")
    images = assert_three_images("YOLO", ("car", "no"))
    assert images["b"].objects.sizes == pytest.approx([8])


def test_coco():
    three_images()
    (x, y), (u, v) = POINTS
    content = {
        "images": [
            {"id": n, "file_name": f"C:\\old\\{name}.png", "width": 80, "height": 40}
            for n, name in enumerate("abc")
        ],
        "categories": [{"id": 7, "name": "car"}],
        "annotations": [
            {"image_id": 0, "category_id": 7, "bbox": [x - 2, y - 3, 4, 6], "segmentation": []},
            {
                "image_id": 0,
                "category_id": 7,
                "bbox": [0, 0, 1, 1],
                "segmentation": [[u - 2, v, u, v - 2, u + 2, v, u, v + 2]],
            },
            {"image_id": 1, "category_id": 7, "bbox": [2 * x - 2, 2 * y - 2, 4, 4]},
        ],
    }
    content["images"][1] |= {"width": 160, "height": 80}  # Labelled before it was shrunk.
    write(Path("annotations/instances.json"), json.dumps(content))
    assert_three_images("COCO", ("car",))


def test_pascal_voc():
    three_images("JPEGImages")
    for name, points in (("a", POINTS), ("b", POINTS[:1])):
        boxes = "".join(
            f"<object><name>car</name><bndbox><xmin>{x - 3}</xmin><ymin>{y - 3}</ymin>"
            f"<xmax>{x + 3}</xmax><ymax>{y + 3}</ymax></bndbox></object>"
            for x, y in points
        )
        write(Path(f"Annotations/{name}.xml"), f"<annotation>{boxes}</annotation>")
    assert_three_images("Pascal VOC", ("car",))


def test_csv_of_boxes_for_all_images():
    three_images()
    rows = [
        f"{name}.png,car,{x - 1},{y - 1},{x + 1},{y + 1}\n"
        for name, (x, y) in zip("aab", POINTS[[0, 1, 0]], strict=True)
    ]
    write(Path("labels.csv"), "filename,class,xmin,ymin,xmax,ymax\n" + "".join(rows))
    assert_three_images("CSV", ("car",))


def test_csv_for_each_image_with_whole_pixel_indices():
    three_images()
    write(Path("csv/a.csv"), "x,y\n20,10\n50.5,30.25\n")
    write(Path("csv/b.csv"), "x,y\n20.0,10.001\n")
    assert_three_images("CSV for each image", ("object",))
    write(Path("csv/b.csv"), "x,y\n20,10\n")
    assert loaded()[1]["b"].objects.xy.tolist() == [[20.5, 10.5]]


def test_p2pnet_lists():
    for split, name, points in (
        ("train", "a", POINTS),
        ("val", "b", POINTS[:1]),
        ("train", "c", []),
    ):
        picture(f"{split}/scene 1/{name}.png")
        write(Path(split, "scene 1", f"{name}.txt"), "".join(f"{x} {y}\n" for x, y in points))
        with open(f"{split}.list", "a") as listing:
            listing.write(f"{split}/scene 1/{name}.png {split}/scene 1/{name}.txt\n")
    assert_three_images("P2PNet lists", ("object",))


def test_an_l_shaped_polygon_has_its_point_inside():
    picture("test/a.png")
    write(Path("test/a.txt"), "0 " + " ".join(f"{x / 80} {y / 40}" for x, y in L_SHAPE))
    [point] = loaded()[0].images[0].objects.xy
    assert shapely.Polygon(L_SHAPE).contains(shapely.Point(point))


def test_names_repeat_across_folders_in_any_case_and_script():
    for split, point in zip(("train", "valid"), POINTS, strict=True):
        picture(f"images/{split}/Église 東.PNG")
        write(
            Path("labels", split, "E\u0301glise 東.TXT"),
            f"0 {point[0] / 80} {point[1] / 40} 0.1 0.1",
        )
        write(Path("images", split, "._Église 東.PNG"), "litter")
    dataset, _ = loaded()
    for split, point in zip(("train", "val"), POINTS, strict=True):
        assert_same_points(dataset.split(split)[0].objects.xy, point, within=0.01)


def test_where_labelling_stopped_early_the_rest_is_not_background():
    for number in range(10):
        picture(f"{number}.png")
    for number in range(3):
        write(Path(f"{number}.txt"), "0 0.25 0.25 0.1 0.1" * (number > 0))
    dataset, images = loaded()
    assert set(images) <= {"0", "1", "2"}
    assert "7 images without labels" in dataset.notes[0]


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("a.txt", "0 20 10 5 5", "in pixels"),
        ("a.txt", "0 0,25 0,25 0,1 0,1", "Line 1"),
        ("a.txt", "gsd:null\n1 2 3 ship", "Line 2"),
        ("a.xml", "<annotation><object></object></annotation>", "bndbox"),
        ("a.mat", "not MATLAB", "a.mat"),
        ("coco.json", '{"annotations": [], "images": 3}', "COCO"),
        ("a.csv", "20,10\n30,10\n", "header"),
    ],
)
def test_a_broken_label_file_is_named(name, text, words):
    picture("a.png")
    write(Path(name), text)
    with pytest.raises(LabelError, match=words) as error:
        loaded()
    assert name in str(error.value)
