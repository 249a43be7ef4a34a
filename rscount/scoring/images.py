"""Counting labelled images, for `evaluate` and for training's validation alike."""

from collections.abc import Iterable, Sequence

import numpy as np

from rscount.counting.engine import Engine, Job
from rscount.datasets.types import LabelledImage
from rscount.errors import SettingError
from rscount.imagery.pixels import Floats
from rscount.imagery.view import View
from rscount.scoring.metrics import ImageResult
from rscount.support.progress import progress_bar
from rscount.support.units import Length
from rscount.vector.objects import Objects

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


def count_images(
    engine: Engine,
    images: Sequence[LabelledImage],
    views: Sequence[View],
    radius: Length,
    *,
    progress: bool = False,
) -> list[ImageResult]:
    pairs = list(zip(images, views, strict=True))
    image_results = [
        ImageResult(
            [],
            view.from_scene(image.objects.xy),
            image.objects.class_numbers(engine.card.classes),
            radius_in_view(radius, image, view),
        )
        for image, view in pairs
    ]
    jobs = [Job(view, view.shape_from_scene(image.region)) for image, view in pairs]
    fill_image_results(engine, jobs, image_results, progress=progress)
    return image_results


def fill_image_results(
    engine: Engine,
    jobs: Sequence[Job],
    image_results: Sequence[ImageResult],
    *,
    progress: bool = False,
) -> None:
    """Add each job's passes to its image's result."""
    with progress_bar(progress, "Scoring", len(jobs), unit="image") as bar:
        for index, result in engine.run(jobs):
            image_results[index].passes.append((result.number, result.found))
            bar.update(index + 1 - bar.n)
