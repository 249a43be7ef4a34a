"""Reading vector layers that users bring: labels, zones and areas of interest."""

import logging
import os
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import shapely
from numpy.typing import NDArray

from rscount import limits
from rscount.errors import LabelError, reason
from rscount.imagery.files import PathLike, display_name, is_remote
from rscount.imagery.georeference import LON_LAT, is_geographic, on_earth, same_crs
from rscount.imagery.shapes import join_over_antimeridian
from rscount.vector.cut_short import part_cut_short
from rscount.vector.files import offline, path_to_read
from rscount.vector.in_memory import LayerInMemory

if TYPE_CHECKING:
    import pyarrow as pa

log = logging.getLogger(__name__)

LAYER_ENDINGS = frozenset(
    {".geojson", ".geojsonl", ".json", ".gpkg", ".shp", ".fgb", ".kml", ".gml", ".sqlite", ".tab"}
)
_CSV_POINTS = {"X_POSSIBLE_NAMES": "longitude,x", "Y_POSSIBLE_NAMES": "latitude,y"}
_ONE_LAYER = (".geojson", ".geojsonl", ".json", ".shp", ".csv")
"""Formats whose layers need no listing, which would read the file once more."""
_WITH_METADATA = (".gpkg", ".fgb")
_QGIS_OPTION = re.compile(r"\|(layername|layerid|geometrytype|subset)=")
_DIMENSIONS = {"point": 0, "linestring": 1, "polygon": 2}
_UNKNOWN_SHAPE = (NotImplementedError, shapely.errors.GEOSException)
_EPSG_IN_LINK = re.compile(r"(?i)epsg(?:\.io)?\W+(?:0/)?(\d{4,5})\b")
_CROSSING = "Shapes in {} are read as crossing the antimeridian."
_WESTERN = "CP1252"
_BATCH_ROWS = 16_384
"""About 15 MB of points, once each is a shape and its texts are Python's."""


@dataclass(frozen=True)
class VectorLayer:
    geometries: NDArray[Any]
    """Valid, straight and two-dimensional; None where a feature has no geometry."""
    crs: str | None
    table: pa.Table
    """Its fields."""
    metadata: dict[str, str] = field(default_factory=dict)
    """What a GeoPackage or a FlatGeobuf says about the layer."""
    notes: tuple[str, ...] = ()
    """What had to be guessed. Each has been logged."""


def split_layer_name(source: PathLike) -> tuple[Path, str | None]:
    """QGIS writes one layer of a file as `file.gpkg|layername=trees`."""
    path, options = _split_options(source)
    return path, options.get("layername") or None


def _split_options(source: PathLike) -> tuple[Path, dict[str, str]]:
    path, *options = _QGIS_OPTION.split(os.fspath(source))
    if is_remote(path) and not os.path.exists(path):
        raise LabelError(f"{display_name(path)} is a URL. Download the layer, and name the file.")
    return Path(path), dict(zip(options[::2], options[1::2], strict=True))


def _check_exists(path: Path) -> None:
    if not path.exists():
        raise LabelError(f"{path} does not exist. Check the path.")


def check_label_file(path: Path) -> None:
    _check_exists(path)
    if path.stat().st_size > limits.LABEL_FILE_BYTES:
        raise LabelError(
            f"{path} is over the limit of {limits.LABEL_FILE_BYTES >> 20:,} MB for a label file. "
            "Clip it to the imagery."
        )


def read_layer(source: PathLike) -> VectorLayer:
    """All of a layer. `source` is a file, perhaps with QGIS's options after a `|`."""
    import pyarrow as pa

    if not isinstance(source, LayerInMemory):
        check_label_file(split_layer_name(source)[0])
    batches = list(read_batches(source))
    geometries = np.concatenate([batch.geometries for batch in batches])
    table = pa.concat_tables(batch.table for batch in batches)
    if not table.num_columns:  # Arrow has then forgotten how many rows there are.
        table = pa.table({"row": pa.nulls(len(geometries))}).select([])
    return replace(batches[-1], geometries=geometries, table=table)


