"""RSOC buildings, ShanghaiTech and UCF-QNRF: one MATLAB file of points for each image."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from rscount.datasets.folder import Folder
from rscount.datasets.formats.dota import rsoc_lists
from rscount.datasets.types import Reading
from rscount.errors import LabelError, reason
from rscount.support.class_names import UNNAMED
from rscount.vector.layers import check_label_file
from rscount.vector.objects import Objects

_KEYS = ("center", "image_info", "annPoints")


def detect(folder: Folder) -> list[list[Path]]:
    files = folder.with_ending({".mat"})
    # RSOC keeps its ships and vehicles in another layout, in the same download.
    if not files or (folder.wanted != ["building"] and rsoc_lists(folder)):
        return []
    return [files]


def read(folder: Folder, files: list[Path]) -> Reading:
    pairs = folder.pair_one(files, _image_stem)
    contents = {image: _points(file) for image, file in pairs.items()}
    is_rsoc = any(key == "center" for key, _ in contents.values())
    name = "building" if is_rsoc else UNNAMED
    reading = Reading(
        "RSOC buildings" if is_rsoc else "MATLAB points",
        {image: Objects.at(points, name) for image, (_, points) in contents.items()},
        list(pairs.values()),
        curated=True,
        val_share=0.2,  # The paper's 241 of 1,205.
    )
    for file in folder.strays(files, pairs.values()) if pairs else files:
        reading.miss(_image_stem(file), 0)
    return reading


def _image_stem(file: Path) -> str:
    return re.sub("^GT_|_ann$", "", file.stem)


def _points(file: Path) -> tuple[str, Any]:
    from scipy.io import loadmat

    check_label_file(file)
    try:
        variables = loadmat(file, variable_names=_KEYS)
    except NotImplementedError as error:
        raise LabelError(
            f"{file} is a MATLAB 7.3 file, which rscount does not read. Load it in MATLAB and "
            "save it again with `save(name, '-v7')`."
        ) from error
    except Exception as error:  # SciPy raises half a dozen unrelated types on a damaged file.
        raise LabelError(f"Cannot read {file}: {reason(error)}. Get a whole copy.") from error
    key = next((key for key in _KEYS if key in variables), None)
    if key is None:
        raise LabelError(f"{file} has none of {', '.join(_KEYS)}. Save its points under one.")
    value = variables[key]
    while value.size and value.dtype.kind in "OV":  # Cells and structs, first element first.
        value = np.asarray((value[value.dtype.names[0]] if value.dtype.names else value).flat[0])
    if value.size and (value.ndim != 2 or value.shape[1] != 2 or value.dtype.kind not in "iuf"):
        raise LabelError(f"{key} in {file} is not a list of x, y points. Save it as N×2 numbers.")
    return key, value if value.size else ()
