"""One training run, from a loaded data set to the bytes of a model file."""

import logging
import os
import shutil
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch

import rscount
from rscount.datasets.adjoining import join_images
from rscount.datasets.types import Dataset
from rscount.imagery.scene import Scene
from rscount.imagery.tone import levels_of_crops
from rscount.model.card import MERGE_DISTANCE, SAME_OBJECT, Card
from rscount.model.file import Model, pack
from rscount.network.devices import choose_half
from rscount.network.onkl import OnKLNet
from rscount.network.teacher import SharedTeacher
from rscount.network.tokens import TokenAdapter
from rscount.publishing.workspace import Workspace
from rscount.support.wording import counted
from rscount.training.checkpoint import FILE_NAME, Checkpoint, Progress
from rscount.training.data.batches import Crops
from rscount.training.data.cache import CachedRegion, RegionCache
from rscount.training.data.few_labels import folds_of, parts_for_folds, without_scant_test_split
from rscount.training.data.label_completeness import refuse_scattered_clicks
from rscount.training.data.unlabelled import unlabelled_windows
from rscount.training.export.parts import check_exportable, export, size_of
from rscount.training.loop import Curriculum, Loop
from rscount.training.objective import Objective
from rscount.training.plan import Plan, inputs_fingerprint
from rscount.training.pretrained import find_dinov2, find_weights, load_weights
from rscount.training.recipe import Recipe
from rscount.training.scale_estimator import WINDOW, fit_scale_estimator
from rscount.training.schedule import Schedule
from rscount.training.start import Start
from rscount.training.teaching.budget import Budget
from rscount.training.teaching.labelling import spare_some
from rscount.training.teaching.lessons import Teaching
from rscount.training.thresholds import ThresholdFit, fit_thresholds
from rscount.training.validation import lowest_thresholds, validate

log = logging.getLogger(__name__)

_TORCH_CACHE = "TORCHINDUCTOR_CACHE_DIR"
"""torch's optimisers set this variable, and the host program's environment is its own."""
_SAMPLE_BATCHES = 8
"""Of plain crops, for the int8 ranges and the card's levels."""
_F1_FOR_SCALE_ESTIMATOR = 0.3
_STEPS_FOR_SCALE_ESTIMATOR = 50
"""A model that has learned less than these has features that say little of scale."""
_FOLD_HELD_OUT_UNTIL = 0.7
"""With few labels and no teacher, the share of the run after which every label is trained on."""


def train_model(
    dataset: Dataset,
    unlabelled: Sequence[Scene],
    recipe: Recipe,
    start: Model | None,
    workspace: Workspace,
    device: torch.device,
    *,
    progress: bool,
) -> tuple[bytes, ThresholdFit]:
    """The bytes of the model file, and how it did. A checkpoint in the workspace is resumed."""
    path = workspace.folder / FILE_NAME
    inputs = inputs_fingerprint(dataset, unlabelled, recipe, start)
    if path.exists():
        checkpoint = Checkpoint.load(path, inputs)
    else:
        checkpoint = Checkpoint(path, Progress(inputs, Plan.of(dataset, recipe, start)), {})
    if checkpoint.progress.plan.few_labels:
        dataset = without_scant_test_split(dataset)
    pixels = workspace.scratch("pixels")
    has_cache = _TORCH_CACHE in os.environ
    try:
        with torch.random.fork_rng(devices=[]):  # The host program's random numbers are its own.
            return _Run(dataset, checkpoint, start, device, pixels, progress).finish(unlabelled)
    finally:
        if not has_cache:
            os.environ.pop(_TORCH_CACHE, None)
        shutil.rmtree(pixels, ignore_errors=True)


