"""Lay out the imagery that a bundled model trains on, and print the command that trains it.

Each set is written at the model's pixel size, with LabelMe labels, so that one run can mix sets
that have no georeference.
"""

import argparse
import json
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import shapely
from PIL import Image
from plantations import plantation
from scipy import ndimage
from sources import DRONE_SITES, Images, Sources, name_of

import rscount
from rscount.datasets.types import LabelledImage
from rscount.imagery.bands import RGB
from rscount.imagery.files import gdal_settings
from rscount.imagery.pixels import Rect
from rscount.imagery.shapes import rasterise
from rscount.imagery.view import InputSpec, View

PIXEL_SIZES = {"buildings": 0.4, "vehicles": 0.2, "crowns": 0.25, "start": 0.3}
LARGEST_TILE = 1024
LARGE_VEHICLE = 36
"""Pixels of 20 cm, along a side of its box."""
PLANTATIONS = 40
VOID = 9
"""Pixels a side of black that is no shadow."""
LABELLERS = {"building": "buildings", "vehicle": "vehicles", "tree": "crowns"}
COARSEST_FOR_VEHICLES = 0.5


class Part(NamedTuple):
    name: str
    images: Images
    is_labelled: bool = True
    zoom: float = 1
    """How much larger than at the model's pixel size it is shown."""
    every: int = 1
    """One in this many of a mosaic's tiles is kept."""
    sharpness: float = 1
    """Under 1, it is shrunk by this much and enlarged again, as a coarser sensor would show it."""


def training(images: Images) -> Images:
    return [image for image in images if image.split == "train"]


def some(images: Images, count: int) -> Images:
    own = training(images)
    return [own[index] for index in sorted(np.random.default_rng(0).permutation(len(own))[:count])]


def busiest(images: Images, count: int) -> Images:
    return sorted(training(images), key=lambda image: -image.objects.total)[:count]


def around_large_objects(images: Images) -> Images:
    """Buses and lorries are one vehicle in fifty, and would hardly be seen."""
    parts = []
    for image in training(images):
        sides = np.ptp(shapely.bounds(image.objects.outlines).reshape(-1, 2, 2), axis=1).max(1)
        large = shapely.points(image.objects.xy[sides > LARGE_VEHICLE])
        parts.append(image.within(shapely.union_all(shapely.buffer(large, 64, cap_style="square"))))
    return [part for part in parts if part is not None]


def start_parts(sources: Sources, drone: list[Part], banepa: Part) -> list[Part]:
    """Each kind of ground at the pixel sizes at which its objects are counted."""
    estonia = sources.estonian_buildings_and_vehicles
    return [
        Part("inria", sources.inria, zoom=0.65),
        Part("near-inria", some(sources.inria, 40)),
        Part("banepa", sources.banepa, zoom=0.75),
        *(part._replace(zoom=0.75) for part in drone),
        Part("estonia", estonia, zoom=0.7),
        Part("near-estonia", training(estonia), zoom=1.4),
        Part("forest", sources.forest, zoom=1.2),
        Part("near-forest", training(sources.forest), zoom=2),
        Part("tree-tops", training(sources.tree_tops_once), zoom=1.1),
        Part("towns", sources.town_trees, zoom=0.5),
        banepa._replace(zoom=0.7),
        banepa._replace(name="near-banepa", zoom=1.4, every=5),
        *(Part(f"near-{part.name}", part.images, False, 1.4) for part in drone),
        Part("more-of-estonia", sources.more_of_estonia, False, 0.7),
        Part("nearer-estonia", some(sources.more_of_estonia, 8), False, 1.5),
        Part("more-inria", some(sources.inria, 50), False, 0.8),
        Part("more-towns", some(sources.town_trees, 150), False, 0.5),
        Part("wilds", some(sources.tree_tops_once, 250), False),
    ]


