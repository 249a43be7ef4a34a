"""`rscount.evaluate`: score a model on labelled imagery, with the code that `predict` runs."""

import csv
import logging
import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from rscount.counting.engine import Engine, thresholds_for
from rscount.counting.runtimes.openvino_cpu import cpu_runtime
from rscount.counting.scaling import view_scenes
from rscount.datasets.classes import rename_classes
from rscount.datasets.loading import Data, DataOptions, Labelled, load_dataset
from rscount.datasets.types import SPLITS, Dataset, LabelledImage
from rscount.errors import LabelError, RscountError, SettingError
from rscount.imagery.files import PathLike, gdal_settings
from rscount.model.file import Model, load_model
from rscount.model.presets import PRESETS, preset_of
from rscount.publishing.workspace import Workspace, write_whole
from rscount.scoring.images import count_images, default_radius, matched_inside, refuse_bare_points
from rscount.scoring.metrics import FLOOR, ImageResult, average_precision, tally
from rscount.support.class_names import UNNAMED, list_names, match_classes
from rscount.support.machine import available_cores
from rscount.support.result import Result
from rscount.support.units import Length
from rscount.vector.aoi import Aoi
from rscount.vector.text_formats import as_text, open_csv

log = logging.getLogger(__name__)

_NOTABLE_F1 = 0.02
"""A difference in F1 that is more than the noise between two runs of training."""


@dataclass(frozen=True)
class ImageCount:
    image: str
    true: int
    predicted: int
    matched: int


@dataclass(frozen=True, repr=False)
class Evaluation(Result):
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
    if_all_labelled: dict[str, float] | None
    """The scores under `labelled="all"`, where imagery was left out on a guess."""
    layout: str
    label_files: list[str] = field(repr=False)
    dropped: dict[str, int]
    notes: list[str]
    per_image: list[ImageCount] = field(repr=False)

    def _headline(self) -> dict[str, object]:
        names = ("model", "split", "true", "predicted", "f1", "bias", "radius")
        return {name: getattr(self, name) for name in names}

    def to_dict(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if name != "per_image"}


