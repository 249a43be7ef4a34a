"""What a count surveyed, kept with its points, so that later densities are of that ground.

A GeoPackage and a FlatGeobuf hold it as layer metadata, and a GeoJSON as a member. The other
formats have no room for it, so it goes in a file beside them when the scenes alone do not tell it.
"""

import json
from pathlib import Path
from typing import Literal

import msgspec

from rscount.errors import LabelError, reason

KEY = "rscount_survey"
_LONGEST_LINE = 2**26
"""Bytes read at once of a GeoJSON, which may be all on one line."""
_HAVE_NO_ROOM = (".csv", ".shp", ".geojsonl")


class CountedScene(msgspec.Struct, frozen=True, array_like=True):
    scale: float
    """How it was resized for the model."""
    bounds: tuple[float, float, float, float]


class SurveyRecord(msgspec.Struct, frozen=True, omit_defaults=True):
    scenes: dict[str, CountedScene]
    """By the names that their points carry."""
    crs: str | None = None
    """That of their bounds."""
    aoi: str | None = None
    """The area of interest as WKT."""
    aoi_crs: str | None = None
    overlap: Literal["merge", "keep"] | None = None
    model_gsd: float | None = None
    """The model's pixel size, which decided the zoom of any web tiles."""

    def to_json(self) -> str:
        """One line of ASCII."""
        return json.dumps(msgspec.to_builtins(self))


def read_record(path: Path, metadata: dict[str, str]) -> SurveyRecord | None:
    """The record of a point layer, from its file and its GDAL metadata; None if it has none."""
    text = metadata.get(KEY)
    if path.suffix.lower() in (".geojson", ".json"):
        text = _geojson_member(path)
    elif (beside := record_file_beside(path)) is not None and beside.is_file():
        text = beside.read_text("utf-8", "replace")
    if text is None:
        return None
    try:
        return msgspec.json.decode(text, type=SurveyRecord)
    except ValueError as error:
        raise LabelError(
            f"The record of what was surveyed for {path} is damaged ({reason(error)}). Export the "
            "points to a new file, and give the --aoi and --overlap that they were counted with."
        ) from error


def _geojson_member(path: Path) -> str | None:
    """It has a line of its own, also after GDAL has saved edits to the file."""
    start = f'"{KEY}":'.encode()
    with path.open("rb") as file:
        while line := file.readline(_LONGEST_LINE):
            if not line.startswith(start):
                continue
            member = line.removeprefix(start).rstrip(b", \r\n")
            if len(member) > 1:  # Not only the brace of a member that was spread over lines.
                return member.decode(errors="replace")
    return None


def record_file_beside(points: Path) -> Path | None:
    """Where the record goes, for a format that has no room for it."""
    if points.suffix.lower() not in _HAVE_NO_ROOM:
        return None
    return points.with_name(points.name + ".survey")
