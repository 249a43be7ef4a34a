"""The exports of labelling tools give the objects that were drawn, with their outlines."""

import base64
import io
import json
from itertools import groupby
from pathlib import Path

import numpy as np
import pytest
import shapely
from drawn import assert_refused, assert_same_points, run, write
from hypothesis import given
from hypothesis import strategies as st
from layouts import coco, loaded, picture, voc
from PIL import Image

from rscount.errors import LabelError

# An L of 4 × 3 px, whose first pixel is at column 10, row 20.
MASK = np.array([[1, 1, 1, 1], [1, 0, 0, 0], [1, 0, 0, 0]], bool)
MASK_OUTLINE = shapely.box(10, 20, 14, 21) | shapely.box(10, 20, 11, 23)


@pytest.fixture(autouse=True)
def image(empty_working_folder):
    """80 × 40 px."""
    return picture("a.png")


def objects_in(name, content):
    write(Path(name), content if isinstance(content, str) else json.dumps(content))
    return loaded(labelled="all")[0].split("all")[0].objects


def assert_object(objects, xy, bounds):
    assert_same_points(objects.xy, xy, within=0.01)
    if bounds is None:
        assert objects.outlines[0] is None
        assert np.isnan(objects.sizes[0])
    else:
        assert objects.outlines[0].bounds == pytest.approx(bounds, abs=0.01)
        assert objects.sizes[0] == pytest.approx(objects.outlines[0].area ** 0.5)


def cvat(shapes, name="a.png"):
    return (
        '<?xml version="1.0" encoding="utf-8"?>\n<annotations><version>1.1</version>'
        f'<image id="0" name="{name}" width="80" height="40">{shapes}</image></annotations>'
    )


@pytest.mark.parametrize(
    ("shape", "xy", "bounds"),
    [
        (
            '<points label="t" points="20.5,10;50,30"/><tag label="x"/>',
            [(20.5, 10), (50, 30)],
            None,
        ),
        ('<box label="t" xtl="10" ytl="18" xbr="30" ybr="22"/>', (20, 20), (10, 18, 30, 22)),
        (
            '<box label="t" xtl="10" ytl="18" xbr="30" ybr="22" rotation="90.00"/>',
            (20, 20),
            (18, 10, 22, 30),
        ),
        (
            '<ellipse label="t" cx="20" cy="20" rx="8" ry="2" rotation="90"/>',
            (20, 20),
            (18, 12, 22, 28),
        ),
        ('<polygon label="t" points="10,10;40,10;10,40"/>', (20, 20), (10, 10, 40, 40)),
        ('<polyline label="t" points="10,10;30,10;30,20"/>', (25, 10), None),
        (
            '<polygon label="t" group_id="1" points="10,10;20,10;20,20;10,20"/>'
            '<polygon label="t" group_id="1" points="20,10;30,10;30,20;20,20"/>',
            (20, 15),
            (10, 10, 30, 20),
        ),
        (
            '<skeleton label="t"><points label="1" outside="0" points="10,10"/>'
            '<points label="2" outside="0" points="20,10"/>'
            '<points label="3" outside="1" points="70,30"/></skeleton>',
            (15, 10),
            None,
        ),
    ],
)
def test_cvat_shapes(shape, xy, bounds):
    objects = objects_in("annotations.xml", cvat(shape))
    assert_object(objects, xy, bounds)
    assert set(objects.classes) == {"t"}


def test_a_cvat_mask():
    mask = '<mask label="t" rle="0, 5, 3, 1, 3" left="10" top="20" width="4" height="3"/>'
    assert objects_in("annotations.xml", cvat(mask)).outlines[0].equals(MASK_OUTLINE)


@pytest.mark.parametrize("names", [("frame_000000", "frame_000001"), ("north", "south")])
def test_a_cvat_track_is_an_object_in_each_frame_that_shows_it(image, names):
    image.unlink()
    for name in names:
        picture(f"images/{name}.PNG")
    write(
        Path("annotations.xml"),
        "<annotations><meta><task><size>2</size></task></meta>"
        '<track id="0" label="ship"><points frame="0" outside="0" points="10,10"/>'
        '<points frame="1" outside="1" points="10,10"/></track>'
        '<track id="1" label="ship"><points frame="1" outside="0" points="30,20"/></track>'
        "</annotations>",
    )
    images = {Path(i.scene.source).stem: i.objects.xy.tolist() for i in loaded()[0].split("all")}
    assert images == {names[0]: [[10, 10]], names[1]: [[30, 20]]}