def evaluate(
    data: Data,
    *,
    model: Model | PathLike | None = None,
    labels: PathLike | None = None,
    aoi: Aoi | None = None,
    labelled: Labelled | None = None,
    classes: Sequence[str] = (),
    bands: Sequence[int] | None = None,
    gsd: float | None = None,
    scale: float | None = None,
    split: str = "test",
    match: Literal["radius", "inside"] = "radius",
    radius: str | None = None,
    threshold: float | None = None,
    use_float: bool = False,
    per_image: PathLike | None = None,
    threads: int | None = None,
    overwrite: bool = False,
    progress: bool = False,
) -> Evaluation:
    """Score a model on one split of labelled imagery.

    Args:
        data: A folder of labelled imagery or one scene, or a list of them.
        model: A model file, a bundled name or a `Training`, as in `rscount.predict`.
        labels: The labels, where they are not in the folder.
        aoi: Where the labels are complete.
        labelled: "all" or "inferred", as in `rscount.train`.
        classes: The classes of labels to score.
        bands: The scenes' bands to use, counted from 1, in the model's order.
        gsd: The pixel size in metres of imagery with no georeference.
        scale: Resize the imagery by this factor, whatever its pixel size.
        split: "train", "val", "test" or "all".
        match: "radius", or "inside" for a point to match within 1 m of a box or an outline.
        radius: How far a point may lie from its label, such as "6m" or "10px".
        threshold: Keep the points that score above this. By default the model's.
        use_float: Score the float graph instead of the int8 one.
        per_image: A CSV for each image's counts.
        threads: Cores to use. By default all.
        overwrite: Whether to replace `per_image`.
        progress: Whether to draw a progress bar.
    """
    if split not in (*SPLITS, "all"):
        raise SettingError(f"The split must be {', '.join(SPLITS)} or all, not {split!r}.")
    if match not in ("radius", "inside"):
        raise SettingError(f"--match must be radius or inside, not {match!r}.")
    if match == "inside" and radius is not None:
        raise SettingError("--match inside has its own distance of 1 m. Leave out --radius.")
    data = data if isinstance(data, str | os.PathLike) else list(data)  # It may be read twice.
    table = None if per_image is None else Path(per_image)
    workspace = Workspace(table, overwrite=overwrite)
    loaded, threads = load_model(model), threads or available_cores()
    card, reach = loaded.card, None if radius is None else Length.parse(radius)
    thresholds = thresholds_for(card, threshold)
    with gdal_settings(threads):
        options = DataOptions(labels, aoi, classes, gsd, labelled)
        dataset = load_dataset(data, options)
        workspace.check([*dataset.files, loaded.path])
        images, notes = _in_model_classes(dataset, split, card.classes)
        if match == "inside":
            refuse_bare_points(images)
        if card.training.get("all_of_labels") == dataset.fingerprint:
            notes.append(
                "The model trained on all of these labels, so these scores are too good. "
                "`rscount info` on the model gives its score on labels that it had not seen."
            )
        for warning in dataset.warnings() + notes:
            log.warning("%s", warning)
        reach = reach or default_radius(images)
        is_papers_protocol = use_float and not PRESETS[preset_of(card.architecture)].adapts_to_data
        as_trained = replace(loaded, card=replace(card, ruler_window=0))
        runtime = cpu_runtime(loaded, threads, "float" if use_float else "int8")
        engine = Engine(runtime, card, [min(FLOOR, *thresholds)] * len(thresholds), threads)

        def scored(images: list[LabelledImage]) -> list[ImageResult]:
            scenes = [image.scene for image in images]
            views = view_scenes(scenes, as_trained if is_papers_protocol else loaded, bands, scale)
            results = count_images(engine, images, views, reach, progress=progress)
            if match == "radius":
                return results
            return list(map(matched_inside, results, images, views, strict=True))

        image_results, if_all_labelled = scored(images), None
        # The labels cannot tell empty ground from unlabelled ground, so both readings are scored.
        if dataset.is_partly_used and labelled is None:
            try:
                whole = load_dataset(data, replace(options, labelled="all"))
                whole_images, _ = _in_model_classes(whole, split, card.classes)
                if_all_labelled = tally(scored(whole_images), thresholds).scores()
            except RscountError as error:
                notes.append(f"The imagery that was left out could not be scored. {error}")
                log.warning("%s", notes[-1])

    counts = tally(image_results, thresholds)
    names = [image.scene.name for image in images]
    totals = (column.sum(1).tolist() for column in (counts.true, counts.predicted, counts.matched))
    rows = [ImageCount(*row) for row in zip(names, *totals, strict=True)]
    if table is not None:
        write_whole(table, lambda staged: _write_table(rows, staged), overwrite=overwrite)
    overall: dict[str, Any] = counts.scores()
    if if_all_labelled and overall["f1"] - if_all_labelled["f1"] > _NOTABLE_F1:
        notes.append(
            f"F1 is {overall['f1']:.3f} only if the imagery that was left out is unlabelled. If it "
            f"has no objects, F1 is {if_all_labelled['f1']:.3f}. Say which, with --labelled "
            "inferred or --labelled all."
        )
        log.warning("%s", notes[-1])
    provenance: dict[str, Any] = dataset.provenance() | {"notes": dataset.notes + notes}
    return Evaluation(
        model=loaded.name,
        split=split,
        radius=str(reach) if match == "radius" else "inside",
        images=len(rows),
        ap=average_precision(image_results, len(card.classes)),
        classes={name: counts.scores(label) for label, name in enumerate(card.classes)},
        f1_interval=counts.interval("f1"),
        bias_interval=counts.interval("bias"),
        if_all_labelled=if_all_labelled,
        per_image=rows,
        **overall,
        **provenance,
    )


def _in_model_classes(
    dataset: Dataset, split: str, known: Sequence[str]
) -> tuple[list[LabelledImage], list[str]]:
    """The images of a split with their labels under the `known` names, and what that assumed."""
    images = dataset.split(split)
    if not images:
        others = [name for name in SPLITS if dataset.split(name)]
        raise LabelError(f"The data has no {split} split. Pass --split {', '.join(others)} or all.")
    renamed, notes = match_classes(dataset.classes, known), []
    unmatched = [name for name in renamed if not renamed[name]]
    if len(known) == len(renamed) == 1:
        renamed = dict.fromkeys(renamed, known[0])
        if unmatched and unmatched != [UNNAMED]:
            notes.append(f"The labels of {unmatched[0]} are scored as the model's {known[0]}.")
    elif unmatched:
        notes.append(f"The model does not count {list_names(unmatched)}: those labels are ignored.")
    if not any(renamed.values()):
        raise LabelError(
            f"The model counts {list_names(known)}, but the labels are of "
            f"{list_names(dataset.classes)}. Pick the matching class with --class, or another "
            "--model."
        )
    return [rename_classes(image, renamed) for image in images], notes


def _write_table(rows: list[ImageCount], path: Path) -> None:
    with open_csv(path) as stream:
        writer = csv.writer(stream)
        writer.writerow(("image", "true", "predicted", "matched"))
        writer.writerows((as_text(r.image), r.true, r.predicted, r.matched) for r in rows)