def read_batches(
    source: PathLike, wanted: Callable[[str], bool] | None = None
) -> Iterator[VectorLayer]:
    """A layer of any size in at least one piece, with the fields whose names are `wanted`.

    Take the CRS from the last piece: one that the coordinates rule out is dropped from there on.
    """
    if isinstance(source, LayerInMemory):
        yield _from_memory(source)
        return
    path, options = _split_options(source)
    _check_exists(path)
    with ExitStack() as stack:
        with _reading(path, path):
            if part := part_cut_short(path):
                raise LabelError(f"{part} is cut short. Get a whole copy.")
            plain = stack.enter_context(path_to_read(path))
        with _reading(path, plain) as links:
            reader = _Reader(path, plain, options, stack)
        if links and path.suffix.lower() != ".gml":  # A GML file links to its schema.
            reader.take_crs_from(links[0])
        while True:
            with _reading(path, plain):
                batch = reader.next_batch(wanted)
            if batch is None:
                return
            yield batch


def _from_memory(source: LayerInMemory) -> VectorLayer:
    geometries, stated, fields, metadata = source.read()
    crs, notes = on_earth(stated), []
    if is_geographic(crs) and join_over_antimeridian(geometries):
        notes.append(_CROSSING.format(source))
        log.warning("%s", *notes)
    return VectorLayer(_repaired(geometries), crs, fields, metadata, tuple(notes))


@contextmanager
def _reading(path: Path, plain: Path) -> Iterator[list[str]]:
    """Turn GDAL's failures into one line that names the file. Gives the links not followed."""
    # It brings pandas with it: half a second that counting rarely needs.
    from pyogrio.errors import DataLayerError, DataSourceError

    try:
        with offline() as links, warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Notes on Z and M values, which are dropped.
            yield links
    except (DataSourceError, DataLayerError, ValueError, OSError, *_UNKNOWN_SHAPE) as error:
        why = reason(error).split("; It might help")[0].replace(str(plain), str(path))
        raise LabelError(f"Cannot read {path}: {why}. Check that QGIS can open it.") from error


