"""The labelled places that models are scored on."""

import argparse
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import rscount
from rscount.datasets.loading import DataOptions, load_dataset
from rscount.datasets.types import Dataset, LabelledImage

STATE = "state"
"""Stands for the folder of the whole state's trees."""


def arguments(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, required=True, help="the folder that holds the sets")
    parser.add_argument("--state", type=Path, required=True, help="the whole state's tree data")
    parser.add_argument("--work", type=Path, default=Path(__file__).with_name("work"))
    return parser


@cache
def _loaded(path: Path, classes: tuple[str, ...], gsd: float | None) -> Dataset:
    return load_dataset(path, DataOptions(classes=classes, gsd=gsd, labelled="all"))


class Place(NamedTuple):
    folder: str
    split: str = "all"
    gsd: float | None = None
    classes: tuple[str, ...] = ()
    radius: str | None = None
    """None to match inside the boxes or outlines."""
    named: str = ""
    """A part of the names of its images, where it is not the whole split."""

    def path(self, args: argparse.Namespace) -> Path:
        return args.state if self.folder == STATE else args.data / self.folder

    def images(self, args: argparse.Namespace) -> list[LabelledImage]:
        images = _loaded(self.path(args), self.classes, self.gsd).split(self.split)
        return [image for image in images if self.named in Path(image.scene.source).name]

    def evaluate(self, args: argparse.Namespace, model: Any, **options: Any) -> rscount.Evaluation:
        """Of the whole split."""
        match = {"radius": self.radius} if self.radius else {"match": "inside"}
        known = {"split": self.split, "gsd": self.gsd, "classes": self.classes, "labelled": "all"}
        return rscount.evaluate(self.path(args), model=model, **match | known | options)


def satellite(name: str) -> Place:
    return Place(f"satellite-buildings/{name}", gsd=0.3)


KHARKIV, ED_DAEIN, KHERSON, MEKELE = map(satellite, ("kharkiv", "ed-daein", "kherson", "mekele"))
INRIA = Place("inria-buildings", "test", 0.3)
BANEPA = Place("banepa-buildings", "test")
ESTONIAN_BUILDINGS = Place("estonia-vehicles", "test", 0.2, ("building",))
ESTONIAN_VEHICLES = Place("estonia-vehicles", "test", 0.2, ("vehicle=car,bus,truck",), "2m")
AERIAL_CARS = [
    Place("aerial-cars", "all", gsd, ("vehicle=car,bus,minibus,truck",), named=named)
    for named, gsd in {"DJI-00760": 0.06, "DJI_00": 0.055, "DJI_0762": 0.075, "MOS": 0.125}.items()
]
"""The set states no pixel sizes. These make each flight's median car about 4.5 m long."""
P1888 = Place("dota-sample", "all", 0.266, ("vehicle=large-vehicle,small-vehicle",), named="P1888")
FOREST = Place("forest-trees", "test")
OIL_PALMS = Place("oil-palms", gsd=0.12)
STATE_TREES = Place(STATE, "test", radius="6m")


def f1_of(counts: list[Any]) -> tuple[float, float]:
    """F1 and the count's error, over some rows of an evaluation's `per_image`."""
    true, predicted, matched = (
        sum(getattr(row, key) for row in counts) for key in ("true", "predicted", "matched")
    )
    return 2 * matched / (true + predicted), predicted / true - 1