def parts_of(model: str, sources: Sources) -> list[Part]:
    drone = [Part(site, sources.drone_site(site)) for site in DRONE_SITES]
    abroad = [part._replace(is_labelled=False) for part in drone]
    banepa = Part("around-banepa", sources.around_banepa, False)
    if model == "start":
        return start_parts(sources, drone, banepa)
    if model == "buildings":
        return [
            Part("inria", sources.inria),
            Part("banepa", sources.banepa),
            Part("estonia", sources.estonian_buildings),
            *drone,
            *(part._replace(name=f"small-{part.name}", zoom=0.7) for part in drone),
            banepa,
            banepa._replace(name="small-banepa", zoom=0.7),
            banepa._replace(name="soft-banepa", zoom=1.1, sharpness=0.6),
            Part("more-of-estonia", sources.more_of_estonia, False),
            Part("towns", some(sources.town_trees, 170), False),
            Part("small-towns", some(sources.town_trees, 900)[::3], False, 2 / 3),
            Part("wilds", sources.tree_tops_once, False, 1.3),
        ]
    if model == "vehicles":
        vehicles = sources.estonian_vehicles
        large = around_large_objects(vehicles)
        validation = [image for image in vehicles if image.split == "val"]
        cities = [image for image in sources.inria if "tyrol" not in name_of(image)]
        return [
            Part("estonia", vehicles),
            Part("soft-estonia", [*busiest(vehicles, 8), *validation], sharpness=0.55),
            *(
                Part(f"large-{zoom:.0%}"[:-1], large, zoom=zoom)
                for zoom in (0.6, 0.75, 0.9, 1.1, 1.3)
            ),
            banepa._replace(every=5),
            Part("inria", busiest(cities, 80)[::2], False, 0.9),
            Part("wilds", some(sources.tree_tops_once, 40), False),
        ]
    return [
        # Many times, or the tree tops would outweigh it fifteen to one.
        *(
            Part(f"forest-{zoom:.0%}"[:-1], sources.forest, zoom=zoom)
            for zoom in (0.8, 0.9, 1, 1.1, 1.2)
        ),
        Part("large-forest", training(sources.forest), zoom=1.4),
        Part("tree-tops", sources.tree_tops_once),
        Part("towns", some(sources.town_trees, 60), zoom=0.8),
        *abroad,
        *(part._replace(name=f"large-{part.name}", zoom=1.5) for part in abroad),
        banepa._replace(every=2),
        Part("large-tops", training(sources.tree_tops_once)[::2], False, 1.5),
        Part("more-towns", some(sources.town_trees, 150)[::3], False, 0.8),
        Part("estonia", some(sources.more_of_estonia, 30), False),
        Part("inria", some(sources.inria, 20), False),
    ]


