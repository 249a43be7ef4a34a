"""The splits that a data set does not name: seeded, and with no ground in two of them."""

import re
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
import shapely
from numpy.typing import NDArray

from rscount import limits
from rscount.datasets.classes import count_classes
from rscount.datasets.labelled_area import adjoining_groups, group_points, group_within
from rscount.datasets.types import LabelledImage, Reading
from rscount.imagery.pixels import Floats, Mask
from rscount.imagery.shapes import carry_points
from rscount.support.class_names import class_key
from rscount.support.wording import counted

HELD_OUT = 0.15
"""The share of validation, and of test, where the data set names no splits."""
_FEWEST_GROUPS = 5
_LARGEST_GROUP = 0.4
_CELLS = 20
_LEAST_TRAINED = 1 / 3
"""Of each class. Half of training's usual share, so that only a real accident is put right."""
_COPY = re.compile(r"(.+)\.rf\.[0-9a-zA-Z]{20,}")
"""Roboflow's name for each augmented copy of a photo."""
_Box = tuple[float, float, float, float]


def complete_splits(images: list[LabelledImage], reading: Reading) -> list[LabelledImage]:
    """Give every image a split. The result never depends on `--seed`, so every command agrees."""
    given = {image.split for image in images}
    if given == {None}:
        return _divide(images, {"val": HELD_OUT, "test": HELD_OUT}, reading)
    images = _without_leaked_copies(images, reading)
    if "val" in given or "train" not in given:
        return images
    training = [image for image in images if image.split == "train"]
    others = [image for image in images if image.split != "train"]
    return _divide(training, {"val": reading.val_share}, reading) + others


def _photo(image: LabelledImage) -> str | None:
    """The photo that an image is a copy of, where its name says so."""
    match = _COPY.fullmatch(Path(image.scene.source).stem)
    return match[1] if match else None


def _without_leaked_copies(images: list[LabelledImage], reading: Reading) -> list[LabelledImage]:
    held_out = {_photo(image) for image in images if image.split != "train"} - {None}
    kept = [image for image in images if image.split != "train" or _photo(image) not in held_out]
    leaked = len(images) - len(kept)
    if not leaked:
        return images
    said = f"{counted(leaked, 'training image')} with the name of a validation or test photo"
    if not any(image.split == "train" for image in kept):
        reading.note(f"Kept {said}. If they are copies, the scores are too good.")
        return images
    reading.note(f"Left out {said}.")
    return kept


def _divide(
    images: list[LabelledImage], shares: dict[str, float], reading: Reading
) -> list[LabelledImage]:
    by_photo: dict[str | int, list[LabelledImage]] = defaultdict(list)
    places = adjoining_groups(images)
    for number, place in enumerate(places):
        by_photo[_photo(place[0]) or number] += place
    groups = list(by_photo.values())
    has_copies = len(groups) < len(places)  # Copies are turned and warped, so they cannot be cut.
    if has_copies:
        reading.note("The augmented copies of each photo are kept in one split.")
    weights = np.array([sum(image.objects.total for image in group) for group in groups], float)
    weights /= max(weights.sum(), 1)
    is_mosaic = np.array([len(group) > 1 for group in groups]) | (len(groups) < 10)
    if has_copies or (
        np.count_nonzero(weights) >= _FEWEST_GROUPS
        and (weights * is_mosaic).max() <= _LARGEST_GROUP
    ):
        names = _train_every_class(_deal(weights > 0, shares), groups)
        return [replace(i, split=name) for g, name in zip(groups, names, strict=True) for i in g]

    # Too few separate places: cut each into cells that hold as many objects.
    cells = [
        (index, box, filled)
        for index, (group, weight) in enumerate(zip(groups, weights, strict=True))
        for box, filled in _cut(_bounds(group), group_points(group), round(_CELLS * weight))
    ]
    names = _deal(np.array([filled for *_, filled in cells]), shares)
    if len(count_classes(images)) > 1:
        parts = [group_within(groups[index], shapely.box(*box)) for index, box, _ in cells]
        names = _train_every_class(names, parts)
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


def _train_every_class(names: list[str], units: list[list[LabelledImage]]) -> list[str]:
    """The splits of the units, changed where they would leave a class with too little to learn."""
    counts = _class_counts(units)
    splits = np.array(names, object)
    for own in counts.T:
        for unit in np.argsort(-own, kind="stable"):
            if own[splits == "train"].sum() >= _LEAST_TRAINED * own.sum():
                break
            split, splits[unit] = splits[unit], "train"
            if not counts[splits == split].any():  # It was that split's last unit with objects.
                spare = counts[splits == "train"].sum(0) - _LEAST_TRAINED * counts.sum(0)
                can_go = (counts <= spare.clip(0)).all(1) & counts.any(1) & (splits == "train")
                splits[can_go.argmax() if can_go.any() else unit] = split
    return list(splits)


def _class_counts(units: list[list[LabelledImage]]) -> NDArray[np.intp]:
    """Units × classes; with no column where there is one class, or too many to train."""
    uses: list[Counter[str]] = [Counter() for _ in units]
    for own, unit in zip(uses, units, strict=True):
        for name, count in count_classes(unit).items():
            own[class_key(name)] += count
    classes = sorted(set().union(*uses))
    if not 1 < len(classes) <= limits.CLASSES:
        classes = []
    return np.array([[own[name] for name in classes] for own in uses], np.intp)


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
