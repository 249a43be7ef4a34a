"""Label files as the published data sets write them."""

from pathlib import Path

import numpy as np
from drawn import draw, save_picture, write
from scipy.io import savemat

from rscount.datasets.loading import DataOptions, load_dataset

POINTS = np.array([(20.0, 10.0), (50.5, 30.25)])
PIXELS = draw(80, 40, POINTS)


def picture(name):
    return save_picture(Path(name), PIXELS)


def loaded(data=".", **options):
    dataset = load_dataset(data, DataOptions(**options))
    return dataset, {Path(image.scene.source).stem: image for image in dataset.images}


def sizes(dataset):
    return [len(dataset.split(name)) for name in ("train", "val", "test")]


def coco(*annotations):
    return {
        "images": [{"id": 1, "file_name": "a.png"}],
        "categories": [{"id": 1, "name": "t"}],
        "annotations": [{"image_id": 1, "category_id": 1} | each for each in annotations],
    }


def voc(box, size=(0, 0)):
    return (
        "<annotation><size><width>{}</width><height>{}</height></size><object><name>t</name>"
        "<bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox></object>"
        "</annotation>"
    ).format(*size, *box)


def write_rsoc_points(path, points):
    """`center` is a cell whose first element holds the points."""
    cell = np.empty((1, 2), object)
    cell[0, 0] = np.asarray(points, float) if len(points) else np.zeros((0, 0))
    cell[0, 1] = np.array([[len(points)]])
    path.parent.mkdir(parents=True, exist_ok=True)
    savemat(path, {"center": cell})


def write_dota(path, objects, header="imagesource:GoogleEarth\r\ngsd:null\r\n"):
    """`objects` are (x, y, category). Each box is a diamond around its point."""
    lines = (
        f"{x - 4} {y} {x} {y - 6} {x + 4} {y} {x} {y + 6} {name} {number % 2}\r\n"
        for number, (x, y, name) in enumerate(objects)
    )
    write(path, header + "".join(lines))
