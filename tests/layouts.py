"""Label files as the published data sets write them."""

import numpy as np
from drawn import write
from scipy.io import savemat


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
