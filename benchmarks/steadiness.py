"""How far a model's count on a mosaic of held-out crops moves when the imagery changes."""

import io
import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import rasterio
from common import TRANSFORM, arguments, print_table
from PIL import Image
from rasterio import Affine
from resaving import Resaver

import rscount

parser = arguments(__doc__)
parser.add_argument("--model", default="trees")
parser.add_argument("--splits", nargs="+", default=["test"])
parser.add_argument("--gsd", type=float, default=0.6, help="the crops' pixel size")
args = parser.parse_args()
args.work.mkdir(parents=True, exist_ok=True)


def held_out_mosaic(bands: int) -> np.ndarray:
    lists = ((args.data / f"{split}.txt").read_text().split() for split in args.splits)
    names = {Path(name).stem for listed in lists for name in listed}
    crops = []
    for path in sorted(path for path in (args.data / "images").iterdir() if path.stem in names):
        with rasterio.open(path) as crop:
            crops.append(crop.read()[:bands])
    order = np.random.default_rng(0).permutation(len(crops))
    across = math.isqrt(len(crops))
    return np.block([[crops[i] for i in row] for row in order[: across**2].reshape(across, -1)])


def through_jpeg(data: np.ndarray) -> np.ndarray:
    """Colour with chroma subsampling, and further bands one by one."""
    planes = []
    for group in (data[:3].transpose(1, 2, 0), *data[3:]):
        encoded = io.BytesIO()
        Image.fromarray(group).save(encoded, "JPEG", quality=75)
        planes += list(np.atleast_3d(Image.open(encoded)).transpose(2, 0, 1))
    return np.stack(planes)


def flat_scene(colour: Sequence[int], noise: float, rng: np.random.Generator) -> np.ndarray:
    values = rng.normal(np.reshape(colour, (-1, 1, 1)), noise, (len(colour), 300, 300))
    return values.round().clip(0, 255).astype(np.uint8)


def variants() -> Iterator[tuple[str, Path]]:
    yield "JPEG, quality 75", mosaic.save(through_jpeg(pixels))
    yield "twice as fine", mosaic.save(mosaic.resized(2), Affine.scale(0.5))
    yield "EPSG:4326", mosaic.reprojected("EPSG:4326")
    yield "12 bits", mosaic.save(pixels.astype(np.uint16) * 16)
    for gain in (0.85, 1.15):
        yield f"brightness × {gain}", mosaic.save((pixels * gain).clip(0, 255).astype(np.uint8))
    yield "a quarter turn", mosaic.save(np.rot90(pixels, axes=(1, 2)))
    for factor in (1, 0.5, 2, 4):
        yield f"no georeference, size × {factor}", mosaic.save(mosaic.resized(factor), crs=None)


def rows() -> Iterator[tuple[object, ...]]:
    reference = rscount.predict(mosaic.save(pixels), model=args.model).count
    yield "the mosaic", f"{reference:,}", ""
    for name, path in variants():
        [scene] = rscount.predict(path, model=args.model).scenes
        yield name, f"{scene.count / reference - 1:+.1%}", f"{scene.scale[0]:.3g}"
    rng = np.random.default_rng(0)
    colours = [(0,) * 4, (255,) * 4, *rng.integers(256, size=(40, 4))]
    for noise in (1.5, 4):  # Without any, a scene would never reach the network.
        flats = (flat_scene(colour[: len(pixels)], noise, rng) for colour in colours)
        total = sum(rscount.predict(mosaic.save(flat), model=args.model).count for flat in flats)
        yield f"{len(colours)} flat scenes, with noise of {noise} levels", total, ""


pixels = held_out_mosaic(len(rscount.info(args.model)["bands"]))
mosaic = Resaver(pixels, TRANSFORM * Affine.scale(args.gsd / 0.6), args.work / "steadiness.tif")
print_table(("Imagery", "Count", "Resized by"), rows())
