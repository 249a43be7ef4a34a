"""`rscount.demo`: draw a scene, and count it with the bundled model."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import rasterio

from rscount.counting.prediction import predict
from rscount.counting.results import Prediction
from rscount.errors import OutputError, reason
from rscount.imagery.files import PathLike
from rscount.imagery.pixels import Bytes
from rscount.model import FALLBACK, bundled_models, load_model
from rscount.outputs.workspace import Workspace, write_whole
from rscount.suburb import GSD, draw_suburb


@dataclass(frozen=True)
class Demo:
    scene: Path
    drawn: int
    prediction: Prediction

    def to_dict(self) -> dict[str, Any]:
        drawing = {"scene": str(self.scene), "drawn": self.drawn, "scene_is_drawn": True}
        return self.prediction.to_dict() | drawing


def demo(
    folder: PathLike = "rscount-demo",
    *,
    seed: int = 0,
    overwrite: bool = False,
    progress: bool = False,
) -> Demo:
    """Write `scene.tif`, a drawn suburb, and `points.geojson`, its counted trees, into `folder`."""
    scene, points = Path(folder, "scene.tif"), Path(folder, "points.geojson")
    try:
        Path(folder).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise OutputError(
            f"Cannot make the folder {folder}: {reason(error)}. Name another."
        ) from error
    for output in (scene, points):
        Workspace(output, overwrite=overwrite)
    pixels, trees = draw_suburb(seed)
    write_whole(scene, lambda staged: _write_scene(pixels, staged), overwrite=overwrite)
    model = load_model(FALLBACK if not Path(FALLBACK).is_file() else bundled_models()[FALLBACK])
    return Demo(
        scene,
        len(trees),
        predict(scene, points, model=model, overwrite=overwrite, progress=progress),
    )


def _write_scene(pixels: Bytes, path: Path) -> None:
    bands, height, width = pixels.shape
    transform = rasterio.Affine(GSD, 0, 435_000, 0, -GSD, 3_778_000)
    # Through memory, since GDAL does not report a disk that fills while it closes a file.
    with rasterio.MemoryFile() as memory:
        profile = {"tiled": True, "compress": "deflate", "photometric": "RGB"}
        with memory.open(
            "GTiff", width, height, bands, "EPSG:32611", transform, "uint8", **profile
        ) as scene:
            scene.write(pixels)
            scene.update_tags(TIFFTAG_IMAGEDESCRIPTION="Drawn by rscount demo; not a real place.")
        path.write_bytes(memory.read())
