"""Real labelled crops as the ground of simulated reviews. The labels stand in for the person."""

import argparse
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from common import CROP, arguments

import rscount

REVIEWS = 1000


class Points(NamedTuple):
    crop: np.ndarray
    xy: np.ndarray

    def where(self, is_kept: np.ndarray) -> Points:
        return Points(self.crop[is_kept], self.xy[is_kept])

    def plots(self, across: int) -> np.ndarray:
        """The plot of each, when a crop is cut into `across` plots a side."""
        column, row = (self.xy * across / CROP).astype(int).clip(0, across - 1).T
        return (self.crop * across + row) * across + column


class Crops(NamedTuple):
    names: list[str]
    labels: Points
    found: Points

    def count(self, points: Points, across: int) -> np.ndarray:
        return np.bincount(points.plots(across), minlength=len(self.names) * across**2) * 1.0


Model = Callable[[np.random.Generator], Points]
"""The points of a model with some fault, which falls differently in each review."""


def parse_arguments(description: str | None) -> argparse.Namespace:
    parser = arguments(description)
    parser.add_argument("--model", default="trees")
    parser.add_argument("--split", default="test")
    return parser.parse_args()


def load_crops(args: argparse.Namespace) -> Crops:
    """The model's points are kept in the work folder. Delete them when the model changes."""
    names = sorted((args.data / f"{args.split}.txt").read_text().split())
    cache = args.work / f"{args.data.name}-{args.split}-{args.model.replace('/', '_')}.npz"
    if not cache.exists():
        scenes = [args.data / "images" / f"{name}.tif" for name in names]
        points = rscount.predict(scenes, model=args.model, overlap="keep").points
        crop = points["scene"].map({scene.name: number for number, scene in enumerate(scenes)})
        args.work.mkdir(parents=True, exist_ok=True)
        np.savez(cache, crop=crop.to_numpy(int), xy=points[["col", "row"]].to_numpy())
    labels = []
    for name in names:
        path = args.data / "csv" / f"{name}.csv"
        rows = path.read_text().split()[1:] if path.exists() else []
        labels.append(np.array([row.split(",") for row in rows], float).reshape(-1, 2) + 0.5)
    crop = np.repeat(np.arange(len(names)), [len(own) for own in labels])
    return Crops(names, Points(crop, np.concatenate(labels)), Points(**np.load(cache)))
