"""The files of an export that are neither its imagery nor its labels."""

import re
from collections.abc import Sequence
from pathlib import Path

from rscount.imagery.files import is_raster
from rscount.support.wording import counted

_COPY_WORDS = (
    r"(masks?|labels?|lbl|gt|ground.?truth|annotations?|seg|segmentation\w*|instance\w*|semantic\w*"
    r"|previews?|thumbs?|thumbnails?|vis|viz|visuali[sz]\w+|overlays?|annotated)"
)
_COPY_FOLDER = re.compile(rf"(.*[ _-])?{_COPY_WORDS}([ _-].*)?")
_COPY_NAME = re.compile(rf"(.+?)([ ._-]{_COPY_WORDS})+")
_TRAINER_FOLDER = re.compile(r"(^|/)(runs/(detect|segment|pose|obb|\w+/exp\d*)|wandb|mlruns)/")
"""Where Ultralytics, YOLOv5 and their loggers write plots, predictions and copies of images."""
_TRAINER_SETTINGS = ("args.yaml", "opt.yaml")


def set_aside_by_products(files: list[Path], root: Path) -> tuple[list[Path], list[str]]:
    """The `files` below `root` that may be imagery or labels, and notes on the others."""
    notes = []
    for find, what in (
        (_trainer_output, "a trainer's output"),
        (_copies, "masks or previews of the images"),
    ):
        found = find(files, root)
        others = [file for file in files if file not in found]
        if found and any(map(is_raster, others)):
            notes.append(
                f"Set aside {counted(len(found), 'file')} as {what}, such as {min(found)}."
            )
            files = others
    return files, notes


def _trainer_output(files: Sequence[Path], root: Path) -> set[Path]:
    runs = {file.parent for file in files if file.name in _TRAINER_SETTINGS} - {root}
    written = {
        parent
        for parent in {file.parent for file in files}
        if _TRAINER_FOLDER.search(parent.relative_to(root).as_posix() + "/")
        or runs & {parent, *parent.parents}
    }
    return {file for file in files if file.parent in written}


def _copies(files: Sequence[Path], root: Path) -> set[Path]:
    """The rasters that are named after another one, and marked by a word such as `mask`."""
    rasters = [file for file in files if is_raster(file)]
    marked_folders = {
        parent
        for parent in {raster.parent for raster in rasters}
        if any(_COPY_FOLDER.fullmatch(name.lower()) for name in parent.relative_to(root).parts)
    }
    originals = {raster.stem.lower() for raster in rasters if raster.parent not in marked_folders}
    copies = set()
    for raster in rasters:
        marked_name = _COPY_NAME.fullmatch(raster.stem.lower())
        is_in_marked_folder = raster.parent in marked_folders and raster.stem.lower() in originals
        if is_in_marked_folder or (marked_name and marked_name[1] in originals):
            copies.add(raster)
    return copies