def test_cvat_subsets_are_splits_and_may_repeat_names(image):
    image.unlink()
    entries = ""
    for x, subset in enumerate(("Train", "Validation"), 10):
        picture(f"images/{subset}/a.png")
        entries += f'<image name="a.png" subset="{subset}"><points points="{x},5"/></image>'
    write(Path("annotations.xml"), f"<annotations>{entries}</annotations>")
    assert [(i.split, i.objects.xy[0, 0]) for i in loaded()[0].images] == [
        ("train", 10),
        ("val", 11),
    ]


def labelme(*shapes):
    return {
        "version": "5.5.0",
        "shapes": [{"label": "t", "group_id": None} | shape for shape in shapes],
        "imagePath": "..\\pictures\\a.png",
        "imageData": None,
        "imageHeight": 40,
        "imageWidth": 80,
    }


@pytest.mark.parametrize(
    ("kind", "points", "xy", "bounds"),
    [
        ("point", [(20.5, 10)], (20.5, 10), None),
        ("points", [(20, 10), (30, 10)], [(20, 10), (30, 10)], None),
        ("rectangle", [(30, 22), (10, 18)], (20, 20), (10, 18, 30, 22)),
        ("rectangle", [(10, 18), (30, 18), (30, 22), (10, 22)], (20, 20), (10, 18, 30, 22)),
        ("rotation", [(20, 10), (30, 20), (20, 30), (10, 20)], (20, 20), (10, 10, 30, 30)),
        ("circle", [(20, 20), (23, 24)], (20, 20), (15, 15, 25, 25)),
        (None, [(10, 10), (40, 10), (10, 40)], (20, 20), (10, 10, 40, 40)),
        ("line", [(10, 10), (30, 20)], (20, 15), None),
    ],
)
@pytest.mark.parametrize("name", ["a.json", "renamed.json"])
def test_labelme_shapes(name, kind, points, xy, bounds):
    assert_object(objects_in(name, labelme({"shape_type": kind, "points": points})), xy, bounds)


def test_a_labelme_mask():
    stream = io.BytesIO()
    Image.fromarray(MASK).save(stream, "PNG")
    mask = base64.b64encode(stream.getvalue()).decode()
    content = labelme({"shape_type": "mask", "points": [(10, 20), (13, 22)], "mask": mask})
    assert objects_in("a.json", content).outlines[0].equals(MASK_OUTLINE)


def test_labelme_keypoints_and_ignored_ground_are_no_objects():
    content = labelme(
        {"shape_type": "rectangle", "points": [(10, 10), (20, 20)], "group_id": 0},
        {"shape_type": "point", "points": [(11, 11)], "group_id": 0, "label": "nose"},
        {"shape_type": "rectangle", "points": [(40, 0), (80, 40)], "label": "__ignore__"},
    )
    assert objects_in("a.json", content).xy.tolist() == [[15, 15]]
    assert loaded(labelled="all")[0].split("all")[0].ground.area == 40 * 40


def region(value, **more):
    return {"original_width": 80, "original_height": 40, "value": value} | more


def dot(x):
    return region({"x": x, "y": 50, "width": 0.4, "keypointlabels": ["t"]})


def task(*results, image="/data/upload/1/0f3a9c2e-a.png"):
    return {"id": 1, "data": {"image": image}, "annotations": [{"result": list(results)}]}


@pytest.mark.parametrize(
    ("value", "xy", "bounds"),
    [
        ({"x": 25, "y": 25, "width": 0.4}, (20, 10), None),
        ({"x": 25, "y": 25, "width": 25, "height": 10}, (30, 12), (20, 10, 40, 14)),
        ({"x": 25, "y": 25, "width": 25, "height": 10, "rotation": 90}, (18, 20), (16, 10, 20, 30)),
        ({"x": 25, "y": 50, "radiusX": 10, "radiusY": 10}, (20, 20), (12, 16, 28, 24)),
        ({"points": [(12.5, 25), (50, 25), (12.5, 100)]}, (20, 20), (10, 10, 40, 40)),
    ],
)
@pytest.mark.parametrize("form", ["json", "json-min", "storage", "class apart"])
def test_label_studio_shapes(form, value, xy, bounds):
    whole = task(region(value | {"rectanglelabels": ["t"]}))
    flat = region(value) | value | {"keypointlabels": ["t"]}
    content = {
        "json": [whole],
        "json-min": [whole["data"] | {"annotation_id": 1, "label": [flat]}],
        "storage": whole["annotations"][0] | {"task": {"data": whole["data"]}},
        "class apart": [task(region(value, id="r"), region(value | {"labels": ["t"]}, id="r"))],
    }
    objects = objects_in("project.json", content[form])
    assert_object(objects, xy, bounds)
    assert objects.classes.tolist() == ["t"]


