"""The open imagery that the bundled models may learn from. No test ground is among it."""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import shapely

from rscount.datasets.adjoining import join_images
from rscount.datasets.loading import DataOptions, load_dataset
from rscount.datasets.types import LabelledImage
from rscount.imagery.scene import Scene
from rscount.imagery.shapes import carry_shape, contacts
from rscount.vector.objects import Objects

Images = list[LabelledImage]
VEHICLES = "vehicle=car,bus,truck"
DRONE_SITES = ("kampala", "nepal", "zanzibar")
NORTHERN_CITIES = ("chico", "eureka", "bishop")
"""They score a model on new places."""


def name_of(image: LabelledImage) -> str:
    return Path(image.scene.source).stem


def labelled(folder: Path, *classes: str, gsd: float | None = None) -> Images:
    """The training and validation images of a set."""
    dataset = load_dataset(folder, DataOptions(classes=classes, gsd=gsd))
    return join_images(dataset.split("train")) + join_images(dataset.split("val"))


def unlabelled(file: Path, gsd: float | None = None) -> LabelledImage:
    return LabelledImage(Scene(str(file), gsd), Objects.at(), "train")


@dataclass(frozen=True)
class Sources:
    data: Path
    """Holds a folder for each of the small sets."""
    state_trees: Path
    """A clone of github.com/jonathanventura/urban-tree-detection-data."""
    tree_tops: Path
    """Tree-Top-View.v6i.yolov11 of github.com/abhishek-syno/tree_test."""
    estonia: Path
    """A clone of github.com/MajnunMan/High-resolution-aerial-imagery-dataset."""

    @cached_property
    def inria(self) -> Images:
        return labelled(self.data / "inria-buildings", "building", gsd=0.3)

    @cached_property
    def banepa(self) -> Images:
        return labelled(self.data / "banepa-buildings", "building")

    @cached_property
    def estonian_buildings(self) -> Images:
        return labelled(self.data / "estonia-vehicles", "building", gsd=0.2)

    @cached_property
    def estonian_vehicles(self) -> Images:
        return labelled(self.data / "estonia-vehicles", VEHICLES, gsd=0.2)

    @cached_property
    def estonian_buildings_and_vehicles(self) -> Images:
        return labelled(self.data / "estonia-vehicles", "building", VEHICLES, gsd=0.2)

    @cached_property
    def forest(self) -> Images:
        return labelled(self.data / "forest-trees", "tree")

    def drone_site(self, site: str) -> Images:
        options = DataOptions(classes=["building"], labelled="all")
        images = load_dataset(self.data / "drone-buildings" / site, options).split("all")
        return [replace(image, split="train") for image in join_images(images)]

    @cached_property
    def town_trees(self) -> Images:
        """Crops that show no ground of any validation or test list, in any year."""
        images = load_dataset(self.state_trees, DataOptions(classes=["tree"])).images
        lists = (self.state_trees / f"{name}_socal.txt" for name in ("val", "test"))
        listed = {name for file in lists for name in file.read_text().split()}
        is_held = [image.split != "train" or name_of(image) in listed for image in images]
        seen = {n for n, held in enumerate(is_held) if held}
        for first, second, overlap in contacts([image.scene.georeference for image in images]):
            if overlap > 0 and (is_held[first] or is_held[second]):
                seen |= {first, second}
        free = (image for number, image in enumerate(images) if number not in seen)
        return [image for image in free if not name_of(image).startswith(NORTHERN_CITIES)]

    @cached_property
    def tree_tops_once(self) -> Images:
        """One copy of each plot, but for those that may show held-out plots of `forest-trees`."""
        forest = load_dataset(self.data / "forest-trees").images
        held_out = set()
        for image in (image for image in forest if image.split != "train"):
            east, north = image.scene.georeference.to_map(np.zeros((1, 2)))[0] // 1000
            held_out |= {name_of(image).removeprefix("2017_"), f"{east:.0f}000_{north:.0f}000"}
        plots = {}
        options = DataOptions(classes=["tree=tree-top"], gsd=40 / 416)
        for image in load_dataset(self.tree_tops, options).images:
            plot = name_of(image).partition(".rf.")[0]
            names_its_site = re.search("[A-Z]{4}_", plot)
            if names_its_site and not any(name in plot for name in held_out):
                plots[plot] = replace(image, split="val" if image.split == "test" else "train")
        return list(plots.values())

    @cached_property
    def more_of_estonia(self) -> Images:
        lists = (self.data / "estonia-vehicles" / f"{name}.txt" for name in ("val", "test"))
        held_out = {name for file in lists for name in file.read_text().split()}
        files = sorted((self.estonia / "data" / "train" / "training").glob("*.png"))
        return [unlabelled(file, 0.1) for file in files if file.stem not in held_out]

    @cached_property
    def around_banepa(self) -> Images:
        """The mosaic without its labelled middle."""
        image = unlabelled(self.data / "scenes" / "banepa.tif")
        raster = image.scene.georeference
        chips = load_dataset(self.data / "banepa-buildings").images
        taken = [carry_shape(chip.ground, chip.scene.georeference, raster) for chip in chips]
        return [replace(image, region=raster.frame - shapely.union_all(taken).buffer(1))]
