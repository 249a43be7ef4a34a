"""Cloud, snow and cloud shadow, painted over reflectance times 10,000."""

import numpy as np
from PIL import Image
from scipy import ndimage

SHADOW_SHIFT = (90, 70)


def reflectance(pixels):
    return pixels.astype(np.float32) * 12 + 100


def blotches(rng, shape, size):
    """Smooth noise, whose blotches are about `size` pixels wide."""
    coarse = rng.normal(size=[max(3, side // size) for side in shape]).astype(np.float32)
    return np.asarray(Image.fromarray(coarse).resize(shape[::-1]))


def overcast(ground, kind, level, size, share=0.4, shadows=False, seed=0):
    """The scene with `share` of it under cloud or snow, and where it is well clear of that.

    With no `size` the cover is one bank along the right side.
    """
    rng, shape = np.random.default_rng(seed), ground.shape[1:]
    if size is None:
        depth = np.linspace(0, 4, shape[1], dtype=np.float32) + 0.3 * blotches(rng, shape, 300)
    else:
        depth = blotches(rng, shape, size) + 0.25 * blotches(rng, shape, size // 4)
    rim = 0.05 if kind == "snow" else 0.5
    cover = ((depth - np.quantile(depth[::4, ::4], 1 - share)) / rim).clip(0, 1).astype(np.float32)
    white = np.float32(level)
    if kind == "textured":
        white = white * (1 + 0.15 * blotches(rng, shape, 60) + 0.05 * blotches(rng, shape, 10))
    elif kind == "noisy":
        white = white + 300 * rng.standard_normal(ground.shape, np.float32)
    elif kind == "snow":  # What lies under it still shows.
        white = white * (0.75 + 0.25 * ground.mean(0) / ground.mean())
    shadow = np.roll(cover, SHADOW_SHIFT, (0, 1)) * shadows
    scene = ground * (1 - 0.6 * shadow) * (1 - cover) + white * cover
    return scene.clip(1), ~ndimage.maximum_filter(cover + shadow > 0, 17)


def count_on(result, clear):
    cols, rows = result.points[["col", "row"]].to_numpy().astype(int).T
    return int(clear[rows, cols].sum())
