"""One training run, from a loaded data set to the bytes of a model file."""

import logging
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from pathlib import Path

import msgspec
import torch

import rscount
from rscount.counting.engine import Engine, sight_of
from rscount.counting.runtime import available_cores, cpu_runtime
from rscount.datasets.types import Dataset, LabelledImage
from rscount.imagery.levels import measure_levels
from rscount.imagery.view import Sight, View
from rscount.lengths import Length
from rscount.memory import keep_freed_memory
from rscount.metrics import tally
from rscount.model import Card, Model, Part, pack
from rscount.network.onkl import OnKLNet
from rscount.outputs.workspace import Workspace
from rscount.progress import progress_bar
from rscount.training.checkpoint import Checkpoint, Progress
from rscount.training.crops import Crops
from rscount.training.devices import choose_half
from rscount.training.export import export, size_of
from rscount.training.lookalikes import refuse_scattered_clicks
from rscount.training.loop import Loop
from rscount.training.objective import Objective
from rscount.training.plan import Plan, inputs_fingerprint
from rscount.training.pretrained import find_weights, load_weights
from rscount.training.recipe import Recipe
from rscount.training.schedule import Schedule
from rscount.training.store import Piece, store_image
from rscount.training.validation import choose_thresholds, lowest_thresholds, validate
from rscount.trials import default_radius, radius_in_view, try_images

log = logging.getLogger(__name__)

_SAMPLE_BATCHES = 8
_FAST_VALIDATION_PIXELS = 64e6
"""Checks along the way use this much of a large validation split; the final one uses all."""


def train_model(
    dataset: Dataset,
    recipe: Recipe,
    workspace: Workspace,
    device: torch.device,
    *,
    progress: bool,
) -> bytes:
    """The bytes of the model file. A checkpoint in the workspace is resumed."""
    keep_freed_memory()
    path, inputs = workspace.folder / "checkpoint.safetensors", inputs_fingerprint(dataset, recipe)
    if path.exists():
        checkpoint, pretrained = Checkpoint.load(path, inputs), None
    else:
        checkpoint = Checkpoint(path, Progress(inputs, Plan.of(dataset, recipe)), {})
        pretrained = find_weights(recipe)
    run, pixels = (
        _Run(dataset, checkpoint, device, pretrained, progress),
        workspace.scratch("pixels"),
    )
    try:
        card, parts = run.fit(pixels)
    finally:
        shutil.rmtree(pixels, ignore_errors=True)
    return pack(run.calibrated(card, parts), parts)


@dataclass(frozen=True)
class _Run:
    dataset: Dataset
    checkpoint: Checkpoint
    device: torch.device
    pretrained: Path | None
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
        dataset, recipe, sight = self.dataset, self.recipe, self.plan.sight
        size = f"{sight.gsd:.3g} m pixels" if sight.gsd else f"{sight.scale:.3g} × the images' size"
        log.info("Training on %s at %s.", ", ".join(sight.bands), size)
        training, held_out = (self._store(name, sight, pixels) for name in ("train", "val"))
        if any(image.region_is_inferred for image in dataset.images):
            refuse_scattered_clicks(training)
        if recipe.preset == "fast":
            before = accumulate((piece.area for piece in held_out), initial=0.0)
            held_out = [
                p
                for p, area in zip(held_out, before, strict=False)
                if area < _FAST_VALIDATION_PIXELS
            ]

        crops = Crops(training, recipe)
        plain = Crops(training, msgspec.structs.replace(recipe, augmentation="flips", batch=16))
        samples = [plain.batch(step).pixels for step in range(_SAMPLE_BATCHES)]
        network = self._network(len(sight.bands), samples[0])
        card = self._card(network, sight, samples)
        network.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        state = Loop(
            Objective(network, recipe, self.plan.sigma, choose_half(recipe, self.device)),
            crops,
            Schedule.of(recipe, crops.steps_an_epoch, dataset.layout),
            lambda: validate(network.counter(), card, held_out, recipe),
            self.checkpoint,
        ).run(show_progress=self.progress)

        # A file's path says where the user keeps things, and models get shared.
        shareable = msgspec.structs.replace(recipe, pretrained_file=None)
        record = {
            "rscount": rscount.__version__,
            "layout": dataset.layout,
            "images": len(dataset.split("train")),
            "objects": sum(image.objects.total for image in dataset.split("train")),
            "steps": state.step,
            "seconds": round(state.seconds),
            "best_step": state.best and state.best["step"],
            "recipe": msgspec.to_builtins(shareable),
            "history": state.history,
        }
        return replace(card, training=record), export(network, samples)

    def _store(self, split: str, sight: Sight, folder: Path) -> list[Piece]:
        images, radius = self.dataset.split(split), self._radius
        views, pieces = self._views(images, sight), []
        with progress_bar(self.progress, f"Reading {split}", len(images), unit="image") as bar:
            for number, (image, view) in enumerate(zip(images, views, strict=True)):
                reach, stem = radius_in_view(radius, image, view), folder / f"{split}-{number}"
                pieces += store_image(image, view, self.dataset.classes, reach, stem)
                bar.update()
        return pieces

    def _views(self, images: Sequence[LabelledImage], sight: Sight) -> list[View]:
        return [View(image.scene, sight, self.recipe.bands) for image in images]

    def _network(self, bands: int, sample: torch.Tensor) -> OnKLNet:
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(self.recipe.seed)
            network = OnKLNet(self.plan.architecture, bands, len(self.dataset.classes))
            if self.recipe.backbone != "fast":
                network.initialise_gaussian(0.01)
        if self.pretrained is not None:
            load_weights(network, self.pretrained, self.recipe.backbone, sample)
        return network

    def _card(self, network: OnKLNet, sight: Sight, samples: list[torch.Tensor]) -> Card:
        values = torch.cat(samples)[..., ::4, ::4].transpose(0, 1).flatten(1).numpy()
        is_ground = values.any(0)
        parameters, gmacs = size_of(network.counter())
        return Card(
            classes=self.dataset.classes,
            bands=sight.bands,
            stretch=tuple(measure_levels(values[:, is_ground] if is_ground.any() else values)),
            gsd=sight.gsd,
            scale=sight.scale,
            thresholds=tuple(lowest_thresholds(self.recipe, len(self.dataset.classes))),
            margin=self.plan.margin,
            architecture=network.architecture,
            parameters=parameters,
            gmacs=gmacs,
            credits=self.recipe.credits,
        )

    def calibrated(self, card: Card, parts: dict[Part, bytes]) -> Card:
        """The card with the thresholds and validation scores of the int8 graph that users get."""
        draft, threads = Model.from_bytes(pack(card, parts), "The new model"), available_cores()
        engine = Engine(cpu_runtime(draft, threads), card, card.thresholds, threads)
        images = self.dataset.split("val")
        views = self._views(images, sight_of(card))
        trials = try_images(engine, images, views, self._radius, progress=self.progress)
        thresholds = choose_thresholds(trials, self.recipe, len(card.classes))
        scores = tally(trials, thresholds).scores()
        metrics = {"split": "val", "radius": str(self._radius), "images": len(images), **scores}
        return replace(card, thresholds=thresholds, metrics=metrics)
