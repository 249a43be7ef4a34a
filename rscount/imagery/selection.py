"""Telling imagery from the other rasters that are kept with it."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

import numpy as np

from rscount.imagery.scene import Scene

DENSITY_DESCRIPTION = "Objects in each cell"
"""How the description of a raster from `--density` starts."""
_HEIGHT_WORDS = {"dem", "dsm", "dtm", "chm", "ndsm", "height", "elevation", "hillshade", "ndvi"}
_MASK_WORDS = {"mask", "label", "gt", "truth", "annotation", "segmentation", "seg", "udm"}
_PREVIEW_WORDS = {"thumb", "thumbnail", "preview", "browse", "quicklook"}
_MASK_VALUES = 16
"""A mask has a value for each class, and even dull imagery has more than this."""
_GLANCE = 16
"""Pixels a side at which two pictures are compared: enough for any two places to differ."""
_SAME_PICTURE = 0.98
"""The correlation that survives resizing and JPEG."""


@dataclass(frozen=True)
class LeftOut:
    file: str
    reason: str
    """What the file seems to be, such as "a mask"."""


def select_imagery(
    scenes: Sequence[Scene], named: Collection[str] = ()
) -> tuple[list[Scene], list[LeftOut]]:
    """The scenes that are imagery, in order, and what each of the others seems to be.

    Args:
        scenes: Rasters that were found together. Each is judged beside the others.
        named: The sources that the user named one by one. Their names are not held against them.
    """
    reasons = {s: "a density raster" for s in scenes if DENSITY_DESCRIPTION in s.description}
    rest = [scene for scene in scenes if scene not in reasons]
    words = _words_in_paths([scene for scene in rest if scene.source not in named])
    in_colour = [scene for scene in rest if _is_in_colour(scene)]
    unsuspected = [s for s in rest if not words[s] & (_HEIGHT_WORDS | _MASK_WORDS | _PREVIEW_WORDS)]
    largest = max(map(_pixel_count, unsuspected), default=0)
    for scene in rest:
        is_named = scene.source in named
        if words[scene] & _PREVIEW_WORDS and _pixel_count(scene) < largest:
            reasons[scene] = "a thumbnail"
        elif words[scene] & _MASK_WORDS and unsuspected and _looks_like_a_mask(scene, in_colour):
            reasons[scene] = "a mask"
        elif words[scene] & _HEIGHT_WORDS and unsuspected and not _is_in_colour(scene):
            reasons[scene] = "a height model or an index"
        elif in_colour and not _is_in_colour(scene):
            reason = _judge_one_band(scene, in_colour, is_named=is_named)
            if reason is not None:
                reasons[scene] = reason
    copies = _copies([scene for scene in rest if scene not in reasons])
    reasons |= {scene: reason for scene, reason in copies.items() if scene.source not in named}
    kept = [scene for scene in scenes if scene not in reasons]
    return kept, [LeftOut(scene.name, reasons[scene]) for scene in scenes if scene in reasons]


def describe_left_out(left_out: Sequence[LeftOut], listed: int = 3) -> str:
    """A phrase that names the first `listed` files of `left_out`, each with its reason."""
    phrase = ", ".join(f"{entry.file} ({entry.reason})" for entry in left_out[:listed])
    more = len(left_out) - listed
    return f"{phrase} and {more:,} more" if more > 0 else phrase


def _words_in_paths(scenes: Sequence[Scene]) -> defaultdict[Scene, set[str]]:
    """The words of each path, in the singular, without the folders that all of them share."""
    folders = [Path(scene.source).parent.parts for scene in scenes]
    shared = len(list(takewhile(lambda names: len(set(names)) == 1, zip(*folders, strict=False))))
    words: defaultdict[Scene, set[str]] = defaultdict(set)
    for scene in scenes:
        found = re.findall(r"[A-Z]?[a-z]+|[A-Z]+", " ".join(Path(scene.source).parts[shared:]))
        words[scene] = {word.lower().removesuffix("s") for word in found}
    return words


def _is_in_colour(scene: Scene) -> bool:
    return len(scene.bands.colours) >= 3 and not scene.bands.is_palette


def _pixel_count(scene: Scene) -> int:
    return scene.width * scene.height


def _looks_like_a_mask(scene: Scene, in_colour: Sequence[Scene]) -> bool:
    return (bool(in_colour) and not _is_in_colour(scene)) or _has_few_values(scene)


def _has_few_values(scene: Scene) -> bool:
    with scene:
        return all(len(np.unique(band)) <= _MASK_VALUES for band in scene.sample())


def _judge_one_band(scene: Scene, in_colour: Sequence[Scene], *, is_named: bool) -> str | None:
    """What a raster beside colour imagery is, if it is not a grey photograph."""
    # Cameras write unsigned numbers, so 16 bits alone prove nothing.
    needs_overlap = is_named or scene.dtype == "uint16"
    if _has_few_values(scene):
        reason, needs_overlap = "a mask", is_named
    elif scene.dtype != "uint8":
        reason = "a height model or an index"
    else:
        return None
    if needs_overlap and not any(_covers_centre(other, scene) for other in in_colour):
        return None
    return reason


def _covers_centre(scene: Scene, other: Scene) -> bool:
    if not (scene.georeference.crs and other.georeference.crs):
        return False
    centre = other.georeference.to_map(np.array([[other.width / 2, other.height / 2]]))
    col, row = scene.georeference.to_pixels(centre, other.georeference.crs)[0]
    return bool(0 <= col <= scene.width and 0 <= row <= scene.height)


def _copies(scenes: Sequence[Scene]) -> dict[Scene, str]:
    """Plain pictures that show the same as a better file with the same stem."""
    namesakes = defaultdict(list)
    for scene in scenes:
        namesakes[Path(scene.source).stem].append(scene)
    reasons = {}
    for group in namesakes.values():
        best = max(group, key=lambda s: (s.georeference.kind != "none", _pixel_count(s)))
        for scene in group:
            is_smaller = _pixel_count(scene) < _pixel_count(best)
            is_beside = os.path.dirname(scene.source) == os.path.dirname(best.source)
            is_plain = scene.georeference.kind == "none"
            is_suspect = scene is not best and is_plain and (is_smaller or is_beside)
            if is_suspect and _show_the_same(scene, best):
                reasons[scene] = f"a copy of {best.name}"
    return reasons


def _show_the_same(copy: Scene, original: Scene) -> bool:
    if abs(copy.height - original.height * copy.width / original.width) > 1:
        return False
    with copy, original, np.errstate(invalid="ignore", divide="ignore"):
        glances = [scene.shrunk(_GLANCE).ravel() for scene in (copy, original)]
        return bool(np.corrcoef(glances)[0, 1] >= _SAME_PICTURE)
