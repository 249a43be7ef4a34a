"""`rscount.train`. This module imports no torch, so that it can say how to get it."""

import logging
import os
import time as clock
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Unpack

from rscount.api.outputs import check_page_name
from rscount.datasets.classes import count_classes, rename_classes
from rscount.datasets.formats import reviews
from rscount.datasets.loading import Data, DataOptions, Labelled, load_dataset
from rscount.datasets.types import Dataset, LabelledImage
from rscount.errors import LabelError, SettingError
from rscount.imagery.files import PathLike, gdal_settings
from rscount.imagery.gathering import open_scenes
from rscount.imagery.scene import Scene
from rscount.model.file import DEFAULT_FILE, Model, load_model, starting_model
from rscount.model.presets import preset_of
from rscount.publishing.workspace import claim, write_whole
from rscount.reports.training import write_training_report
from rscount.support.class_names import UNNAMED, list_names
from rscount.support.extras import require_extra
from rscount.support.result import Result
from rscount.support.wording import counted, describe_files
from rscount.training.data.few_labels import has_few_labels, without_scant_test_split
from rscount.training.recipe import Recipe, Settings, make_recipe
from rscount.vector.aoi import Aoi

log = logging.getLogger(__name__)

_FEWEST_LABELS = 3
"""One for each fold."""
_POOR_F1 = 0.5
"""Below this, as many points are wrong as right."""


@dataclass(frozen=True, repr=False)
class Training(Result):
    model: Model
    path: Path
    seconds: float
    layout: str
    label_files: list[str] = field(repr=False)
    dropped: dict[str, int]
    """Labels that were not used, by reason."""
    notes: list[str]
    """What was assumed or left out."""

    @property
    def metrics(self) -> dict[str, Any]:
        """Scores on labels that were not trained on. Their `split` says which."""
        return self.model.card.metrics

    def _headline(self) -> dict[str, object]:
        return {
            "path": self.path,
            "classes": ", ".join(self.model.card.classes),
            "f1": self.metrics["f1"],
            "seconds": self.seconds,
        }

    def to_dict(self) -> dict[str, Any]:
        card = self.model.card
        return {
            "model": str(self.path),
            "classes": list(card.classes),
            "bands": list(card.bands),
            "gsd": card.gsd,
            "thresholds": list(card.thresholds),
            "steps": card.training["steps"],
            "teacher": card.training["recipe"]["teacher"],
            "taught": card.training["teacher"],
            "objects": card.training["objects"],
            "metrics": card.metrics,
            "seconds": round(self.seconds, 1),
            "layout": self.layout,
            "label_files": self.label_files,
            "dropped": self.dropped,
            "notes": self.notes,
        }


def train(
    data: Data,
    output: PathLike = DEFAULT_FILE,
    *,
    labels: PathLike | None = None,
    aoi: Aoi | None = None,
    labelled: Labelled | None = None,
    unlabelled: PathLike | Iterable[PathLike] = (),
    gsd: float | None = None,
    config: PathLike | None = None,
    report: PathLike | None = None,
    device: str = "auto",
    resume: bool = False,
    overwrite: bool = False,
    progress: bool = False,
    **settings: Unpack[Settings],
) -> Training:
    """Train a counter on labelled imagery, and write it to `output`.

    Args:
        data: A folder of labelled imagery or one scene, or a list of them.
        output: The model file.
        labels: The labels, where they are not in the folder.
        aoi: Where the labels are complete.
        labelled: "all" if imagery with no labels has no objects, or "inferred" to use only the
            images and ground that the labels span. Left out, the layout decides.
        unlabelled: Imagery with no labels, or a list of it, for the teacher to teach on. That of
            `data` is always used.
        gsd: The pixel size in metres of imagery with no georeference.
        config: A recipe in TOML.
        report: An HTML page for how the run went.
        device: "cpu", "cuda" or "auto".
        resume: Go on from where the same call stopped.
        overwrite: Whether to replace outputs that exist.
        progress: Whether to draw a progress bar.
        **settings: Those of a recipe, such as `preset`, `classes`, `bands`, `time`, `steps`, or
            `start` for a model to fine-tune. They take precedence over `config`.
    """
    started, path = clock.perf_counter(), Path(output)
    require_extra("train", "Training")
    recipe, start = _recipe_and_start(config, dict(settings))
    page = None if report is None else Path(report)
    if page is not None:
        check_page_name(page)
    workspace, _ = outputs = claim([path, page], overwrite=overwrite)
    with gdal_settings():
        dataset = load_dataset(data, DataOptions(labels, aoi, recipe.classes, gsd, labelled))
        if start and recipe.start:
            dataset = _in_classes_of(start, dataset)
        others = _open_unlabelled(unlabelled, recipe, gsd)
        inputs = [*dataset.files, *(file for scene in others for file in scene.files)]
        for each in outputs:
            each.check([*inputs, config, recipe.pretrained_file, start.path if start else None])
        trained = _trained_images(dataset, recipe)
        dataset = _with_trainable_classes(dataset, trained, are_chosen=bool(recipe.classes))
        _announce(dataset)

        from rscount.network.devices import choose_device
        from rscount.training.checkpoint import refuse_to_discard_long_run
        from rscount.training.run import train_model

        processor = choose_device(device)
        with workspace.open(resume=resume, guard=refuse_to_discard_long_run):
            archive, fit = train_model(
                dataset, others, recipe, start, workspace, processor, progress=progress
            )
            model = Model.from_bytes(archive, str(path), path)

            def write_model_and_report(staged: Path) -> None:
                """If either fails, neither appears, and --resume makes both."""
                staged.write_bytes(archive)
                if page is not None:
                    write = partial(
                        write_training_report,
                        model=model,
                        views=fit.views,
                        image_results=fit.image_results,
                    )
                    write_whole(page, write, overwrite=overwrite)

            workspace.publish(write_model_and_report)
    if model.card.metrics["f1"] < _POOR_F1:
        log.warning(
            "The model matched few of the labels that it was scored on. Label more, give "
            "--object-size for large objects, and see with `rscount info --samples` that every "
            "object is labelled."
        )
    if dataset.layout == reviews.LAYOUT:
        log.info("This model has seen the review's plots. To estimate with it, draw a new review.")
    return Training(model, path, clock.perf_counter() - started, **dataset.provenance())


