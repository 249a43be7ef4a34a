"""`rscount.info`: what rscount makes of a model, a scene or a data set."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pyproj

from rscount.api.outputs import check_picture_name
from rscount.datasets.classes import count_classes
from rscount.datasets.loading import DataOptions, Labelled, load_dataset
from rscount.datasets.types import Dataset, LabelledImage
from rscount.errors import SettingError
from rscount.imagery.files import PathLike, gdal_settings
from rscount.imagery.scene import Scene
from rscount.imagery.view import View
from rscount.model.file import ENDING, bundled_models, load_model
from rscount.publishing.workspace import Workspace, write_whole
from rscount.reports.samples import draw_samples
from rscount.training.input_spec import choose_input_spec
from rscount.training.recipe import make_recipe
from rscount.vector.aoi import Aoi
from rscount.vector.objects import Objects

Facts = dict[str, Any]


def info(
    target: PathLike | None = None,
    *,
    labels: PathLike | None = None,
    aoi: Aoi | None = None,
    labelled: Labelled | None = None,
    classes: Sequence[str] = (),
    bands: Sequence[int] | None = None,
    gsd: float | None = None,
    samples: PathLike | None = None,
    overwrite: bool = False,
) -> Facts:
    """Facts about `target`, whose `kind` is model, scene or dataset; with none, the bundled models.

    Args:
        target: A model, a scene, or a data set: a folder, or a raster with `labels`.
        labels: The labels, where they are not in the folder.
        aoi: Where the labels are complete.
        labelled: "all" or "inferred", as in `rscount.train`.
        classes: The classes to keep.
        bands: The scene's bands to use, counted from 1.
        gsd: The pixel size in metres of imagery with no georeference.
        samples: A PNG for crops with their labels, as training would see them.
        overwrite: Whether to replace `samples`.
    """
    name = "" if target is None else os.fspath(target)
    if not name or _is_model(name):
        if samples is not None:
            raise SettingError("--samples draws a scene or a data set. Name one.")
        if name:
            return load_model(name).facts()
        return {
            "kind": "models",
            "models": [load_model(n).facts() for n in bundled_models()],
        }

    picture = None if samples is None else Path(samples)
    if picture is not None:
        check_picture_name(picture)
    workspace, recipe = Workspace(picture, overwrite=overwrite), make_recipe(bands=bands)
    with gdal_settings():
        if os.path.isdir(name) or labels is not None:
            dataset = load_dataset(name, DataOptions(labels, aoi, classes, gsd, labelled))
            images, files, names = dataset.images, dataset.files, dataset.classes
            input_spec, side, *_ = choose_input_spec(
                dataset.split("train") + dataset.split("val") or images, recipe
            )
            facts = _describe_dataset(dataset) | {
                "bands": list(input_spec.bands),
                "gsd": input_spec.gsd and float(f"{input_spec.gsd * input_spec.scale:.3g}"),
                "scale": input_spec.scale,
                "object_px": side and side / input_spec.scale,
            }
        else:
            with Scene(name, gsd) as scene:
                images, files, names = [LabelledImage(scene, Objects.at())], scene.files, ()
            facts, input_spec = _describe_scene(scene), choose_input_spec(images, recipe)[0]
        if picture is not None:
            workspace.check(files)
            drawing = draw_samples(
                images, lambda image: View(image.scene, input_spec, bands), names
            )
            write_whole(picture, drawing.save, overwrite=overwrite)
    return facts | {"samples": picture and str(picture)}


def _is_model(name: str) -> bool:
    if os.path.isfile(name) and os.access(name, os.R_OK):
        with open(name, "rb") as file:  # A model may have any name; it starts with its card.
            return name.endswith(ENDING) or b"card.json" in file.read(64)
    return name.endswith(ENDING) or (name in bundled_models() and not os.path.exists(name))


def _describe_scene(scene: Scene) -> Facts:
    raster = scene.georeference
    masks = {
        f"alpha in band {scene.bands.alpha}": scene.bands.alpha is not None,
        f"nodata {scene.nodata}": scene.nodata is not None,
        "mask band": scene.has_mask_band,
    }
    pixel = raster.pixel_area(scene.width / 2, scene.height / 2)
    return {
        "kind": "scene",
        "name": scene.name,
        "width": scene.width,
        "height": scene.height,
        "dtype": scene.dtype,
        "bands": scene.bands.colours,
        "masks": [name for name, present in masks.items() if present],
        "georeference": raster.kind,
        "crs": raster.crs and pyproj.CRS(raster.crs).name,
        "pixel_size": raster.pixel_size,
        "extent_km2": pixel and pixel * scene.width * scene.height / 1e6,
    }


def _describe_dataset(dataset: Dataset) -> Facts:
    uses = count_classes(dataset.images)
    return {
        "kind": "dataset",
        "images": len(dataset.split("all")),
        "objects": uses.total(),
        "classes": {name: uses[name] for name in dataset.classes},
        "splits": dataset.counts(),
        **dataset.provenance(),
    }
