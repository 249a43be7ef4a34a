"""`train --report`: how a run went, and where its model is right and wrong."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rscount.imagery.pixels import Floats, Rect
from rscount.imagery.view import View
from rscount.model.file import Model
from rscount.reports.figures import Picture, chart, picture
from rscount.reports.rendering import write_page
from rscount.scoring.metrics import ImageResult
from rscount.support.wording import describe_model

_CROP, _SHOWN = 256, 6


class _Crop(NamedTuple):
    view: View
    rect: Rect
    points: dict[str, Floats]
    """The hits, the false ones and the missed ones."""

    @property
    def counts(self) -> tuple[int, int, int]:
        return len(self.points["hit"]), len(self.points["false"]), len(self.points["missed"])

    @property
    def merit(self) -> float:
        """F, drawn towards a half so that a crop of one object is neither best nor worst."""
        hits, false, missed = self.counts
        return (2 * hits + 2) / (2 * hits + false + missed + 4)


def write_training_report(
    path: Path, model: Model, views: Sequence[View], image_results: Sequence[ImageResult]
) -> None:
    card = model.card
    crops = [
        crop
        for view, image_result in zip(views, image_results, strict=True)
        for crop in _crops(view, image_result, card.thresholds)
    ]
    crops.sort(key=lambda crop: crop.merit)
    shown = min(_SHOWN, len(crops) // 2)
    hits, false, missed = np.array([crop.counts for crop in crops]).T
    history = card.training["history"]
    curves = {"loss": "Training loss", "f1": "Validation F1", "mae": "Validation MAE an image"}
    charts = []
    for key, title in curves.items():
        if known := [scores for scores in history if key in scores]:
            steps, values = ([scores[name] for scores in known] for name in ("step", key))
            charts.append(chart(title, "step", "line", steps, values))
    is_held_out = card.metrics["split"] == "val"
    kind = "validation" if is_held_out else "training"
    counted = chart(f"Counted in each {kind} crop", "true", "dots", hits + missed, hits + false)
    write_page(
        "training.html",
        path,
        facts=describe_model(model.facts() | {"name": Path(model.name).name}),
        is_held_out=is_held_out,
        charts=[*charts, counted],
        crops={
            f"Best {kind} crops": [_draw(crop) for crop in crops[::-1][: max(shown, 1)]],
            f"Worst {kind} crops": [_draw(crop) for crop in crops[:shown]],
        },
    )


def _crops(view: View, image_result: ImageResult, thresholds: Sequence[float]) -> Iterator[_Crop]:
    """The squares of an image that hold a point or a label."""
    found = image_result.found(thresholds)
    partners = image_result.partners(found)
    is_missed = np.ones(len(image_result.true_xy), bool)
    is_missed[partners[partners >= 0]] = False
    points = {
        "hit": found["xy"][partners >= 0],
        "false": found["xy"][partners < 0],
        "missed": image_result.true_xy[is_missed],
    }
    last = (np.subtract(view.extent[2:], 1)) // _CROP
    cells = {style: np.minimum(xy // _CROP, last).astype(int) for style, xy in points.items()}
    for cell in np.unique(np.vstack(list(cells.values())), axis=0):
        corner = cell * _CROP
        own = {style: xy[(cells[style] == cell).all(1)] - corner for style, xy in points.items()}
        yield _Crop(
            view, Rect(*corner.tolist(), *(corner + _CROP).tolist()).clipped(view.extent), own
        )


def _draw(crop: _Crop) -> Picture:
    [(pixels, _)] = crop.view.read_windows([crop.rect])
    caption = "{}: {} found, {} with no label, {} missed"
    return picture(
        caption.format(Path(crop.view.scene.name).name, *crop.counts), pixels, crop.points
    )
