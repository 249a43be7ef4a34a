"""Drawn palm plantations to train on, since no labelled ones may be shipped."""

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageDraw, ImageFilter

from rscount.training.data.augmentation import blank_ground

SIDE = 256
FINER = 2
"""They are drawn this much larger, so that fronds have soft edges."""
SPACING_METRES = (6, 11)
ALONG = np.linspace(0, 1, 9)


def plantation(gsd: float, rng: Generator) -> tuple[np.ndarray, np.ndarray]:
    """Rows × columns × bands, and the box of each palm whose middle shows."""
    side, spacing = SIDE * FINER, rng.uniform(*SPACING_METRES) / gsd * FINER
    # From young palms that stand apart to old ones whose fronds cross.
    radius, fronds = spacing * rng.uniform(0.3, 0.72), int(rng.integers(14, 48))
    leaf = np.array([85, 115, 70]) + rng.normal(0, 8, 3)
    soil = rng.choice([(130, 115, 85), (90, 120, 65), (50, 68, 48)], p=(0.25, 0.35, 0.4))
    relief = blank_ground(side, 3, rng).mean(2, keepdims=True)
    relief = (relief - relief.mean()) / (relief.std() + 1) * rng.uniform(0.04, 0.2)
    picture = Image.fromarray((soil * (1 + relief)).clip(0, 255).astype(np.uint8))
    pen, sun = ImageDraw.Draw(picture, "RGBA"), rng.uniform(0, 2 * np.pi)

    centres = planted(side, spacing, rng)
    radii = radius * rng.uniform(0.85, 1.15, len(centres))
    shadow, shade = rng.uniform(0, 0.7) * np.exp(1j * sun), int(rng.uniform(20, 150))
    for centre, own in zip(centres, radii, strict=True):
        for outline, _, _ in crown(centre - shadow * own, own, fronds // 2, rng):
            pen.polygon(outline, (10, 20, 20, shade))
    contrast, heart = rng.uniform(0.06, 0.25), rng.uniform(0.1, 0.7)
    for centre, own in zip(centres, radii, strict=True):
        colour = leaf * rng.normal(1, 0.06) + rng.normal(0, 3, 3)
        for outline, angle, youth in crown(centre, own, fronds, rng):
            light = 1 + heart * (youth - 0.5) + contrast * (np.cos(angle - sun) + rng.normal())
            fill, rim = (tuple((colour * light * k).clip(2, 255).astype(int)) for k in (1, 0.75))
            pen.polygon(outline, fill, rim)

    picture = picture.filter(ImageFilter.GaussianBlur(rng.uniform(0, 1.2)))
    grain = rng.normal(1, rng.uniform(0.02, 0.14), (side, side, 1))
    rough = Image.fromarray((np.asarray(picture) * grain).clip(2, 255).astype(np.uint8))
    xy, halves = np.column_stack([centres.real, centres.imag]), 0.9 * radii[:, None]
    boxes = np.hstack([xy - halves, xy + halves])[((xy > 0) & (xy < side)).all(1)]
    return np.asarray(rough.resize((SIDE, SIDE))), (boxes / FINER).clip(0, SIDE)


def planted(side: int, spacing: float, rng: Generator) -> np.ndarray:
    """Places as x + iy, in rows with gaps, and in no order."""
    steps = np.arange(-round(1.5 * side / spacing), round(1.5 * side / spacing))
    across = np.exp(1j * np.pi / rng.choice([3, 2], p=(0.75, 0.25)))
    places = (steps + steps[:, None] * across).ravel()
    places += rng.normal(0, rng.uniform(0.02, 0.12), (len(places), 2)) @ (1, 1j)
    places = places * spacing * np.exp(1j * rng.uniform(0, np.pi))
    is_near = np.maximum(abs(places.real), abs(places.imag)) < side / 2 + spacing
    is_alive = rng.random(len(places)) > rng.choice([0.02, 0.1, 0.4])
    return rng.permutation(places[is_near & is_alive]) + side / 2 * (1 + 1j)


def crown(centre: complex, radius: float, fronds: int, rng: Generator) -> list[tuple]:
    """Each frond's outline, direction and youth. The young ones are short, and lie on top."""
    parts, first = [], rng.uniform(0, 2 * np.pi)
    for number in range(fronds):
        angle, youth = first + number * 2.4 + rng.normal(0, 0.15), number / fronds
        length = radius * (1 - 0.55 * youth**2) * rng.uniform(0.85, 1.1)
        rib = ALONG + 1j * rng.normal(0, 0.07) * ALONG**2
        half_width = 1j * np.sin(np.pi * ALONG**1.2) ** 2 * rng.uniform(0.05, 0.1) + 0.015j
        line = np.concatenate([rib + half_width, (rib - half_width)[::-1]])
        line = centre + line * length * np.exp(1j * angle)
        parts.append((list(zip(line.real, line.imag, strict=True)), angle, youth))
    return parts
