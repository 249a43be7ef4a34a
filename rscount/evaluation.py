"""`rscount.evaluate`: score a model on labelled imagery, with the code that `predict` runs."""

import csv
import logging
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from rscount.aoi import Aoi
from rscount.cores import available_cores
from rscount.counting.engine import Engine, thresholds_for
from rscount.counting.runtime import cpu_runtime
from rscount.counting.scaling import view_scenes
from rscount.datasets.classes import list_names, rename_classes
from rscount.datasets.folder import class_key
from rscount.datasets.loading import Data, DataOptions, load_dataset
from rscount.datasets.types import SPLITS, Dataset, LabelledImage
from rscount.errors import LabelError, SettingError
from rscount.imagery.files import PathLike, gdal_settings
from rscount.lengths import Length
from rscount.metrics import FLOOR, average_precision, tally
from rscount.model import Model, load_model
from rscount.outputs.text import as_text, open_csv
from rscount.outputs.workspace import Workspace, write_whole
from rscount.trials import default_radius, try_images

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ImageCount:
    image: str
    true: int
    predicted: int
    matched: int


@dataclass(frozen=True)
class Evaluation:
    model: str
    split: str
    radius: str
    images: int
    true: int
    predicted: int
    mae: float
    rmse: float
    bias: float
    """The total's error as a share of the truth; positive is an overcount."""
    precision: float
    recall: float
    f1: float
    ap: float
    f1_interval: tuple[float, float] | None
    bias_interval: tuple[float, float] | None
    """95% intervals from resampling the images; None where there are too few."""
    classes: dict[str, dict[str, float]]
    dropped: dict[str, int]
    per_image: list[ImageCount] = field(repr=False)

    def to_dict(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if name != "per_image"}


def evaluate(
    data: Data,
    *,
    model: Model | PathLike | None = None,
    labels: PathLike | None = None,
    aoi: Aoi | None = None,
    classes: Sequence[str] = (),
    bands: Sequence[int] | None = None,
    gsd: float | None = None,
    scale: float | None = None,
    split: str = "test",
    radius: str | None = None,
    threshold: float | None = None,
    use_float: bool = False,
    per_image: PathLike | None = None,
    threads: int | None = None,
    overwrite: bool = False,
    progress: bool = False,
) -> Evaluation:
    """Score a model on one split. The options are those of `rscount evaluate`."""
    if split not in (*SPLITS, "all"):
        raise SettingError(f"The split must be {', '.join(SPLITS)} or all, not {split!r}.")
    table = None if per_image is None else Path(per_image)
    workspace = Workspace(table, overwrite=overwrite)
    loaded, threads = load_model(model), threads or available_cores()
    card, reach = loaded.card, None if radius is None else Length.parse(radius)
    thresholds = thresholds_for(card, threshold)
    with gdal_settings(threads):
        dataset = load_dataset(data, DataOptions(labels, aoi, classes, gsd))
        workspace.check([*dataset.files, loaded.path])
        images = _in_model_classes(dataset, split, card.classes)
        for warning in dataset.warnings():
            log.warning("%s", warning)
        reach = reach or default_radius(images)
        is_papers_protocol = use_float and card.architecture.heads == "proposals"
        as_trained = replace(loaded, card=replace(card, ruler_window=0))
        scenes = [image.scene for image in images]
        views = view_scenes(scenes, as_trained if is_papers_protocol else loaded, bands, scale)
        runtime = cpu_runtime(loaded, threads, "float" if use_float else "int8")
        engine = Engine(runtime, card, [min(FLOOR, *thresholds)] * len(thresholds), threads)
        trials = try_images(engine, images, views, reach, progress=progress)

    counts = tally(trials, thresholds)
    names = [image.scene.name for image in images]
    totals = (column.sum(1).tolist() for column in (counts.true, counts.predicted, counts.matched))
    rows = [ImageCount(*row) for row in zip(names, *totals, strict=True)]
    if table is not None:
        write_whole(table, lambda staged: _write_table(rows, staged), overwrite=overwrite)
    overall: dict[str, Any] = counts.scores()
    return Evaluation(
        model=loaded.name,
        split=split,
        radius=str(reach),
        images=len(rows),
        ap=average_precision(trials, len(card.classes)),
        classes={name: counts.scores(label) for label, name in enumerate(card.classes)},
        f1_interval=counts.interval("f1"),
        bias_interval=counts.interval("bias"),
        dropped=dataset.dropped,
        per_image=rows,
        **overall,
    )


def _in_model_classes(dataset: Dataset, split: str, known: Sequence[str]) -> list[LabelledImage]:
    images = dataset.split(split)
    if not images:
        others = [name for name in SPLITS if dataset.split(name)]
        raise LabelError(f"The data has no {split} split. Pass --split {', '.join(others)} or all.")
    spelling = {class_key(name): name for name in known}
    renamed = {name: spelling.get(class_key(name), "") for name in dataset.classes}
    if len(known) == len(renamed) == 1:
        renamed = dict.fromkeys(renamed, known[0])
    if not any(renamed.values()):
        raise LabelError(
            f"The model counts {list_names(known)}, but the labels are of "
            f"{list_names(dataset.classes)}. Pick the matching class with --class, or another "
            "--model."
        )
    return [rename_classes(image, renamed) for image in images]


def _write_table(rows: list[ImageCount], path: Path) -> None:
    with open_csv(path) as stream:
        writer = csv.writer(stream)
        writer.writerow(("image", "true", "predicted", "matched"))
        writer.writerows((as_text(r.image), r.true, r.predicted, r.matched) for r in rows)
