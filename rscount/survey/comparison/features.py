"""The rows of a comparison: the new points, surest first, then the missing and the matched."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from rscount.imagery.pixels import Floats
from rscount.survey.comparison.counted import Counted
from rscount.survey.comparison.known import Known, take_rows
from rscount.survey.comparison.matching import Matching
from rscount.survey.comparison.pairing import unpaired
from rscount.survey.zones import unused_name

STATUSES = ("new", "missing", "matched")


class Features(NamedTuple):
    fields: pa.Table
    xy: Floats
    crs: str | None
    counts: dict[str, int]
    """For each status."""


def list_features(counted: Counted, known: Known, matching: Matching) -> Features:
    """A point stays where it was counted, and a missing object where the known layer has it."""
    table, is_listed = counted.table, counted.is_in_aoi
    records, partners = table.records(), matching.partners
    new = np.flatnonzero(is_listed & (partners < 0))
    new = new[np.argsort(-records["score"][new], kind="stable")]
    matched = np.flatnonzero(is_listed & (partners >= 0))
    unmatched = unpaired(partners, len(known.shapes))
    marks = known.marks(unmatched)
    is_surveyed = counted.is_surveyed(marks - matching.shift.offset)
    missing = unmatched[is_surveyed]
    sizes = [len(new), len(missing), len(matched)]
    point_of_row = np.concatenate([new, np.full(len(missing), -1), matched])
    known_of_row = np.concatenate([partners[new], missing, partners[matched]])

    of_points: dict[str, Any] = {
        "class": pa.array(table.classes, pa.string()).take(records["class"]),
        "score": _numbers(records["score"], digits=3),
        "distance": _numbers(matching.distances, digits=2),
    }
    of_known: dict[str, Any] = {"known_row": pa.array(known.rows)}
    taken = ["status", *of_points, *of_known]
    for name, column in zip(known.fields.column_names, known.fields.columns, strict=True):
        taken.append(unused_name(name, taken))
        of_known[taken[-1]] = column
    columns: list[Any] = [
        pa.array(STATUSES).take(np.repeat(range(len(STATUSES)), sizes)),
        *take_rows(pa.table(of_points), point_of_row).columns,
        *take_rows(pa.table(of_known), known_of_row).columns,
    ]
    missing_xy = counted.local.unproject(marks[is_surveyed], counted.crs)
    xy = np.concatenate([records["xy"][new], missing_xy, records["xy"][matched]])
    counts = dict(zip(STATUSES, sizes, strict=True))
    return Features(pa.table(columns, names=taken), xy, counted.crs, counts)


def _numbers(values: Floats, digits: int) -> Any:
    return pa.array(values.astype(float).round(digits), mask=np.isnan(values))
