"""`compare` against an independent matching on real footprints, and its speed on a million.

A fifth of the footprints are hidden, so the points on them should come out as new. The independent
matching shares no code with rscount: it solves one assignment over all distances, in UTM, and is
given the footprints where they truly are.
"""

import argparse
import json
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import geopandas
import numpy as np
import shapely
from common import RSCOUNT, measure, print_table
from scipy.optimize import linear_sum_assignment

import rscount
from rscount.survey.comparison.shift import find_shift, spacing_of

HIDDEN = 0.2
SHIFT = 3.0
"""Metres."""
RADIUS = 1.0
"""The default for footprints."""


def independent_partners(
    points: np.ndarray, scores: np.ndarray, shapes: np.ndarray, radius: float
) -> np.ndarray:
    """Each point's shape or -1: as many pairs as can be made, with the least total distance.

    Of two points inside one footprint, the surer is taken.
    """
    distances = shapely.distance(points[:, None], shapes)
    costs = distances - 1e-6 * scores[:, None]
    is_close = distances <= radius
    too_far = radius * len(points) + 1
    rows, columns = linear_sum_assignment(np.where(is_close, costs, too_far))
    partners = np.full(len(points), -1)
    partners[rows] = np.where(is_close[rows, columns], columns, -1)
    return partners


def trials(data: Path, work: Path, seeds: int) -> Iterator[dict]:
    """For each seed, the layer as it is and shifted in a direction of its own."""
    scenes, counted, layer = data / "images", work / "points.gpkg", work / "known.gpkg"
    rscount.predict(scenes, counted, model="buildings", overwrite=True)
    footprints = geopandas.read_file(data / "buildings.geojson")
    utm = footprints.estimate_utm_crs()
    footprints = footprints.to_crs(utm)
    found = geopandas.read_file(counted, layer="points").to_crs(utm)
    points, scores = found.geometry.to_numpy(), found.score.to_numpy()
    for seed in range(seeds):
        rng = np.random.default_rng(seed)
        is_hidden = rng.permutation(len(footprints)) < HIDDEN * len(footprints)
        known = footprints[~is_hidden]
        partners = independent_partners(points, scores, known.geometry.to_numpy(), RADIUS)
        angle = rng.uniform(0, 2 * np.pi)
        for length in (0.0, SHIFT):
            shift = length * np.array([np.cos(angle), np.sin(angle)])
            known.set_geometry(known.translate(*shift)).to_crs("EPSG:3857").to_file(layer)
            result = rscount.compare(counted, layer, scenes=scenes)
            rows = result.points.to_crs(utm)
            new = rows[rows.status == "new"]
            is_new = shapely.dwithin(points, new.union_all(), 0.001)
            alone = new[new["distance"].isna()]
            yield {
                "seed": seed,
                "shift": length,
                "found": result.shift,
                "error": float(np.hypot(*(np.array(result.shift or (0, 0)) - shift))),
                "matched": result.matched,
                "independent": int((partners >= 0).sum()),
                "same_new": float((is_new == (partners < 0)).mean()),
                "new": result.new,
                "missing": result.missing,
                "ignored": rscount.compare(counted, layer, scenes=scenes, shift=False).matched,
                "surest": float(
                    alone[:50].dwithin(footprints[is_hidden].union_all(), RADIUS).mean()
                ),
            }


def print_agreement(data: Path, work: Path, seeds: int) -> None:
    columns = {
        "Seed": "{seed}",
        "Shift, m": "{shift:g}",
        "Found": "{found}",
        "Off by, m": "{error:.2f}",
        "Matched": "{matched:,}",
        "Independently": "{independent:,}",
        "Points with the same status": "{same_new:.1%}",
        "New": "{new:,}",
        "Missing": "{missing:,}",
        "Matched with --no-shift": "{ignored:,}",
        "First 50 new with no distance, on a hidden footprint": "{surest:.0%}",
    }
    rows = ([cell.format_map(t) for cell in columns.values()] for t in trials(data, work, seeds))
    print_table(list(columns), rows)


def print_evidence(data: Path, work: Path, tries: int = 100) -> None:
    """How many neighbouring points it takes to find the shift. `trials` has counted them."""
    footprints = geopandas.read_file(data / "buildings.geojson")
    utm = footprints.estimate_utm_crs()
    centres = footprints.to_crs(utm).centroid.get_coordinates().to_numpy()
    counted = geopandas.read_file(work / "points.gpkg", layer="points").to_crs(utm)
    xy, rng, rows = counted.get_coordinates().to_numpy(), np.random.default_rng(0), []
    for count in (15, 30, 60, 150, 400):
        found = invented = 0
        for middle in rng.choice(xy, tries):
            near = xy[np.argsort(np.hypot(*(xy - middle).T))[:count]]
            known, spacing = centres[rng.random(len(centres)) > HIDDEN], spacing_of(near)
            angle = rng.uniform(0, 2 * np.pi)
            shift = SHIFT * np.array([np.cos(angle), np.sin(angle)])
            found += np.hypot(*(find_shift(near, known + shift, spacing).offset - shift)) < 1
            invented += find_shift(near, known, spacing).offset.any()
        rows.append((count, f"{found / tries:.0%}", f"{invented / tries:.0%}"))
    print_table(("Points", "Shift found to within 1 m", "Given a shift where there is none"), rows)


def write_town(work: Path, count: int) -> tuple[Path, Path]:
    """Points in UTM, and footprints in degrees that are shifted. A tenth of each has no partner."""
    rng = np.random.default_rng(0)
    total = count * 10 // 9
    plots = np.column_stack(np.divmod(rng.permutation(total), round(total**0.5)))
    centres = (400_000, 3_000_000) + 12 * plots + rng.uniform(-2, 2, (total, 2))
    xy = centres[:count] + rng.normal(0, 1.2, (count, 2))
    shifted = centres[-count:] + np.array([SHIFT, 0])
    half = rng.uniform(2.5, 5, (count, 2))
    footprints = shapely.box(*(shifted - half).T, *(shifted + half).T)
    files = work / "town-points.gpkg", work / "town-footprints.gpkg"
    options = {"SPATIAL_INDEX": "NO"}
    points = {"class": "building", "score": rng.random(count), "geometry": shapely.points(xy)}
    geopandas.GeoDataFrame(points, crs="EPSG:32645").to_file(files[0], **options)
    known = geopandas.GeoDataFrame({"id": range(count), "geometry": footprints}, crs="EPSG:32645")
    known.to_crs("EPSG:4326").to_file(files[1], **options)
    return files


def print_speed(work: Path, counts: list[int]) -> None:
    rows = []
    for count in counts:
        inputs, output = write_town(work, count), ("-o", work / "comparison.gpkg", "--overwrite")
        before = os.times()
        run = measure(*RSCOUNT, "compare", *inputs, *output, "--json", "-q")
        after = os.times()
        cpu = sum(after[2:4]) - sum(before[2:4])  # The user and system time of child processes.
        result = json.loads(run.output)
        figures = f"{cpu:.1f}", f"{run.seconds:.1f}", f"{run.megabytes:,.0f}"
        rows.append((f"{count:,}", *figures, f"{result['matched']:,}", result["shift"]))
    print_table(("Points and footprints", "CPU s", "Wall s", "Peak MB", "Matched", "Shift"), rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="banepa-buildings; without it, only the speed")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--counts", type=int, nargs="*", default=[100_000, 1_000_000])
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as work:
        if given.data:
            print_agreement(given.data, Path(work), given.seeds)
            print_evidence(given.data, Path(work))
        if given.counts:
            print_speed(Path(work), given.counts)


if __name__ == "__main__":
    main()