class _Reader:
    """`plain` is the name under which GDAL is given `path`. `stack` closes the file."""

    def __init__(self, path: Path, plain: Path, options: dict[str, str], stack: ExitStack) -> None:
        import pyogrio

        self._path, self._plain, ending = path, plain, path.suffix.lower()
        layer: str | int | None = options.get("layername") or None
        if layer is None and "layerid" in options:
            layer = int(options["layerid"])
        if layer is None and ending not in _ONE_LAYER:
            layer = _only_layer(path, pyogrio.list_layers(plain))
        self._how = {"layer": layer, "where": options.get("subset")}
        self._how |= _CSV_POINTS if ending == ".csv" else {}
        self._dimension = _dimension_of(options.get("geometrytype"))
        self._notes: list[str] = []
        self._metadata: dict[str, str] = {}
        if ending in _WITH_METADATA:
            self._metadata = pyogrio.read_info(plain, layer=layer)["layer_metadata"] or {}

        stream = partial(pyogrio.open_arrow, plain, batch_size=_BATCH_ROWS, use_pyarrow=True)
        meta, self._stream = stack.enter_context(stream(**self._how))
        try:
            names = self._stream.schema.names
        except UnicodeDecodeError:
            self._note_recoding()
            meta, self._stream = stack.enter_context(stream(ENCODING=_WESTERN, **self._how))
            names = self._stream.schema.names
        self._column = meta["geometry_name"] or "wkb_geometry"
        if self._column not in names:
            raise LabelError(f"{path} has no geometry. Give a point or polygon layer.")
        is_lon_lat = ending == ".csv" and "longitude" in names
        self._crs = on_earth(meta["crs"] or (LON_LAT if is_lon_lat else None))
        self._rows_read: int | None = None

    def take_crs_from(self, link: str) -> None:
        """Old GeoJSON links to its CRS, at an address that usually spells the EPSG code."""
        if code := _EPSG_IN_LINK.search(link):
            self._crs = on_earth(f"EPSG:{code[1]}")
        else:
            self._note(
                f"{self._path} links to its CRS, which is not fetched. It is read as longitude "
                "and latitude or, if it cannot be, in the imagery's CRS."
            )

    def next_batch(self, wanted: Callable[[str], bool] | None) -> VectorLayer | None:
        import pyarrow as pa

        batch = next(self._stream, None)
        if batch is None and self._rows_read is not None:
            return None
        table = self._stream.schema.empty_table() if batch is None else pa.table(batch)
        first = self._rows_read or 0
        self._rows_read = first + len(table)
        geometries = self._shapes(table[self._column].to_numpy(), first)
        if is_geographic(self._crs) and join_over_antimeridian(geometries):
            self._note(_CROSSING.format(self._path))
        geometries = _repaired(geometries)
        # GDAL calls any GeoJSON without a CRS longitude and latitude, even one in metres.
        reach = np.abs(shapely.total_bounds(geometries)) if len(geometries) else np.zeros(4)
        if (reach > (360, 90, 360, 90)).any() and same_crs(self._crs, LON_LAT):
            self._crs = None

        if self._dimension is not None:
            is_kept = shapely.get_dimensions(geometries) == self._dimension
            geometries, table = geometries[is_kept], table.filter(pa.array(is_kept))
        fields = table.drop_columns(self._column)
        if wanted is not None:
            fields = fields.select(
                [n for n, name in enumerate(fields.column_names) if wanted(name)]
            )
        fields = self._in_utf8(fields)
        return VectorLayer(geometries, self._crs, fields, self._metadata, tuple(self._notes))

    def _shapes(self, wkb: NDArray[Any], first: int) -> NDArray[Any]:
        import pyogrio

        with np.errstate(invalid="ignore"):
            try:
                return np.asarray(shapely.from_wkb(wkb, on_invalid="fix"))
            except _UNKNOWN_SHAPE:  # GDAL straightens curves only when it reads row by row.
                rows = {"skip_features": first, "max_features": len(wkb), "columns": []}
                straight = pyogrio.raw.read(self._plain, force_2d=True, **rows, **self._how)[2]
                return np.asarray(shapely.from_wkb(straight, on_invalid="fix"))

    def _in_utf8(self, fields: pa.Table) -> pa.Table:
        """GDAL passes text on as it is, where the file does not say how it is encoded."""
        import pyarrow as pa

        for number, column in enumerate(fields.columns):
            try:
                column.validate(full=True)
            except pa.ArrowInvalid:
                self._note_recoding()
                cells = column.cast(pa.binary()).to_pylist()
                texts = pa.array([None if c is None else _decoded(c) for c in cells], column.type)
                fields = fields.set_column(number, fields.field(number), texts)
        return fields

    def _note_recoding(self) -> None:
        self._note(
            f"Text in {self._path} is not UTF-8, and is read as Western European (Windows-1252). "
            "If names look wrong, set the layer's encoding in QGIS and save it as a GeoPackage."
        )

    def _note(self, guess: str) -> None:
        if guess not in self._notes:
            log.warning("%s", guess)
            self._notes.append(guess)


def _decoded(text: bytes) -> str:
    try:
        return text.decode()
    except UnicodeDecodeError:
        return text.decode(_WESTERN, "replace")


def _dimension_of(geometry_type: str | None) -> int | None:
    """QGIS shows a file of mixed shapes as a layer for each, such as `|geometrytype=Point25D`."""
    named = (geometry_type or "").lower()
    return next((dimension for kind, dimension in _DIMENSIONS.items() if kind in named), None)


def _repaired(geometries: NDArray[Any]) -> NDArray[Any]:
    """Parts of a polygon that overlap mean their union, as they look in QGIS."""
    has_height = shapely.get_coordinate_dimension(geometries) > 2
    geometries[has_height] = shapely.force_2d(geometries[has_height])
    xy, owner = shapely.get_coordinates(geometries, return_index=True)
    geometries[owner[~np.isfinite(xy).all(1)]] = None
    is_broken = ~shapely.is_valid(geometries)
    geometries[is_broken] = shapely.make_valid(geometries[is_broken], method="structure")
    return geometries


def _only_layer(path: Path, listing: NDArray[Any]) -> str | None:
    names = [str(name) for name, geometry in listing if geometry is not None]
    if len(names) > 1:
        raise LabelError(
            f"{path} has several layers ({', '.join(names)}). "
            f'Name one, as in "{path}|layername={names[0]}".'
        )
    return names[0] if names else None