def test_each_patch_of_a_label_studio_brush_is_an_object():
    painted = np.zeros((40, 80), np.uint8)
    painted[20:23, 10:14], painted[5:7, 50:52], painted[7, 52] = MASK * 255, 255, 255
    values = np.repeat(painted.ravel(), 4)
    bits = f"{len(values):032b}{7:05b}" + "".join(f"{size - 1:04b}" for size in (3, 4, 8, 16))
    for value, run_of in groupby(values.tolist()):
        bits += f"111{len(list(run_of)) - 1:016b}{value:08b}"
    rle = np.packbits([int(bit) for bit in bits]).tolist()
    objects = objects_in("project.json", [task(region({"format": "rle", "rle": rle}))])
    assert sorted(shapely.area(objects.outlines)) == [5, 6]
    assert any(MASK_OUTLINE.equals(outline) for outline in objects.outlines)


@pytest.mark.parametrize(
    "address",
    [
        "/data/upload/7/0f3a9c2e-plot_1.png",
        "/data/local-files/?d=survey/plot%201.png",
        "https://example.com/plot%201.png?signature=secret",
        "s3://bucket/plot 1.png",
    ],
)
def test_label_studio_addresses(image, address):
    image.rename("plot 1.png")
    assert objects_in("project.json", [task(dot(25), image=address)]).xy.tolist() == [[20, 20]]


def test_label_studio_uses_one_annotation_and_no_prediction():
    picture("skipped.png")
    first = task() | {"predictions": [{"result": [dot(90)]}]}
    first["annotations"] = [
        {"result": [dot(50)], "updated_at": "2024-02-01"},
        {"result": [dot(25)], "updated_at": "2024-01-01"},
        {"result": [], "updated_at": "2024-03-01", "was_cancelled": True},
    ]
    skipped = task(image="skipped.png") | {"annotations": [{"was_cancelled": True}]}
    assert objects_in("project.json", [first, skipped]).xy.tolist() == [[40, 20]]
    dataset, images = loaded()
    assert list(images) == ["a"]
    assert "several annotations" in dataset.notes[0]
    first["annotations"][1]["ground_truth"] = True
    assert objects_in("project.json", [first]).xy.tolist() == [[20, 20]]


BOX = {"bbox": [10, 10, 20, 10]}


@pytest.mark.parametrize(
    ("annotation", "xy", "bounds"),
    [
        (BOX | {"keypoints": [12, 18, 2]}, (12, 18), (10, 10, 30, 20)),
        (BOX | {"keypoints": [0, 0, 0]}, (20, 15), (10, 10, 30, 20)),
        (BOX | {"keypoints": [12, 18, 2, 13, 18, 2]}, (20, 15), (10, 10, 30, 20)),
        ({"bbox": [0, 0, 0, 0], "keypoints": [12, 18, 2]}, (12, 18), None),
        ({"keypoints": [0, 0, 0, 12, 18, 1]}, (12, 18), None),
        ({"bbox": [12, 18, 0, 0]}, (12, 18), None),
        (BOX | {"segmentation": [10, 10, 40, 10, 10, 40]}, (20, 20), (10, 10, 40, 40)),
        ({"segmentation": {"size": [40, 80], "counts": [405, 2, 38, 2]}}, (11, 6), (10, 5, 12, 7)),
    ],
)
def test_coco_shapes(annotation, xy, bounds):
    assert_object(objects_in("coco.json", coco(annotation)), xy, bounds)


def test_a_coco_crowd_is_neither_an_object_nor_background():
    crowd = {
        "bbox": [40, 0, 40, 40],
        "iscrowd": 1,
        "segmentation": {"counts": "0", "size": [40, 80]},
    }
    inside = {"bbox": [50, 10, 10, 10]}
    assert objects_in("coco.json", coco(BOX, inside, crowd)).total == 2
    dataset = loaded()[0]
    assert dataset.dropped == {"marked as a crowd": 1}
    assert sum(image.ground.area for image in dataset.images) == pytest.approx(40 * 40 + 100)
    painted_in_cvat = crowd | {"attributes": {"occluded": False}}
    assert objects_in("coco.json", coco(BOX, painted_in_cvat)).total == 2


def test_coco_annotations_of_an_unlisted_image_are_counted():
    assert objects_in("coco.json", coco(BOX, BOX | {"image_id": 9})).total == 1
    assert loaded()[0].dropped == {"with an unlisted image_id": 1}


