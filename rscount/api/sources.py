"""From what a notebook holds to the scenes, layers and models that the commands read."""

import os
import sys
import tempfile
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
import shapely

from rscount.api.prediction import Prediction
from rscount.errors import SettingError, reason
from rscount.imagery.files import is_remote
from rscount.imagery.in_memory import RasterInMemory
from rscount.model.file import Model
from rscount.support.result import Result
from rscount.vector.in_memory import LayerInMemory

SCENES = ("scenes", "scene", "data", "target")
"""The arguments that take imagery."""
_LAYERS = ("points", "known", "zones", "aoi", "labels")


def convert_sources(arguments: dict[str, Any], transform: Any, crs: Any, stack: ExitStack) -> None:
    """Turn each scene, layer, model and review among `arguments` into a path or a stand-in for one.

    Args:
        arguments: All of a function's arguments, by name. They are changed in place.
        transform: Where an array lies.
        crs: The CRS of `transform`.
        stack: It removes the temporary files that a data set needs.
    """
    for name, value in arguments.items():
        if isinstance(value, Result):
            arguments[name] = getattr(value, "prediction", value)  # A demo stands for its count.
    _complete_from_prediction(arguments)
    is_placed = transform is not None or crs is not None
    for name, value in arguments.items():
        if value is None and not (name in SCENES and is_placed):
            continue
        if name == "target" and isinstance(_model_of(value), Model):
            arguments[name] = _model_of(value).path
        elif name in SCENES:
            arguments[name] = _scenes(name, value, transform, crs)
        elif name == "unlabelled" and (isinstance(value, np.ndarray) or value):
            arguments[name] = _scenes(name, value, None, None)
        elif name in _LAYERS:
            arguments[name] = _layer(name, value)
        elif name == "model":
            arguments[name] = _model_of(value)
        elif name == "start" and isinstance(_model_of(value), Model):
            arguments[name] = _model_of(value).path
        elif name in ("review", "output") and _is_review(value):
            arguments[name] = value.output
    if "data" in arguments or arguments.get("labels") is not None:
        _save_data_set(arguments, stack)
    if any(map(_is_in_memory, _listed(arguments.get("scenes")))):
        if arguments.get("scheduler") is not None:
            raise SettingError("scheduler= needs a scene that workers can open. Save it as a file.")
        if arguments.get("resume") is True:  # Nothing would tell that its pixels had changed.
            raise SettingError("A count of a scene in memory cannot be resumed. Leave out resume=.")


def wrong_argument(name: str, expected: str, value: object) -> SettingError:
    is_brief = value is None or isinstance(value, int | float | str | tuple | list)
    is_brief = is_brief and len(repr(value)) <= len(expected) + 20 and "\n" not in repr(value)
    given = repr(value) if is_brief else f"this {type(value).__name__}"
    return SettingError(f"{name}= must be {expected}, not {given}.")


def _complete_from_prediction(arguments: dict[str, Any]) -> None:
    """A count knows both its scenes and its points, so giving it as one supplies the other."""
    name = "scenes" if "scenes" in arguments else "scene"
    scenes, points = arguments.get(name), arguments.get("points")
    if isinstance(scenes, Prediction) and "points" in arguments and points is None:
        arguments["points"] = scenes
    is_left_out = scenes is None or (isinstance(scenes, tuple) and not scenes)
    if isinstance(points, Prediction) and name in arguments and is_left_out:
        arguments[name] = scenes = points
    if isinstance(scenes, Prediction) and "gsd" in arguments and arguments["gsd"] is None:
        arguments["gsd"] = scenes.gsd


def _model_of(value: Any) -> Any:
    """The model of a Training or a Prediction; any other value as it is."""
    model = getattr(value, "model", None) if isinstance(value, Result) else None
    return model if isinstance(model, Model) else value


def _is_review(value: object) -> bool:
    return isinstance(value, Result) and type(value).__name__ == "Review"


def _is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike)


def _is_in_memory(value: object) -> bool:
    return isinstance(value, RasterInMemory | LayerInMemory)


def _is_collection(value: object) -> bool:
    """A list, a generator or the like, but no table or image, whose parts are not its members."""
    is_table = isinstance(value, Mapping | bytes) or getattr(value, "ndim", 1) != 1
    return isinstance(value, Iterable) and not is_table and not _is_path(value)


def _listed(value: Any) -> list[Any]:
    return list(value) if _is_collection(value) else [value]


