"""How far each model's count moves on mosaics of held-out imagery, when the imagery changes."""

import io
import logging
import math
from collections.abc import Iterator

import numpy as np
import places
from common import TRANSFORM, print_table
from PIL import Image, ImageFilter
from rasterio import Affine
from resaving import Resaver
from scipy import ndimage

import rscount
from rscount.imagery.pixels import Rect

YEARS = [places.STATE_TREES._replace(named=f"_{year}_") for year in (2016, 2018, 2020)]
MOSAICS = {
    "trees": YEARS,
    "trees-nir": YEARS,
    "buildings": [places.INRIA, places.KHARKIV, places.ED_DAEIN],
    "vehicles": [places.ESTONIAN_VEHICLES, places.INRIA, places.KHARKIV],
    "crowns": [places.FOREST, places.OIL_PALMS, places.ESTONIAN_VEHICLES],
}
MOST_TILES = 49
BLANK_METRES = 1000

parser = places.arguments(__doc__)
parser.add_argument("--models", nargs="+", choices=MOSAICS, default=list(MOSAICS))
args = parser.parse_args()
args.work.mkdir(parents=True, exist_ok=True)
logging.disable(logging.WARNING)


def mosaic_of(place: places.Place, bands: int) -> Resaver:
    """The place's tiles of the usual size, side by side in no order."""
    scenes = [image.scene for image in place.images(args)]
    side = int(np.median([min(scene.width, scene.height) for scene in scenes]))
    whole = [scene for scene in scenes if min(scene.width, scene.height) >= side][:MOST_TILES]
    window, across = Rect(0, 0, side, side), math.isqrt(len(whole))
    tiles = [scene.read(window, tuple(range(1, bands + 1)))[0] for scene in whole]
    rows = [tiles[row * across :][:across] for row in range(len(tiles) // across)]
    gsd = float(np.mean(scenes[0].georeference.pixel_size))
    return Resaver(
        np.block(rows), TRANSFORM * Affine.scale(gsd / 0.6), args.work / "steadiness.tif"
    )


def through_pillow(data: np.ndarray, change) -> np.ndarray:
    """The colours together, and further bands one by one."""
    planes = []
    for group in (data[:3].transpose(1, 2, 0), *data[3:]):
        changed = change(Image.fromarray(group))
        planes += list(np.atleast_3d(changed).transpose(2, 0, 1))[: np.atleast_3d(group).shape[2]]
    return np.stack(planes)


def compressed(data: np.ndarray, kind: str, quality: int) -> np.ndarray:
    def save_and_open(picture: Image.Image) -> Image.Image:
        picture.save(file := io.BytesIO(), kind, quality=quality)
        return Image.open(file)

    return through_pillow(data, save_and_open)


def as_bytes(values: np.ndarray) -> np.ndarray:
    return values.round().clip(0, 255).astype(np.uint8)


def variants(mosaic: Resaver) -> Iterator[tuple[str, object]]:
    pixels, values = mosaic.pixels, mosaic.pixels.astype(np.float32)
    yield "JPEG, quality 75", mosaic.save(compressed(pixels, "JPEG", 75))
    yield "12 bits", mosaic.save(pixels.astype(np.uint16) * 16)
    for gamma in (0.8, 1.25):
        yield f"Gamma {gamma}", mosaic.save(as_bytes(255 * (values / 255) ** gamma))
    yield "EPSG:4326", mosaic.reprojected("EPSG:4326")
    yield "A quarter turn", mosaic.save(np.rot90(pixels, axes=(1, 2)))
    yield "A quarter of the brightness", mosaic.save(as_bytes(values / 4))
    yield "Heavy haze", mosaic.save(as_bytes(0.4 * values + 0.6 * 210))
    low, high = np.percentile(pixels[:, ::4, ::4], (2, 98), axis=(1, 2), keepdims=True)
    yield "A 2–98% stretch", mosaic.save(as_bytes((values - low) * 255 / (high - low)))
    unsharp = ImageFilter.UnsharpMask(radius=1, percent=150, threshold=0)
    yield "Sharpened", mosaic.save(through_pillow(pixels, lambda image: image.filter(unsharp)))
    yield "WebP, quality 75", mosaic.save(compressed(pixels, "WEBP", 75))


def blank_scenes(bands: int, gsd: float) -> Iterator[tuple[str, np.ndarray]]:
    """A square kilometre of each, drawn in metres, with a sensor's noise."""
    rng, side = np.random.default_rng(0), round(BLANK_METRES / gsd)
    metres = np.arange(side, dtype=np.float32) * gsd

    def swells(size: float) -> np.ndarray:
        coarse = rng.standard_normal((round(BLANK_METRES / size),) * 2, np.float32)
        return np.asarray(Image.fromarray(coarse).resize((side, side)))

    waves = np.sin(metres / 1.5 + metres[:, None] / 4 + 3 * swells(20))
    dunes = ndimage.sobel(swells(25), 0) * (25 / gsd / 8)
    kinds = {
        "water": ((25, 50, 65, 12), 4 * waves + 2 * swells(100)),
        "cloud": ((225, 225, 230, 220), 10 * swells(150) + 4 * swells(30)),
        "snow": ((235, 238, 245, 215), 3 * swells(60) + 2 * swells(6)),
        "desert": ((195, 170, 130, 190), 8 * swells(200) + 6 * dunes + 2 * swells(2)),
    }
    for name, (colour, relief) in kinds.items():
        noisy = (
            level + relief + 2.5 * rng.standard_normal(relief.shape, np.float32)
            for level in colour[:bands]
        )
        yield name, np.stack([as_bytes(band) for band in noisy])


def column(model: str) -> dict[str, str]:
    card, cells = rscount.info(model), {}
    for place in MOSAICS[model]:
        mosaic = mosaic_of(place, len(card["bands"]))
        count = rscount.predict(mosaic.save(mosaic.pixels), model=model).count
        cells.setdefault("The mosaics' counts", []).append(f"{count:,}")
        for name, path in variants(mosaic):
            change = rscount.predict(path, model=model).count / count - 1
            cells.setdefault(name, []).append(f"{100 * change:+.1f}".replace("-", "−"))
    for _, pixels in blank_scenes(len(card["bands"]), card["gsd"]):
        saver = Resaver(pixels, TRANSFORM * Affine.scale(card["gsd"] / 0.6), mosaic.path)
        count = rscount.predict(saver.save(pixels), model=model).count
        cells.setdefault("Points in 1 km² of water, cloud, snow and desert", []).append(str(count))
    return {name: " / ".join(own) for name, own in cells.items()}


for model in args.models:
    print_table(("Imagery", f"`{model}`"), column(model).items())
