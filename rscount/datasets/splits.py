"""Training, validation and test splits: from lists and folders, else seeded and by ground."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import shapely

from rscount.datasets.folder import Folder, read_text, split_named
from rscount.datasets.ground import adjoining_groups, group_points, group_within
from rscount.datasets.types import LabelledImage
from rscount.errors import LabelError
from rscount.imagery.pixels import Floats, Mask
from rscount.imagery.shapes import carry_points

HELD_OUT = 0.15
"""The share of validation, and of test, where the data set names no splits."""
_FEWEST_GROUPS = 5
_LARGEST_GROUP = 0.4
_CELLS = 20
_Box = tuple[float, float, float, float]


def listed_splits(folder: Folder) -> dict[Path, str]:
    """What `train.txt`, `val.txt` and `test.txt` say."""
    splits: dict[Path, str] = {}
    for file in folder.files:
        split = split_named(file.stem) if file.suffix.lower() == ".txt" else None
        if split is None or folder.find_image(file.stem, file):
            continue
        for name in filter(None, map(str.strip, read_text(file).splitlines())):
            image = folder.find_image(name, file)
            if image is not None and splits.setdefault(image, split) != split:
                raise LabelError(
                    f"{image.name} is listed for both {splits[image]} and {split}. Keep it in one "
                    "list."
                )
    return splits


def complete_splits(images: list[LabelledImage], val_share: float) -> list[LabelledImage]:
    """Give every image a split. The result never depends on `--seed`, so every command agrees."""
    given = {image.split for image in images}
    if given == {None}:
        return _divide(images, {"val": HELD_OUT, "test": HELD_OUT})
    if "val" in given or "train" not in given:
        return images
    training = [image for image in images if image.split == "train"]
    return _divide(training, {"val": val_share}) + [i for i in images if i.split != "train"]


def _divide(images: list[LabelledImage], shares: dict[str, float]) -> list[LabelledImage]:
    groups = adjoining_groups(images)
    weights = np.array([sum(image.objects.total for image in group) for group in groups], float)
    weights /= max(weights.sum(), 1)
    is_mosaic = np.array([len(group) > 1 for group in groups]) | (len(groups) < 10)
    if (
        np.count_nonzero(weights) >= _FEWEST_GROUPS
        and (weights * is_mosaic).max() <= _LARGEST_GROUP
    ):
        names = _deal(weights > 0, shares)
        return [replace(i, split=name) for g, name in zip(groups, names, strict=True) for i in g]

    # Too few separate places: cut each into cells that hold as many objects.
    cells = [
        (index, box, filled)
        for index, (group, weight) in enumerate(zip(groups, weights, strict=True))
        for box, filled in _cut(_bounds(group), group_points(group), round(_CELLS * weight))
    ]
    names = _deal(np.array([filled for *_, filled in cells]), shares)
    boxes: dict[tuple[int, str], list[shapely.Polygon]] = {}
    for (index, box, _), name in zip(cells, names, strict=True):
        boxes.setdefault((index, name), []).append(shapely.box(*box))
    return [
        replace(part, split=name)
        for (index, name), own in boxes.items()
        for part in group_within(groups[index], shapely.union_all(own))
    ]


def _deal(has_objects: Mask, shares: dict[str, float]) -> list[str]:
    """A split for each unit. Each split gets objects where there are enough, training first."""
    order = np.random.RandomState(0).permutation(len(has_objects)).tolist()  # Frozen by NumPy.
    filled = [unit for unit in order if has_objects[unit]]
    names = dict(zip(filled, ("train", *shares), strict=False))
    rest = (unit for unit in order if unit not in filled[: len(shares) + 1])
    for name, share in shares.items():
        for _ in range(int(share * len(order) + 1e-9) - 1):
            names[next(rest)] = name
    return [names.get(unit, "train") for unit in range(len(order))]


def _bounds(group: list[LabelledImage]) -> _Box:
    frame = group[0].scene.georeference
    corners = np.vstack(
        [
            carry_points(
                shapely.get_coordinates(image.ground.envelope), image.scene.georeference, frame
            )
            for image in group
        ]
    )
    (left, top), (right, bottom) = corners.min(0) - 8, corners.max(0) + 8
    return left, top, right, bottom


def _cut(box: _Box, xy: Floats, cells: int) -> list[tuple[_Box, bool]]:
    """`box` halved again and again across its labels' longer side, and whether each has any."""
    if cells < 2 or len(xy) < 2:
        return [(box, len(xy) > 0)]
    axis = int(np.ptp(xy, axis=0).argmax())
    values = np.unique(xy[:, axis])
    at = max(1, len(values) * (cells // 2) // cells)
    edge = float(values[at - 1 : at + 1].mean())
    left, top, right, bottom = box
    low = (left, top, right, edge) if axis else (left, top, edge, bottom)
    high = (left, edge, right, bottom) if axis else (edge, top, right, bottom)
    is_low = xy[:, axis] < edge
    return _cut(low, xy[is_low], cells // 2) + _cut(high, xy[~is_low], cells - cells // 2)
