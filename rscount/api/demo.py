"""`rscount.demo`: draw a scene, and count it with the bundled model."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import rasterio

from rscount.api.predict import predict
from rscount.api.prediction import Prediction
from rscount.errors import OutputError, reason
from rscount.imagery.demo_scene import GSD, draw_demo_scene
from rscount.imagery.files import PathLike, write_geotiff
from rscount.imagery.pixels import Bytes
from rscount.model.file import FALLBACK, bundled_models, load_model
from rscount.publishing.workspace import Workspace, write_whole
from rscount.support.result import Result


@dataclass(frozen=True, repr=False)
class Demo(Result):
    """A drawn scene, and its count."""

    scene: Path
    drawn: int
    prediction: Prediction
    report: Path

    def _headline(self) -> dict[str, object]:
        return {"scene": self.scene, "drawn": self.drawn, "count": self.prediction.count}

    def to_dict(self) -> dict[str, Any]:
        drawing = {"scene": str(self.scene), "drawn": self.drawn, "scene_is_drawn": True}
        drawing["report"] = str(self.report)
        return self.prediction.to_dict() | drawing


def demo(
    folder: PathLike = "rscount-demo",
    *,
    seed: int = 0,
    overwrite: bool = False,
    progress: bool = False,
) -> Demo:
    """Write a drawn suburb, its counted trees and a report into `folder`.

    Args:
        folder: Where to write them. It is made if need be.
        seed: Picks the suburb.
        overwrite: Whether to replace those files.
        progress: Whether to draw a progress bar.
    """
    scene = Path(folder, "scene.tif")
    points = Path(folder, "points.geojson")
    report = Path(folder, "report.html")
    try:
        Path(folder).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise OutputError(
            f"Cannot make the folder {folder}: {reason(error)}. Name another."
        ) from error
    for output in (scene, points, report):
        Workspace(output, overwrite=overwrite)
    pixels, trees = draw_demo_scene(seed)
    write_whole(scene, lambda staged: _write_scene(pixels, staged), overwrite=overwrite)
    model = load_model(FALLBACK if not Path(FALLBACK).is_file() else bundled_models()[FALLBACK])
    counted = predict(
        scene, points, model=model, report=report, overwrite=overwrite, progress=progress
    )
    return Demo(scene, len(trees), counted, report)


def _write_scene(pixels: Bytes, path: Path) -> None:
    transform = rasterio.Affine(GSD, 0, 435_000, 0, -GSD, 3_778_000)
    write_geotiff(path, pixels, "EPSG:32611", transform, "Drawn by rscount demo; not a real place.")
