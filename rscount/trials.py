"""Counting labelled images, for `evaluate` and for training's validation alike."""

from collections.abc import Iterable, Sequence

import numpy as np

from rscount.counting.engine import Engine, Job
from rscount.datasets.types import LabelledImage, Objects
from rscount.errors import SettingError
from rscount.imagery.pixels import Floats
from rscount.imagery.view import View
from rscount.lengths import Length
from rscount.metrics import Trial
from rscount.progress import progress_bar

_POINT_RADIUS = Length(10, "model px")


def default_radius(images: Iterable[LabelledImage]) -> Length:
    """Half the median side of the objects, where the labels give one."""
    sizes = Objects.joined(image.objects for image in images).sizes
    sizes = sizes[sizes > 0]
    return Length(float(np.median(sizes)) / 2, "px") if len(sizes) else _POINT_RADIUS


def radius_in_view(radius: Length, image: LabelledImage, view: View) -> Floats:
    if radius.unit != "m":
        return radius.amount * (view.scale if radius.unit == "px" else np.ones(2))
    size = image.scene.georeference.pixel_size or image.stated_gsd
    if size is None:
        raise SettingError(
            f"{image.scene.name} has no pixel size, so a radius in metres means nothing on it. "
            "Pass --gsd, or give the radius in px."
        )
    return np.asarray(radius.amount * view.scale / np.asarray(size))


def try_images(
    engine: Engine,
    images: Sequence[LabelledImage],
    views: Sequence[View],
    radius: Length,
    *,
    progress: bool = False,
) -> list[Trial]:
    pairs = list(zip(images, views, strict=True))
    trials = [
        Trial(
            [],
            view.from_scene(image.objects.xy),
            image.objects.class_numbers(engine.card.classes),
            radius_in_view(radius, image, view),
        )
        for image, view in pairs
    ]
    jobs = [Job(view, view.shape_from_scene(image.region)) for image, view in pairs]
    fill_trials(engine, jobs, trials, progress=progress)
    return trials


def fill_trials(
    engine: Engine, jobs: Sequence[Job], trials: Sequence[Trial], *, progress: bool = False
) -> None:
    """Add each job's passes to its trial."""
    with progress_bar(progress, "Scoring", len(jobs), unit="image") as bar:
        for index, result in engine.run(jobs):
            trials[index].passes.append((result.number, result.found))
            bar.update(index + 1 - bar.n)
