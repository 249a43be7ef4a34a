"""One training run, from a loaded data set to the bytes of a model file."""

import logging
import os
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from pathlib import Path

import msgspec
import torch

import rscount
from rscount.datasets.adjoining import join_images
from rscount.datasets.types import Dataset, LabelledImage
from rscount.imagery.tone import levels_of_crops
from rscount.imagery.view import InputSpec, View
from rscount.model.card import Card
from rscount.model.file import Model, Part, pack
from rscount.network.devices import choose_half
from rscount.network.onkl import OnKLNet
from rscount.network.teacher import SharedTeacher
from rscount.publishing.workspace import Workspace
from rscount.scoring.images import default_radius, radius_in_view
from rscount.support.progress import progress_bar
from rscount.support.units import Length
from rscount.training.checkpoint import FILE_NAME, Checkpoint, Progress
from rscount.training.data.batches import Crops
from rscount.training.data.cache import CachedRegion, cache_image
from rscount.training.data.label_completeness import refuse_scattered_clicks
from rscount.training.export.parts import check_exportable, export, size_of
from rscount.training.loop import Loop
from rscount.training.objective import Objective
from rscount.training.plan import Plan, inputs_fingerprint
from rscount.training.pretrained import find_weights, load_weights
from rscount.training.recipe import Recipe
from rscount.training.scale_estimator import WINDOW, fit_scale_estimator
from rscount.training.schedule import Schedule
from rscount.training.start import inherit
from rscount.training.thresholds import ThresholdFit, fit_thresholds
from rscount.training.validation import lowest_thresholds, validate

log = logging.getLogger(__name__)

_TORCH_CACHE = "TORCHINDUCTOR_CACHE_DIR"
"""torch's optimisers set this variable, and the host program's environment is its own."""
_SAMPLE_BATCHES = 8
_F_FOR_SCALE_ESTIMATOR, _STEPS_FOR_SCALE_ESTIMATOR = 0.3, 50


def train_model(
    dataset: Dataset,
    recipe: Recipe,
    start: Model | None,
    workspace: Workspace,
    device: torch.device,
    *,
    progress: bool,
) -> tuple[bytes, ThresholdFit]:
    """The bytes of the model file, and how it did. A checkpoint in the workspace is resumed."""
    path = workspace.folder / FILE_NAME
    inputs = inputs_fingerprint(dataset, recipe, start)
    if path.exists():
        checkpoint, origin = Checkpoint.load(path, inputs), None
    else:
        checkpoint = Checkpoint(path, Progress(inputs, Plan.of(dataset, recipe, start)), {})
        origin = start or find_weights(recipe)
    run = _Run(dataset, checkpoint, device, origin, start is not None, progress)
    pixels = workspace.scratch("pixels")
    has_cache = _TORCH_CACHE in os.environ
    try:
        card, parts = run.fit(pixels)
    finally:
        if not has_cache:
            os.environ.pop(_TORCH_CACHE, None)
        shutil.rmtree(pixels, ignore_errors=True)
    draft = Model.from_bytes(pack(card, parts), "The new model")
    fit = fit_thresholds(draft, dataset, run.recipe, progress=progress)
    return pack(fit.card, parts), fit


def _first_regions(regions: Sequence[CachedRegion], pixels: float) -> list[CachedRegion]:
    """As many regions as it takes to hold that many pixels."""
    before = accumulate((cached.area for cached in regions), initial=0.0)
    return [cached for cached, area in zip(regions, before, strict=False) if area < pixels]