@pytest.mark.parametrize(
    ("shape", "keypoints", "xy"),
    [
        ("[1, 3]", "0.45 0.5 2", (36, 20)),
        ("[1, 2]", "0.45 0.5", (36, 20)),
        ("[1, 3]", "0 0 0", (40, 20)),
        ("[2, 2]", "0.45 0.5 0.46 0.5", (40, 20)),
        (None, "0.45 0.5 2 0.46 0.5 1", (40, 20)),
        (None, "0.45 0.5 2", (36, 20)),
    ],
)
def test_yolo_pose(shape, keypoints, xy):
    if shape:
        write(Path("data.yaml"), f"kpt_shape: {shape}\n")
    assert_object(objects_in("a.txt", f"0 0.5 0.5 0.25 0.5 {keypoints}"), xy, (30, 10, 50, 30))


def test_a_csv_of_wkt():
    picture("b.png")
    text = (
        "image_path,label,geometry\n"
        'a.png,t,"POLYGON ((10 10, 40 10, 10 40, 10 10))"\n'
        'a.png,t,"MULTIPOINT ((50 5), (60 5))"\n'
        "b.png,,POLYGON EMPTY\n"
    )
    objects = objects_in("labels.csv", text)
    assert_same_points(objects.xy, [(20, 20), (50, 5), (60, 5)], within=1e-6)
    assert np.nansum(shapely.area(objects.outlines)) == 450
    assert loaded()[1]["b"].objects.total == 0
    with pytest.raises(LabelError, match="line 5"):
        objects_in("labels.csv", text + "a.png,t,POINT (1)\n")


@pytest.mark.parametrize(
    ("name", "once", "extra", "why"),
    [
        ("a.txt", "0 0.25 0.375 0.25 0.25\n", "0 0 0 0 0\n", "with a box of zeros"),
        ("a.txt", "0 0.25 0.375 0.25 0.25\n", "0 .25 .375 .25 .25\n", "marked twice"),
        ("l.csv", "xmin,ymin,xmax,ymax\n10,10,30,20\n", "0,0,0,0\n", "with a box of zeros"),
        ("l.csv", "x,y,class\n19.5,15,oak\n", "19.5,15,Oak\n", "marked twice"),
    ],
)
def test_rows_that_mark_nothing_new_are_dropped_and_counted(name, once, extra, why):
    assert_same_points(objects_in(name, once + extra).xy, (20, 15), within=0.5)
    assert loaded()[0].dropped == {why: 1}


def test_a_stated_size_that_differs_is_noted():
    assert_object(objects_in("a.xml", voc((20, 20, 60, 40), (160, 80))), (20, 15), (10, 10, 30, 20))
    assert "160 × 80 px, but it is 80 × 40 px, so they are rescaled by 0.5" in loaded()[0].notes[0]
    assert_object(objects_in("a.xml", voc((50, 10, 70, 20), (40, 20))), (60, 15), (50, 10, 70, 20))
    assert "not moved" in loaded()[0].notes[0]


def test_refusals_give_advice_that_can_help():
    picture("b.png")
    write(Path("gone.xml"), voc((1, 1, 9, 9)))
    assert_refused(run("info", ".", "--labels", "gone.xml"), "None of the images", "gone")
    Path("a.mat").write_bytes(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM".ljust(400, b"\0"))
    assert_refused(run("info", "a.png", "--labels", "a.mat"), "MATLAB 7.3", "-v7")
    Image.new("RGB", (99, 99)).save("black.png")
    write(Path("black.txt"), "0 0.5 0.5 0.1 0.1")
    assert_refused(run("info", "black.png", "--labels", "black.txt"), "black.png is solid black")


WHOLE_FILES = {
    "c.xml": cvat('<box xtl="1" ytl="2" xbr="9" ybr="8"/><points points="1,2;3,4"/>'),
    "m.json": json.dumps(labelme({"shape_type": "circle", "points": [(9, 9), (9, 5)]})),
    "s.json": json.dumps([task(dot(25), region({"points": [(1, 1), (9, 1), (1, 9)]}))]),
    "o.json": json.dumps(
        coco(BOX | {"keypoints": [12, 18, 2], "segmentation": [[1, 1, 9, 1, 1, 9]]})
    ),
}


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_damaged_export_is_read_or_refused_in_one_line():
    @given(
        st.sampled_from(sorted(WHOLE_FILES)),
        st.integers(0, 400),
        st.integers(0, 6),
        st.sampled_from(["", "null", "[]", "{}", '""', "-1", "1e99", "nan", ",", "9"]),
    )
    def damage(name, start, length, text):
        whole = WHOLE_FILES[name]
        start %= len(whole)
        write(Path(name), whole[:start] + text + whole[start + length :])
        try:
            outcome = str(loaded("a.png", labels=name)[0].counts())
        except LabelError as error:
            outcome = str(error)
        assert len(outcome.splitlines()) == 1

    damage()
