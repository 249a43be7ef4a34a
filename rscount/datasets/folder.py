"""The files of a data set, and which label belongs to which image."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from itertools import takewhile
from operator import eq
from pathlib import Path, PureWindowsPath

from rscount.datasets.by_products import set_aside_by_products
from rscount.datasets.labelled_area import is_whole_chip
from rscount.errors import LabelError, SceneError
from rscount.imagery.files import is_raster, list_files
from rscount.imagery.scene import Scene
from rscount.imagery.selection import describe_left_out, select_imagery
from rscount.imagery.web_tiles import Tile, find_tile_sets, place_tile
from rscount.support.class_names import class_group, class_key
from rscount.vector.layers import check_label_file, split_layer_name

_SPLIT_WORDS = {
    "train": "train", "training": "train",
    "val": "val", "valid": "val", "validation": "val",
    "test": "test", "testing": "test",
}  # fmt: skip
_SPLIT_NAME = re.compile(
    rf"(?:instances_)?({'|'.join(_SPLIT_WORDS)})(?:[_-]?(?:data|images|labels|set|\d{{4}}))?"
)

_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}(-|__)")
"""What Label Studio puts before the name of each uploaded image, in all of its exports."""


def split_named(name: str) -> str | None:
    """The split that a folder or a file stem such as `train_data` or `valid` stands for."""
    match = _SPLIT_NAME.fullmatch(name.lower())
    return _SPLIT_WORDS[match[1]] if match else None


def loosely(name: str) -> str:
    """A name without the differences of case and accent encoding that file systems introduce."""
    return unicodedata.normalize("NFC", name).strip().casefold()


def _as_uploaded(name: str) -> str:
    """A name without what a labelling server changes in it."""
    return re.sub(r"[^\w.-]", "", _UPLOAD_PREFIX.sub("", loosely(name)).replace(" ", "_"))


def _shared_start(a: Sequence[str], b: Sequence[str]) -> int:
    return sum(takewhile(bool, map(eq, a, b, strict=False)))


class Folder:
    """A folder or one raster, with the label files in it or those that `--labels` names."""

    def __init__(
        self,
        data: Path,
        labels: str | None,
        classes: Sequence[str],
        gsd: float | None,
        ignored: Path | None,
    ) -> None:
        if not data.exists():
            raise LabelError(
                f"{data} does not exist. Give a folder of labelled imagery, or a raster."
            )
        if data.suffix.lower() in (".yaml", ".yml"):  # As YOLO's trainers are given a data set.
            data = data.parent
        self.root = data if data.is_dir() else data.parent
        self.wanted = [class_key(member) for text in classes for member in class_group(text)[1]]
        self._gsd = gsd
        self._scenes: dict[Path, Scene] = {}
        self.without_nodata: set[Scene] = set()
        """The scenes that are already known to have none."""
        self.notes: list[str] = []
        self.consulted: list[Path] = []
        """The files that gave class names or splits."""
        self.json_keys: dict[Path, frozenset[str]] = {}
        """Kept for the formats, which each ask what a JSON file holds."""
        if data.is_dir():
            self.files, self.notes = set_aside_by_products(list_files(data), data)
            rasters = [file for file in self.files if is_raster(file)]
        else:
            self.files = sorted(
                f for f in self.root.iterdir() if loosely(f.stem) == loosely(data.stem)
            )
            rasters = [data]
        self._tiles: dict[str, Tile] = {}
        self.tile_sets = find_tile_sets(map(str, rasters))
        for tile_set in self.tile_sets:
            self._tiles |= tile_set.tiles
        self.images = self._imagery(rasters) if data.is_dir() else rasters
        if not self.images:
            raise LabelError(f"{data} holds no rasters. Give the folder that holds the imagery.")

        self.labels = labels
        self.named_file: Path | None = None
        self.label_files = self.files
        if labels is not None:
            path = split_layer_name(labels)[0]
            check_label_file(path)
            self.label_files = list_files(path) if path.is_dir() else [path]
            self.named_file = None if path.is_dir() else path
        if ignored is not None and self.named_file is None:
            self.label_files = [file for file in self.label_files if not ignored.samefile(file)]

        self._by_name: dict[str, list[Path]] = defaultdict(list)
        self._by_uploaded_name: dict[str, list[Path]] = defaultdict(list)
        for image in self.images:
            for name in {loosely(image.stem), loosely(image.name)}:
                self._by_name[name].append(image)
                self._by_uploaded_name[_as_uploaded(name)].append(image)

    def _imagery(self, rasters: list[Path]) -> list[Path]:
        """`rasters` without those whose content shows them to be masks, heights or copies."""
        for raster in rasters:
            with suppress(SceneError):  # It is raised again if the raster turns out to be used.
                self.scene(raster)
        kept, left_out = select_imagery(list(self._scenes.values()))
        if left_out:
            self.notes.append(f"Not imagery, and so not used: {describe_left_out(left_out)}.")
        others = set(self._scenes.values()) - set(kept)
        return [raster for raster in rasters if self._scenes.get(raster) not in others]

    def scene(self, image: Path) -> Scene:
        if image not in self._scenes:
            with Scene(str(image), self._gsd) as scene:
                if tile := self._tiles.get(scene.source):
                    place_tile(scene, tile)
                # Telling a fourth band from alpha has just decoded it, so this costs little now.
                if len(scene.bands.colours) > 3 and scene.dtype == "uint8" and is_whole_chip(scene):
                    self.without_nodata.add(scene)
                self._scenes[image] = scene
        return self._scenes[image]

    def readable_scenes(self) -> list[Scene]:
        """Those of the images that opened, whether they have labels or not."""
        return [self._scenes[image] for image in self.images if image in self._scenes]

    def with_ending(self, endings: Collection[str]) -> list[Path]:
        return [file for file in self.label_files if file.suffix.lower() in endings]

    def find_image(self, reference: str, seen_in: Path) -> Path | None:
        """The image that a file calls `reference`: a stem, a name or a path from any machine."""
        given = PureWindowsPath(reference.strip())
        candidates = self._by_name.get(loosely(given.name), [])
        if not candidates and is_raster(Path(given.name)):  # The images were converted since.
            candidates = self._by_name.get(loosely(given.stem), [])
        if not candidates and _UPLOAD_PREFIX.match(given.name):
            candidates = self._by_uploaded_name.get(_as_uploaded(given.name), [])
        if len(candidates) < 2:
            return candidates[0] if candidates else None

        def closeness(image: Path) -> tuple[int, ...]:
            folders = image.parent.parts
            splits = set(map(split_named, folders)) - {None}
            return (
                _shared_start(folders[::-1], given.parent.parts[::-1]),
                len(set(folders) & set(seen_in.parent.parts)),
                _shared_start(folders, seen_in.parent.parts),
                split_named(seen_in.stem) in splits,
                given.name in (image.stem, image.name),
            )

        best, second = sorted(candidates, key=closeness, reverse=True)[:2]
        if closeness(best) == closeness(second):
            raise LabelError(
                f"{seen_in} could mean {best} or {second}. Give the folder of the right images "
                "as the data and name the labels with --labels, or keep each image's labels in "
                "that image's folder."
            )
        return best

    def pair(
        self, files: Iterable[Path], stem_of: Callable[[Path], str] = lambda file: file.stem
    ) -> dict[Path, list[Path]]:
        """For each image, the files that are named after it."""
        pairs = defaultdict(list)
        for file in files:
            is_the_only_choice = file == self.named_file and len(self.images) == 1
            image = self.images[0] if is_the_only_choice else self.find_image(stem_of(file), file)
            if image is not None:
                pairs[image].append(file)
        return pairs

    def pair_one(
        self, files: Iterable[Path], stem_of: Callable[[Path], str] = lambda file: file.stem
    ) -> dict[Path, Path]:
        pairs = self.pair(files, stem_of)
        for image, (first, *others) in pairs.items():
            if others:
                raise LabelError(
                    f"Both {first} and {others[0]} could be the labels of {image.name}. "
                    "Name the right file or folder with --labels."
                )
        return {image: files[0] for image, files in pairs.items()}

    def label_sets(self, files: list[Path]) -> list[list[Path]]:
        """Those of `files` that are named after images as one set, and each other one alone."""
        paired = [file for own in self.pair(files).values() for file in own]
        # One file that happens to have an image's name makes no pattern for its neighbours.
        together = paired + self.strays(files, paired) if len(paired) > 1 else paired
        alone = [[file] for file in sorted(set(files) - set(together))]
        return [together, *alone] if together else alone

    def strays(self, files: Iterable[Path], paired: Collection[Path]) -> list[Path]:
        """Those of `files` that lie among the `paired` ones, but are named after no image."""
        places = {(file.parent, file.suffix) for file in paired}
        used = set(paired)
        return [f for f in files if f not in used and (f.parent, f.suffix) in places]

    def split_folder(self, image: Path) -> str | None:
        folders = reversed(image.parent.relative_to(self.root).parts)
        return next(filter(None, map(split_named, folders)), None)