@dataclass(frozen=True)
class _Run:
    dataset: Dataset
    checkpoint: Checkpoint
    device: torch.device
    origin: Model | Path | None
    """The first weights: a model, or a file of ImageNet weights. None when resuming."""
    has_start: bool
    """Whether the run began from a model."""
    progress: bool

    @property
    def plan(self) -> Plan:
        return self.checkpoint.progress.plan

    @property
    def recipe(self) -> Recipe:
        return self.plan.recipe

    @property
    def _radius(self) -> Length:
        return default_radius(self.dataset.split("val"))

    def fit(self, pixels: Path) -> tuple[Card, dict[Part, bytes]]:
        dataset, recipe, input_spec = self.dataset, self.recipe, self.plan.sight
        size = (
            f"{input_spec.gsd:.3g} m pixels"
            if input_spec.gsd
            else f"{input_spec.scale:.3g} × the images' size"
        )
        log.info("Training on %s at %s.", ", ".join(input_spec.bands), size)
        training, held_out = (self._cache(name, input_spec, pixels) for name in ("train", "val"))
        if any(image.region_is_inferred for image in dataset.images):
            refuse_scattered_clicks(training)
        held_out = _first_regions(held_out, recipe.rules.validation_pixels)
        crops = Crops(training, recipe, self.plan.rim)
        plain = Crops(training, msgspec.structs.replace(recipe, augmentation="flips", batch=16))
        samples = [plain.batch(step).pixels for step in range(_SAMPLE_BATCHES)]
        network = self._network(input_spec.bands, samples[0])
        card = self._card(network, input_spec, samples)
        check_exportable(network.inference_net(), samples[0][:1])
        network.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        state = Loop(
            Objective(
                network,
                recipe,
                SharedTeacher(network),
                self.plan.sigma,
                choose_half(recipe.precision, self.device),
            ),
            crops,
            Schedule.of(recipe, crops.sampler.steps_an_epoch, dataset.layout),
            lambda: validate(network.inference_net(), card, held_out, recipe),
            self.checkpoint,
            has_start=self.has_start,
        ).run(show_progress=self.progress)

        # A file's path says where the user keeps things, and models get shared.
        start = recipe.start and Path(recipe.start).name
        shareable = msgspec.structs.replace(recipe, pretrained_file=None, start=start)
        record = {
            "rscount": rscount.__version__,
            "layout": dataset.layout,
            "images": len(dataset.split("train")),
            "objects": sum(image.objects.total for image in dataset.split("train")),
            "steps": state.step,
            "seconds": round(state.seconds),
            "best_step": state.best and state.best["step"],
            "blend": state.best and state.best.get("blend", 0),
            "recipe": msgspec.to_builtins(shareable),
            "history": state.history,
        }
        # A model that has learned little has features that say little.
        is_sound = state.best is not None and state.best["f1"] >= _F_FOR_SCALE_ESTIMATOR
        is_sound &= state.step >= _STEPS_FOR_SCALE_ESTIMATOR or self.has_start
        with_estimator = (
            fit_scale_estimator(network.cpu().inference_net(), training) if is_sound else None
        )
        card = replace(card, training=record, ruler_window=WINDOW if with_estimator else 0)
        return card, export(network, samples, with_estimator)

    def _cache(self, split: str, input_spec: InputSpec, folder: Path) -> list[CachedRegion]:
        images, radius = join_images(self.dataset.split(split)), self._radius
        views, regions = self._views(images, input_spec), []
        with progress_bar(self.progress, f"Reading {split}", len(images), unit="image") as bar:
            for number, (image, view) in enumerate(zip(images, views, strict=True)):
                reach, stem = radius_in_view(radius, image, view), folder / f"{split}-{number}"
                regions += cache_image(image, view, self.dataset.classes, reach, stem)
                bar.update()
        return regions

    def _views(self, images: Sequence[LabelledImage], input_spec: InputSpec) -> list[View]:
        return [View(image.scene, input_spec, self.recipe.bands) for image in images]

    def _network(self, bands: Sequence[str], sample: torch.Tensor) -> OnKLNet:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(self.recipe.seed)
            network = OnKLNet(self.plan.architecture, len(bands), len(self.dataset.classes))
            if spread := self.recipe.rules.weight_spread:
                network.initialise_gaussian(spread)
        if isinstance(self.origin, Model):
            inherit(network, self.origin, bands, self.dataset.classes)
        elif self.origin is not None:
            load_weights(network, self.origin, self.recipe.backbone, sample)
        return network

    def _card(self, network: OnKLNet, input_spec: InputSpec, samples: list[torch.Tensor]) -> Card:
        parameters, gmacs = size_of(network.inference_net())
        return Card(
            classes=self.dataset.classes,
            bands=input_spec.bands,
            stretch=tuple(levels_of_crops(torch.cat(samples).numpy())),
            gsd=input_spec.gsd,
            scale=input_spec.scale,
            thresholds=tuple(lowest_thresholds(self.recipe, len(self.dataset.classes))),
            margin=self.plan.margin,
            architecture=network.architecture,
            parameters=parameters,
            gmacs=gmacs,
            credits=self.recipe.credits,
            rim=self.plan.rim,
            decoder=network.architecture.heads,
        )
