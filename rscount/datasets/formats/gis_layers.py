"""Point and polygon layers: one for all the rasters, for each site's folder, or for each raster."""

from collections import defaultdict
from pathlib import Path

from rscount.datasets.folder import Folder
from rscount.datasets.formats.documents import is_geojson
from rscount.datasets.gis import assign_to_images
from rscount.datasets.types import Reading
from rscount.survey.review_file.design import is_review
from rscount.vector.layers import LAYER_ENDINGS, read_layer
from rscount.vector.objects import are_predictions, is_blank, layer_objects


def detect(folder: Folder) -> list[list[Path]]:
    files = folder.with_ending(LAYER_ENDINGS)
    layers = [file for file in files if file.suffix.lower() != ".json" or is_geojson(file)]
    layers = [file for file in layers if not _is_review(file)]
    return [layers] if _images_by_site(folder, layers) else folder.label_sets(layers)


def _images_by_site(folder: Folder, layers: list[Path]) -> dict[Path, list[Path]]:
    """For each layer, the images below its folder, if each has such a folder to itself."""
    sites = {layer.parent for layer in layers}
    is_nested = any(sites.intersection(site.parents) for site in sites)
    if len(layers) < 2 or len(sites) < len(layers) or is_nested:
        return {}
    below = defaultdict(list)
    for image in folder.images:
        for site in sites.intersection(image.parents):
            below[site].append(image)
    if len(below) < len(sites) or folder.pair(layers):
        return {}
    return {layer: below[layer.parent] for layer in layers}


def _is_review(file: Path) -> bool:
    return file.suffix.lower() == ".gpkg" and is_review(file)


def read(folder: Folder, files: list[Path]) -> Reading:
    pairs = {} if folder.named_file else folder.pair_one(files)
    layout = "GIS layer for each raster" if pairs else "GIS layer"
    reading = Reading(layout, {}, files, may_be_partial=True, in_map_coordinates=True)
    if sites := _images_by_site(folder, files):
        reading.layout = "GIS layer for each folder"
        reading.is_by_site = True
        for file, images in sites.items():
            _assign_layer(str(file), file, images, reading, folder)
        return reading
    if not pairs:
        source = folder.labels if folder.named_file and folder.labels else str(files[0])
        _assign_layer(source, files[0], folder.images, reading, folder)
        return reading
    reading.files, reading.others_are_empty = list(pairs.values()), True
    for image, file in pairs.items():
        _assign_layer(str(file), file, [image], reading, folder)
    for file in folder.strays(files, pairs.values()):
        reading.miss(file.stem, 0)
    return reading


def _assign_layer(
    source: str, file: Path, images: list[Path], reading: Reading, folder: Folder
) -> None:
    layer = read_layer(source)
    for note in layer.notes:
        reading.note(note)
    if are_predictions(layer.table.column_names):
        reading.predictions.append(file)
    reading.dropped["without a geometry"] += int(is_blank(layer.geometries).sum())
    assign_to_images(reading, folder, images, layer_objects(layer), layer.crs)