def _recipe_and_start(
    config: PathLike | None, settings: dict[str, Any]
) -> tuple[Recipe, Model | None]:
    for name in ("start", "pretrained_file"):
        if settings.get(name) is not None:
            settings = settings | {name: os.fspath(settings[name])}
    recipe = make_recipe(config, **settings)
    if recipe.start is None:
        bundled = recipe.network.start if recipe.pretrained else None
        return recipe, None if bundled is None else starting_model(bundled)
    start = load_model(recipe.start)
    layers = start.card.architecture
    preset = preset_of(layers)
    mode = "teacher-only" if layers.counter == "teacher" else "online"
    recipe = make_recipe(config, {"preset": preset, "mode": mode}, **settings)
    if recipe.preset != preset:
        raise SettingError(f"{start.name} is a model of the {preset} preset. Leave out --preset.")
    return recipe, start


def _in_classes_of(start: Model, dataset: Dataset) -> Dataset:
    """Labels with no class, for a model of one class, are of that class."""
    if dataset.classes != (UNNAMED,) or len(start.card.classes) > 1:
        return dataset
    images = [rename_classes(image, {UNNAMED: start.card.classes[0]}) for image in dataset.images]
    return replace(dataset, images=images, classes=start.card.classes)


def _open_unlabelled(
    sources: PathLike | Iterable[PathLike], recipe: Recipe, gsd: float | None
) -> list[Scene]:
    named = [sources] if isinstance(sources, str | os.PathLike) else list(sources)
    if named and not recipe.has_dinov2_teacher:
        raise SettingError(
            "Only the dinov2 teacher of the fast preset teaches on --unlabelled imagery. Leave "
            "that out, or the settings that chose another teacher."
        )
    # Each is opened alone, since they need not share a CRS or a pixel size.
    return [scene for source in named for scene in open_scenes(source, gsd)]


def _trained_images(dataset: Dataset, recipe: Recipe) -> list[LabelledImage]:
    """Those that the model will learn from. Refuses labels that leave nothing to score."""
    if recipe.rules.adapts_to_data and has_few_labels(dataset):
        if recipe.teacher_steps:
            raise SettingError(
                "teacher_steps needs enough labels for a validation split. Leave it out."
            )
        usable = without_scant_test_split(dataset)
        images = usable.split("train") + usable.split("val")
        if sum(image.objects.total for image in images) < _FEWEST_LABELS:
            raise LabelError(
                f"Training needs at least {_FEWEST_LABELS} objects outside the test split, and "
                "about a hundred to count well. Label more."
            )
        return images
    for split in ("train", "val"):
        if not any(image.objects.total for image in dataset.split(split)):
            raise LabelError(
                f"The {split} split holds no objects. Label more, in several places or images."
            )
    return dataset.split("train")


def _with_trainable_classes(
    dataset: Dataset, images: list[LabelledImage], *, are_chosen: bool
) -> Dataset:
    """A model must not claim a class that it never saw."""
    trained = count_classes(images)
    unseen = list_names([name for name in dataset.classes if not trained[name]])
    if not unseen:
        return dataset
    if are_chosen:
        raise LabelError(
            f"The train split holds no {unseen}. Label some there, or leave it out of --class."
        )
    images = [rename_classes(image, {name: name for name in trained}) for image in dataset.images]
    classes = tuple(name for name in dataset.classes if trained[name])
    note = f"The model will not count {unseen}, since the train split holds none."
    return replace(dataset, images=images, classes=classes, notes=[*dataset.notes, note])


def _announce(dataset: Dataset) -> None:
    splits = ", ".join(
        f"{split} {counts['objects']:,} in {counted(counts['images'], 'image')}"
        for split, counts in dataset.counts().items()
    )
    log.info("%s, counting %s: %s.", dataset.layout, ", ".join(dataset.classes), splits)
    log.info("Labels: %s.", describe_files(dataset.label_files))
    for warning in dataset.warnings():
        log.warning("%s", warning)
