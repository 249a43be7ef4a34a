"""Labelled chips that adjoin, as one image: each is then seen with what lies past its borders."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from rscount.datasets.types import LabelledImage
from rscount.imagery.chip_mosaic import ChipMosaic
from rscount.imagery.joining import join_chips
from rscount.imagery.pixels import Floats
from rscount.imagery.scene import Scene
from rscount.imagery.shapes import areas_of
from rscount.imagery.tone import share_tone
from rscount.vector.objects import Objects


def link_to_mosaics(images: list[LabelledImage], scenes: Sequence[Scene]) -> list[LabelledImage]:
    """The images, each with the mosaic that it is a chip of, whose tone it takes.

    Args:
        images: Of any splits.
        scenes: Theirs, and any others that came with them. Those give context, and no labels.
    """
    joined = join_chips(scenes)
    used = {image.scene for image in images}
    share_tone(scene for scene in joined if not used.isdisjoint(scene.chips))
    mosaics = [scene for scene in joined if isinstance(scene, ChipMosaic)]
    for mosaic in mosaics:
        mosaic.lend_tone()
    mosaic_of = {chip: mosaic for mosaic in mosaics for chip in mosaic.chips}
    return [replace(image, mosaic=mosaic_of.get(image.scene)) for image in images]


def by_mosaic(images: Sequence[LabelledImage]) -> list[list[int]]:
    """The numbers of the images, with those of each mosaic together."""
    groups = defaultdict(list)
    for number, image in enumerate(images):
        groups[image.mosaic or number].append(number)
    return list(groups.values())


def join_images(images: Sequence[LabelledImage]) -> list[LabelledImage]:
    """The images of one split, with the chips of each mosaic as one, labelled where they are."""
    return [join_group([images[number] for number in group]) for group in by_mosaic(images)]


def join_group(chips: Sequence[LabelledImage]) -> LabelledImage:
    """One of the groups of `by_mosaic` as one image."""
    mosaic = chips[0].mosaic
    if mosaic is None:
        return chips[0]
    grounds = [ground_in_mosaic(chip) for chip in chips]
    moved = [chip.objects.moved(partial(np.add, corner_in_mosaic(chip))) for chip in chips]
    objects = Objects.joined(moved)
    # Where chips overlap, each has the labels again, and the first one's are kept.
    owner = np.repeat(np.arange(len(chips)), [own.total for own in moved])
    label, holder = shapely.STRtree(grounds).query(shapely.points(objects.xy), "within")
    is_repeat = np.zeros(objects.total, bool)
    is_repeat[label[holder < owner[label]]] = True
    region = areas_of(shapely.union_all(grounds)).simplify(0)
    is_whole = region.area == mosaic.width * mosaic.height
    return replace(
        chips[0],
        scene=mosaic,
        objects=objects.take(~is_repeat),
        region=None if is_whole else region,
        mosaic=None,
    )


def corner_in_mosaic(chip: LabelledImage) -> Floats:
    assert chip.mosaic is not None
    return chip.mosaic.corner_of(chip.scene)


def ground_in_mosaic(chip: LabelledImage) -> BaseGeometry:
    corner = corner_in_mosaic(chip)
    return shapely.transform(chip.ground, lambda xy: xy + corner)
