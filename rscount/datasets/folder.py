"""The files of a data set, and which label belongs to which image."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import takewhile
from operator import eq
from pathlib import Path, PureWindowsPath

from rscount.datasets.types import UNNAMED
from rscount.errors import LabelError, reason
from rscount.imagery.files import is_raster, list_files
from rscount.imagery.scene import Scene
from rscount.layers import check_label_file, split_layer_name

_SPLIT_WORDS = {
    "train": "train", "training": "train",
    "val": "val", "valid": "val", "validation": "val",
    "test": "test", "testing": "test",
}  # fmt: skip
_SPLIT_NAME = re.compile(
    rf"(?:instances_)?({'|'.join(_SPLIT_WORDS)})(?:[_-]?(?:data|images|labels|set|\d{{4}}))?"
)


def split_named(name: str) -> str | None:
    """The split that a folder or a file stem such as `train_data` or `valid` stands for."""
    match = _SPLIT_NAME.fullmatch(name.lower())
    return _SPLIT_WORDS[match[1]] if match else None


def loosely(name: str) -> str:
    """A name without the differences of case and accent encoding that file systems introduce."""
    return unicodedata.normalize("NFC", name).strip().casefold()


def class_name(text: str) -> str:
    """A name as typed, without the spaces and character widths that differ unseen."""
    return " ".join(unicodedata.normalize("NFKC", text).split()) or UNNAMED


def class_key(name: str) -> str:
    return re.sub(r"[ _]", "-", class_name(name).casefold())


def class_group(text: str) -> tuple[str, list[str]]:
    """The name and the members of `vehicle=car,bus`. Any other text is a class of its own."""
    name, _, members = text.partition("=")
    return (class_name(name), members.split(",")) if name and members else (text, [text])


def read_text(path: Path) -> str:
    check_label_file(path)
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeError as error:
        raise LabelError(f"{path} is not UTF-8 text. Save it again as UTF-8.") from error
    except OSError as error:
        raise LabelError(f"Cannot read {path}: {reason(error)}. Check the file.") from error
    return text


def _shared_start(a: Sequence[str], b: Sequence[str]) -> int:
    return sum(takewhile(bool, map(eq, a, b)))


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
        self.root = data if data.is_dir() else data.parent
        self.wanted = [class_key(member) for text in classes for member in class_group(text)[1]]
        self._gsd = gsd
        self._scenes: dict[Path, Scene] = {}
        if data.is_dir():
            self.files = list_files(data)
            self.images = [file for file in self.files if is_raster(file)]
        else:
            self.files = sorted(
                f for f in self.root.iterdir() if loosely(f.stem) == loosely(data.stem)
            )
            self.images = [data]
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
        for image in self.images:
            for name in {loosely(image.stem), loosely(image.name)}:
                self._by_name[name].append(image)

    def scene(self, image: Path) -> Scene:
        if image not in self._scenes:
            with Scene(str(image), self._gsd) as scene:
                self._scenes[image] = scene
        return self._scenes[image]

    def with_ending(self, endings: Collection[str]) -> list[Path]:
        return [file for file in self.label_files if file.suffix.lower() in endings]

    def find_image(self, reference: str, seen_in: Path) -> Path | None:
        """The image that a file calls `reference`: a stem, a name or a path from any machine."""
        given = PureWindowsPath(reference.strip())
        candidates = self._by_name.get(loosely(given.name), [])
        if not candidates and is_raster(Path(given.name)):  # The images were converted since.
            candidates = self._by_name.get(loosely(given.stem), [])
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
                f"{seen_in} could mean {best} or {second}. Rename one, or keep each image's "
                "labels in that image's folder."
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

    def split_folder(self, image: Path) -> str | None:
        folders = reversed(image.parent.relative_to(self.root).parts)
        return next(filter(None, map(split_named, folders)), None)