def tiles_of(image: LabelledImage, gsd: float) -> Iterator[tuple[np.ndarray, list[dict]]]:
    """Pixels, black off the image's ground, and LabelMe shapes."""
    view = View(
        image.scene, InputSpec(RGB), scale=np.mean(image.scene.georeference.pixel_size) / gsd
    )
    objects = image.objects.moved(view.from_scene)
    for ground in shapely.get_parts(shapely.transform(image.ground, view.from_scene)):
        whole = Rect.around(ground.bounds).clipped(view.extent)
        rects = whole.split(
            *(-(-side // -(-side // LARGEST_TILE)) for side in (whole.width, whole.height))
        )
        for rect, (data, _) in zip(rects, view.read_windows(rects), strict=True):
            own = objects.take(shapely.intersects_xy(ground & shapely.box(*rect), objects.xy))
            shapes = [
                shape_of(shapely.Point(xy) if outline is None else outline, name, rect)
                for xy, outline, name in zip(own.xy, own.outlines, own.classes, strict=True)
            ]
            pixels = (data * rasterise(ground, rect)).transpose(1, 2, 0)
            if pixels.any():
                yield pixels, shapes


def shape_of(geometry: shapely.Geometry, name: str, rect: Rect) -> dict:
    largest = max(shapely.get_parts(geometry), key=lambda part: part.area)
    line = largest.exterior if largest.area else largest
    points = (shapely.get_coordinates(line) - rect[:2]).round(2).tolist()
    return {"label": name, "points": points, "shape_type": "polygon" if largest.area else "point"}


def write(part: Part, gsd: float, folder: Path) -> list[tuple[str, Path]]:
    """The split and the file of each tile."""
    folder.mkdir(parents=True)
    written = []
    for image in part.images:
        with image.scene:
            for pixels, shapes in islice(tiles_of(image, gsd / part.zoom), 0, None, part.every):
                # JPEG would blur the black that marks no ground.
                has_void = ndimage.minimum_filter(~pixels.any(2), VOID).any()
                ending = "png" if has_void else "jpg"
                file = folder / f"{part.name}-{len(written)}.{ending}"
                picture = Image.fromarray(pixels)
                coarse = [round(side * part.sharpness) for side in picture.size]
                picture.resize(coarse).resize(picture.size).save(file, quality=93, subsampling=0)
                if part.is_labelled:
                    file.with_suffix(".json").write_text(json.dumps({"shapes": shapes}))
                written.append((image.split, file))
    return written


def write_plantations(gsd: float, folder: Path) -> list[tuple[str, Path]]:
    folder.mkdir()
    files = [folder / f"plantation-{number}.png" for number in range(PLANTATIONS)]
    for number, file in enumerate(files):
        pixels, boxes = plantation(gsd, np.random.default_rng(number))
        Image.fromarray(pixels).save(file)
        shapes = [shape_of(shapely.box(*box), "tree", Rect(0, 0, 0, 0)) for box in boxes]
        file.with_suffix(".json").write_text(json.dumps({"shapes": shapes}))
    return [("train", file) for file in files]


def add_model_labels(part: Part, gsd: float, folder: Path) -> None:
    """Each set labels one or two kinds of object. The bundled models label the other kinds."""
    own = {name for image in part.images for name in image.objects.classes}
    for name, model in LABELLERS.items():
        if name in own or (name == "vehicle" and gsd > COARSEST_FOR_VEHICLES):
            continue
        points = rscount.predict(folder, model=model, gsd=gsd).points
        for scene, found in points.groupby("scene", observed=True):
            file = (folder / Path(scene).name).with_suffix(".json")
            shapes = json.loads(file.read_text())["shapes"]
            for col, row, half in zip(found.col, found.row, found["size"] / gsd / 2, strict=True):
                box = shapely.box(col - half, row - half, col + half, row + half)
                shapes.append(shape_of(box, name, Rect(0, 0, 0, 0)))
            file.write_text(json.dumps({"shapes": shapes}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=PIXEL_SIZES)
    parser.add_argument("folder", type=Path, help="to write")
    for name in Sources.__dataclass_fields__:
        parser.add_argument("--" + name.replace("_", "-"), type=Path, required=True)
    args = parser.parse_args()
    sources = Sources(*(getattr(args, name) for name in Sources.__dataclass_fields__))
    gsd, labelled, unlabelled = (
        PIXEL_SIZES[args.model],
        args.folder / "labelled",
        args.folder / "unlabelled",
    )

    tiles = []
    for part in parts_of(args.model, sources):
        own = write(part, gsd, (labelled if part.is_labelled else unlabelled) / part.name)
        if part.is_labelled and args.model == "start":
            add_model_labels(part, gsd / part.zoom, labelled / part.name)
        tiles += own if part.is_labelled else []
    if args.model == "crowns":
        tiles += write_plantations(gsd, labelled / "plantations")
    for split in ("train", "val"):
        names = (file.stem for own, file in tiles if own == split)
        (labelled / f"{split}.txt").write_text("\n".join(names))
    print(
        f"rscount train --data {labelled} --unlabelled {unlabelled} --gsd {gsd} "
        f"--config models/{args.model}.toml -o models/{args.model}.rscount"
    )


if __name__ == "__main__":
    with gdal_settings():
        main()