class _Run:
    def __init__(
        self,
        dataset: Dataset,
        checkpoint: Checkpoint,
        start: Model | None,
        device: torch.device,
        folder: Path,
        progress: bool,
    ) -> None:
        self._dataset, self._checkpoint, self._start = dataset, checkpoint, start
        self._device, self._progress = device, progress
        self._state = checkpoint.progress
        self._cache = RegionCache(folder, dataset, self._plan.sight, self._recipe.bands, progress)

    @property
    def _plan(self) -> Plan:
        return self._state.plan

    @property
    def _recipe(self) -> Recipe:
        return self._plan.recipe

    def finish(self, unlabelled: Sequence[Scene]) -> tuple[bytes, ThresholdFit]:
        imagenet = None if self._start or self._checkpoint.has_begun else find_weights(self._recipe)
        labelled, held_out = self._read_labelled()
        plain = msgspec.structs.replace(self._recipe, augmentation="flips", batch=16)
        batches = [Crops(labelled, plain).batch(step) for step in range(_SAMPLE_BATCHES)]
        samples, classes = [batch.pixels for batch in batches], self._dataset.classes
        bands = self._plan.sight.bands
        start = None if self._start is None else Start(self._start, bands, classes, batches)
        network = self._new_network(start, imagenet, samples[0])
        card = self._new_card(network, samples)
        check_exportable(network.inference_net(), samples[0][:1])

        taught = self._taught_ground(card, start, labelled, held_out, unlabelled)
        if taught and self._recipe.token_weight:
            network.token_adapter = TokenAdapter(network.student.widths)
        studied, spared = spare_some(taught) if self._plan.few_labels else (taught, [])
        self._train_student(network, card, self._curriculum(labelled, held_out, studied))
        network.token_adapter = None

        estimating = None
        if self._has_learned():
            estimating = fit_scale_estimator(network.cpu().inference_net(), labelled)
        record = self._record(taught)
        card = replace(card, training=record, ruler_window=WINDOW if estimating else 0)
        head, is_shared = self._checkpoint.teacher_head, self._recipe.teacher == "shared"
        parts = export(network, samples, estimating, head, trained_shared_teacher=is_shared)
        draft = Model.from_bytes(pack(card, parts), "The new model")
        fit = fit_thresholds(
            draft, self._dataset, self._state, spared or taught, progress=self._progress
        )
        return pack(fit.card, parts), fit

    def _read_labelled(self) -> tuple[list[CachedRegion], list[CachedRegion]]:
        """The regions to train on, and those that are only ever scored."""
        dataset, input_spec = self._dataset, self._plan.sight
        size = f"{input_spec.scale:.3g} × the images' size"
        if input_spec.gsd:
            size = f"{input_spec.gsd:.3g} m pixels"
        log.info("Training on %s at %s.", ", ".join(input_spec.bands), size)
        if self._plan.few_labels:
            labelled, held_out = self._cache.labelled(parts_for_folds(dataset)), []
            objects = sum(len(cached.points) for cached in labelled)
            log.info("The labels are few, so the model trains on all %s.", f"{objects:,}")
        else:
            training, validation = dataset.split("train"), dataset.split("val")
            if self._recipe.crops_per_image is None:  # The paper's epoch is counted in images.
                training, validation = join_images(training), join_images(validation)
            labelled, held_out = self._cache.labelled(training), self._cache.labelled(validation)
        if any(image.region_is_inferred for image in dataset.images):
            refuse_scattered_clicks(labelled)
        return labelled, _first_regions(held_out, self._recipe.rules.validation_pixels)

    def _taught_ground(
        self,
        card: Card,
        start: Start | None,
        labelled: Sequence[CachedRegion],
        held_out: Sequence[CachedRegion],
        unlabelled: Sequence[Scene],
    ) -> list[CachedRegion]:
        """The unlabelled regions with the teacher's points: a stopped run's, or new ones."""
        plan, recipe, checkpoint = self._plan, self._recipe, self._checkpoint
        if not recipe.has_dinov2_teacher or (checkpoint.has_begun and not self._state.teacher):
            return []
        objects = sum(len(cached.points) for cached in labelled)
        budget = Budget.of(recipe, objects, few_labels=plan.few_labels)
        windows = unlabelled_windows(
            self._dataset, unlabelled, plan.sight, recipe.bands, budget.pixels
        )
        if not windows and not recipe.teacher_steps:
            log.info(
                "All the imagery has labels, so the teacher has nothing to add. --unlabelled "
                "gives it more, such as the scene that you will count."
            )
            return []
        weights = None if self._state.teacher else find_dinov2(recipe)
        if weights is None and not self._state.teacher:
            shared = msgspec.structs.replace(recipe, teacher="shared")
            self._state.plan = replace(plan, recipe=shared)
            return []
        regions = self._cache.unlabelled(windows)
        if recipe.teacher_steps:  # Such a teacher is steadier than the labels themselves.
            regions += labelled
        if weights is not None:
            teaching = Teaching(plan, card, budget, self._device, start, self._progress)
            checkpoint.save_lessons(teaching.run(weights, labelled, held_out, regions))
        taught = checkpoint.taught(regions)
        assert self._state.teacher is not None
        log.info(
            "The teacher has F1 %.3f on labels that it had not seen, and found %s in %.3g "
            "megapixels.",
            self._state.teacher.scores["f1"],
            counted(sum(int((c.points["weight"] > 0.5).sum()) for c in taught), "object"),
            sum(cached.area for cached in taught) / 1e6,
        )
        return taught

    def _curriculum(
        self,
        labelled: list[CachedRegion],
        held_out: list[CachedRegion],
        taught: Sequence[CachedRegion],
    ) -> Curriculum:
        crops = partial(Crops, recipe=self._recipe, rim=self._plan.rim, taught=taught)
        if not self._plan.few_labels:
            return Curriculum(crops(labelled), held_out)
        if taught:  # The teacher's heads were scored instead.
            return Curriculum(crops(labelled), [], 0)
        folds = folds_of([len(cached.points) for cached in labelled]).tolist()
        first = min(fold for fold, c in zip(folds, labelled, strict=True) if len(c.points))
        held_out = [cached for cached, fold in zip(labelled, folds, strict=True) if fold == first]
        early = [cached for cached, fold in zip(labelled, folds, strict=True) if fold != first]
        classes = np.concatenate([cached.points["class"] for cached in held_out])
        self._state.held_out_objects = np.bincount(
            classes, minlength=len(self._dataset.classes)
        ).tolist()
        return Curriculum(crops(early + held_out), held_out, _FOLD_HELD_OUT_UNTIL, crops(early))

    def _train_student(self, network: OnKLNet, card: Card, curriculum: Curriculum) -> None:
        plan, recipe, teacher = self._plan, self._recipe, self._state.teacher
        network.to(self._device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        half = choose_half(recipe.precision, self._device)
        schedule = Schedule.of(
            recipe, curriculum.crops.steps_an_epoch, self._dataset.layout, plan.few_labels
        )
        Loop(
            Objective(network, recipe, SharedTeacher(network), plan.sigma, half),
            curriculum,
            schedule.after(teacher.seconds if teacher else 0),
            lambda regions: validate(network.inference_net(), card, regions, recipe),
            self._checkpoint,
            has_start=self._start is not None,
        ).run(show_progress=self._progress)

    def _has_learned(self) -> bool:
        state = self._state
        scored = state.held_out or state.teacher
        scores = scored.scores if scored else state.best or {}
        is_practised = state.step >= _STEPS_FOR_SCALE_ESTIMATOR or self._start is not None
        return is_practised and scores.get("f1", 0) >= _F1_FOR_SCALE_ESTIMATOR

    def _new_network(
        self, start: Start | None, imagenet: Path | None, sample: torch.Tensor
    ) -> OnKLNet:
        bands, classes = self._plan.sight.bands, self._dataset.classes
        torch.default_generator.manual_seed(self._recipe.seed)
        network = OnKLNet(self._plan.architecture, len(bands), len(classes))
        if spread := self._recipe.rules.weight_spread:
            network.initialise_gaussian(spread)
        if start is not None:
            start.lend_to(network)
        elif imagenet is not None:
            load_weights(network, imagenet, self._recipe.backbone, sample)
        return network

    def _new_card(self, network: OnKLNet, samples: list[torch.Tensor]) -> Card:
        plan, layers = self._plan, network.architecture
        parameters, gmacs = size_of(network.inference_net())
        is_spaced = layers.has_sizes or plan.same_object > SAME_OBJECT
        return Card(
            classes=self._dataset.classes,
            bands=plan.sight.bands,
            stretch=tuple(levels_of_crops(torch.cat(samples).numpy())),
            gsd=plan.sight.gsd,
            scale=plan.sight.scale,
            thresholds=tuple(lowest_thresholds(self._recipe, len(self._dataset.classes))),
            margin=plan.margin,
            architecture=layers,
            parameters=parameters,
            gmacs=gmacs,
            credits=self._recipe.credits,
            rim=plan.rim,
            maps=layers.maps,
            decoder="spaced-peaks" if is_spaced else layers.heads,
            same_object=plan.same_object,
            merge_distance=max(MERGE_DISTANCE, plan.same_object),
            is_levelled=plan.sight.is_levelled,
        )

    def _record(self, taught: Sequence[CachedRegion]) -> dict[str, Any]:
        """How the model was made, for its card."""
        dataset, recipe, state = self._dataset, self._recipe, self._state
        # A file's path says where the user keeps things, and models get shared.
        start = recipe.start and Path(recipe.start).name
        shareable = msgspec.structs.replace(recipe, pretrained_file=None, start=start)
        images = dataset.split("train") + (dataset.split("val") if self._plan.few_labels else [])
        teacher = None
        if state.teacher is not None:
            megapixels = round(sum(cached.area for cached in taught) / 1e6, 1)
            teacher = {"f1": state.teacher.scores["f1"], "megapixels": megapixels}
        return {
            "rscount": rscount.__version__,
            "layout": dataset.layout,
            "images": len({image.scene for image in images}),
            "objects": sum(image.objects.total for image in images),
            "all_of_labels": dataset.fingerprint if len(images) == len(dataset.images) else None,
            "steps": state.step,
            "seconds": round(state.seconds + (state.teacher.seconds if state.teacher else 0)),
            "best_step": state.best and state.best["step"],
            "blend": state.best and state.best.get("blend", 0),
            "teacher": teacher,
            "recipe": msgspec.to_builtins(shareable),
            "history": state.history,
        }


def _first_regions(regions: Sequence[CachedRegion], pixels: float) -> list[CachedRegion]:
    """As many regions as it takes to hold that many pixels."""
    before = accumulate((cached.area for cached in regions), initial=0.0)
    return [cached for cached, area in zip(regions, before, strict=False) if area < pixels]