def _scenes(argument: str, value: Any, transform: Any, crs: Any) -> Any:
    """One source, or a list of them."""
    is_numbers = isinstance(value, np.ndarray) and value.dtype.kind not in "OU"
    is_several = (_is_collection(value) and not is_numbers) or isinstance(value, Prediction)
    given: list[Any] = []
    for each in _listed(value) if _is_collection(value) and is_several else [value]:
        given += each.sources if isinstance(each, Prediction) else [each]
    arrays = sum(isinstance(each, np.ndarray) for each in given)
    if (transform is not None or crs is not None) and arrays != 1:
        raise SettingError(
            f"transform= and crs= place one array, and {argument}= holds {arrays}. Files and "
            "datasets have their own."
        )
    sources = []
    for number, each in enumerate(given, 1):
        suffix = f" {number}" if len(given) > 1 else ""
        if _is_path(each):
            sources.append(each)
        elif isinstance(each, np.ndarray):
            sources.append(RasterInMemory.of_array(f"<array{suffix}>", each, transform, crs))
        elif isinstance(each, rasterio.io.DatasetReaderBase):
            sources.append(_file_of(each) or RasterInMemory.of_dataset(f"<dataset{suffix}>", each))
        else:
            expected = "a path, a URL, a NumPy array, an open rasterio dataset or a list of them"
            raise wrong_argument(argument, expected, each)
    return sources[0] if len(sources) == 1 else sources


def _file_of(dataset: Any) -> str | None:
    """The file that a dataset shows unchanged. Read as a file, it has overviews and can resume."""
    is_plain = type(dataset) is rasterio.io.DatasetReader and not dataset.options
    is_named = os.path.isfile(dataset.name) or is_remote(dataset.name)
    return str(dataset.name) if is_plain and is_named else None


def _layer(argument: str, value: Any) -> Any:
    name = f"<{argument}>"
    if _is_path(value):
        return value
    if isinstance(value, Prediction) and argument != "zones":
        return LayerInMemory.of_points(name, value.table)
    if _is_review(value):
        layer = "points" if argument in ("points", "known") else "plots"
        return value.output if argument == "labels" else f"{value.output}|layername={layer}"
    if isinstance(value, Result):
        value = _frame_of_result(value, argument)
    pandas = sys.modules.get("pandas")
    if _is_collection(value) and not (pandas and isinstance(value, pandas.Series)):
        value = list(value)
    is_numbers = _is_collection(value) and all(map(np.isscalar, value))
    if argument == "aoi" and is_numbers:
        return list(value)
    return LayerInMemory.of_frame(name, _as_frame(argument, value))


def _frame_of_result(result: Any, argument: str) -> Any:
    """The zones or the points of a result, whichever the argument takes; else the result."""
    if argument in ("zones", "aoi"):
        zones: Any = getattr(result, "zones", None)
        return zones.to_frame() if hasattr(zones, "to_frame") else result
    return getattr(result, "points", result)


def _as_frame(argument: str, value: Any) -> Any:
    import geopandas

    if isinstance(value, geopandas.GeoDataFrame):
        return value
    if isinstance(value, geopandas.GeoSeries):
        return value.to_frame("geometry")
    geometries = _listed(value)
    if not all(isinstance(each, shapely.Geometry) for each in geometries):
        expected = "a path, a GeoDataFrame, a GeoSeries, a shapely geometry or a list of geometries"
        raise wrong_argument(argument, expected + ", or four numbers" * (argument == "aoi"), value)
    return geopandas.GeoDataFrame(geometry=geometries)


def _save_data_set(arguments: dict[str, Any], stack: ExitStack) -> None:
    """A data set is files that find one another by name, so what is in memory is saved."""
    for name in {"data", "target", "labels"} & arguments.keys():
        arguments[name] = as_files(arguments[name], stack)


def as_files(source: Any, stack: ExitStack) -> Any:
    """A scene, a layer or a list, with what is in memory copied to files that `stack` removes."""
    if isinstance(source, list):
        return [as_files(each, stack) for each in source]
    if not _is_in_memory(source):
        return source
    folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="rscount-"))
    ending = ".tif" if isinstance(source, RasterInMemory) else ".gpkg"
    path = Path(folder, source.strip("<>") + ending)
    try:
        source.save(path)
    except OSError as error:
        raise SettingError(
            f"Cannot copy {source} to {folder}: {reason(error)}. Make room there."
        ) from error
    return path
