"""Counting labelled images, for `evaluate` and for training's validation alike."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import shapely

from rscount.counting.decoding import INNER, Detections
from rscount.counting.engine import Engine, Job
from rscount.counting.merging import merge
from rscount.datasets.adjoining import by_mosaic, corner_in_mosaic, ground_in_mosaic, join_group
from rscount.datasets.types import LabelledImage
from rscount.errors import SettingError
from rscount.imagery.pixels import Floats
from rscount.imagery.view import View
from rscount.scoring.metrics import ImageResult
from rscount.support.progress import progress_bar
from rscount.support.units import Length
from rscount.vector.objects import Objects

_POINT_RADIUS = Length(10, "model px")
"""The tree benchmark's 6 m at its pixel size, which is about half a usual object's spacing."""
_NEAR_AN_OUTLINE = Length(1, "m")
"""Outlines are drawn no more exactly than this."""
_OFF_THE_BORDER = 1e-6
"""Pixels that take a point on the border of two chips into just one of them."""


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
    """A result for each image. Chips that adjoin are counted as one scene, and scored apart."""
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
    groups, jobs, whole_views, whole_results = by_mosaic(images), [], [], []
    for group in groups:
        first, whole = group[0], join_group([images[number] for number in group])
        is_mosaic = images[first].mosaic is not None
        view = views[first].of(whole.scene) if is_mosaic else views[first]
        jobs.append(Job(view, view.shape_from_scene(whole.region)))
        whole_views.append(view)
        own = image_results[first]
        whole_results.append(own._replace(passes=[]) if is_mosaic else own)
    fill_image_results(engine, jobs, whole_results, progress=progress)
    for group, view, result in zip(groups, whole_views, whole_results, strict=True):
        if images[group[0]].mosaic is not None:
            dealt = _deal_to_chips(result, view, [pairs[number] for number in group])
            for number, found in zip(group, dealt, strict=True):
                image_results[number].passes.append((0, found))
    return image_results


def _deal_to_chips(
    result: ImageResult, mosaic: View, chips: Sequence[tuple[LabelledImage, View]]
) -> Iterator[Detections]:
    """The points of a mosaic that lie on each chip's ground, in the pixels of that chip's view."""
    found = np.concatenate(list(merge(result.passes)))
    found["seam_role"] = INNER
    pixels = mosaic.to_scene(found["xy"])
    tree = shapely.STRtree(np.asarray(shapely.points(pixels + _OFF_THE_BORDER)))
    for image, view in chips:
        inside = np.sort(tree.query(ground_in_mosaic(image), "intersects"))
        own = found[inside]
        own["xy"] = view.from_scene(pixels[inside] - corner_in_mosaic(image))
        yield own


def refuse_bare_points(images: Sequence[LabelledImage]) -> None:
    outlines = Objects.joined(image.objects for image in images).outlines
    if len(outlines) and shapely.is_missing(outlines).all():
        raise SettingError("--match inside needs boxes or outlines. For points, give a --radius.")


def matched_inside(result: ImageResult, image: LabelledImage, view: View) -> ImageResult:
    """The result with matches measured from the outlines. A bare point is its own outline."""
    objects = image.objects.moved(view.from_scene)
    points = np.asarray(shapely.points(objects.xy))
    outlines = np.where(shapely.is_missing(objects.outlines), points, objects.outlines)
    has_size = image.scene.georeference.pixel_size or image.stated_gsd
    radius = radius_in_view(_NEAR_AN_OUTLINE, image, view) if has_size else np.zeros(2)
    return result._replace(radius=radius, outlines=outlines)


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
