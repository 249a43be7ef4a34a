"""The splits that a data set names itself: in `data.yaml`, in lists, or by its folders."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

import yaml

from rscount.datasets.folder import Folder, split_named
from rscount.datasets.types import SPLITS, Reading
from rscount.errors import LabelError, reason
from rscount.support.wording import counted
from rscount.vector.text_files import read_text


class NamedSplits(NamedTuple):
    of_image: dict[Path, str | None]
    """For every image of the folder."""
    listed: set[Path]
    """The images that a list names one by one, and so vouches for."""


def named_splits(folder: Folder, reading: Reading) -> NamedSplits:
    """What the labels say comes first, then `data.yaml`, then the lists, then the folders."""
    by_folder = {image: folder.split_folder(image) for image in folder.images}
    if reading.splits:
        return NamedSplits(by_folder | reading.splits, set())
    if from_yaml := _yaml_splits(folder, reading):
        return from_yaml
    listed = _listed_splits(folder)
    if listed:
        return NamedSplits({image: listed.get(image) for image in folder.images}, set(listed))
    return NamedSplits(by_folder, set())


def yaml_settings(folder: Folder, key: str) -> Iterator[tuple[Path, Any]]:
    """Each YAML file that sets `key`, with its value. Those beside the labels come first."""
    for file in dict.fromkeys([*folder.label_files, *folder.files]):
        if file.suffix.lower() in (".yaml", ".yml") and (value := _read_yaml(file, key).get(key)):
            yield file, value


def _read_yaml(file: Path, key: str) -> dict[str, Any]:
    if key.encode() not in file.read_bytes():  # Some other program's settings.
        return {}
    try:
        # The base loader keeps every value as text, so a class called `no` or `1` stays that.
        content = yaml.load(read_text(file), yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise LabelError(
            f"Line {line} of {file} is not YAML: {error.problem}. Correct it."
        ) from error
    except (yaml.YAMLError, RecursionError) as error:
        raise LabelError(f"Cannot read {file}: {reason(error)}. Correct it.") from error
    return content if isinstance(content, dict) else {}


def _listed_splits(folder: Folder) -> dict[Path, str]:
    """What `train.txt`, `val.txt` and `test.txt` say."""
    splits: dict[Path, str] = {}
    for file in folder.files:
        split = split_named(file.stem) if file.suffix.lower() == ".txt" else None
        if split is None or folder.find_image(file.stem, file):
            continue
        for image in _images_in_list(file, folder):
            if splits.setdefault(image, split) != split:
                raise LabelError(
                    f"{image.name} is listed for both {splits[image]} and {split}. Keep it in one "
                    "list."
                )
    return splits


def _images_in_list(file: Path, folder: Folder) -> list[Path]:
    names = filter(None, map(str.strip, read_text(file).splitlines()))
    images = [image for name in names if (image := folder.find_image(name, file))]
    if images:
        folder.consulted.append(file)
    return images


def _yaml_splits(folder: Folder, reading: Reading) -> NamedSplits | None:
    found = {}
    for file, _ in yaml_settings(folder, "train"):
        if splits := _splits_in_yaml(file, folder, reading):
            found[file] = splits
    if not found:
        return None
    (file, splits), *others = found.items()
    for other, different in others:
        if different.of_image != splits.of_image:
            raise LabelError(
                f"{file} and {other} give different splits. Move one out of the folder."
            )
    folder.consulted.append(file)
    return splits


def _splits_in_yaml(file: Path, folder: Folder, reading: Reading) -> NamedSplits | None:
    settings = _read_yaml(file, "train")
    members: dict[str, set[Path]] = defaultdict(set)
    listed: set[Path] = set()
    for key, value in settings.items():
        split = split_named(key)
        entries = value if isinstance(value, list) else [value]
        for entry in entries:
            if split is None or not isinstance(entry, str) or not entry:
                continue
            path = _locate(entry, str(settings.get("path", "")), file)
            if path is None:
                if split != "test":  # Exports name a test folder whether there is one or not.
                    reading.note(f"{file} names {entry} for {split}, which is not there.")
            elif path.is_dir():
                members[split] |= {image for image in folder.images if image.is_relative_to(path)}
            else:
                images = _images_in_list(path, folder)
                members[split].update(images)
                listed.update(images)
    if not members["train"]:
        return None
    for split in ("val", "test"):
        if members[split] >= members["train"]:
            reading.note(f"{file} names the training images for {split} too, which is ignored.")
            members[split] -= members["train"]
        elif shared := members[split] & members["train"]:
            reading.note(f"Kept for {split}: {counted(len(shared), 'image')} named for train too.")
    of_image = {image: split for split in SPLITS for image in members[split]}
    if members["test"] == members["val"]:
        of_image |= dict.fromkeys(members["val"], "val")
    unnamed = {split for split in SPLITS if not members[split]}
    by_folder = {image: folder.split_folder(image) for image in folder.images}
    others = {image: split if split in unnamed else None for image, split in by_folder.items()}
    return NamedSplits(others | of_image, listed)


def _locate(entry: str, base: str, file: Path) -> Path | None:
    """Where a path of the YAML `file` is now. It may be from another machine, or another depth."""
    given = PureWindowsPath(base, entry)
    parts = [part for part in given.parts if part not in ("..", given.anchor)]
    # A split's name must stay, or any `images` folder would stand for `valid/images`.
    fewest = 2 if split_named(PureWindowsPath(entry).parent.name) else 1
    for start in range(max(len(parts) - fewest, 0) + 1):
        if (path := file.parent.joinpath(*parts[start:])).exists():
            return path
    return None
