"""Imagery as it comes, against the same pixels in one file: chips, a URL and a JPEG mosaic."""

import argparse
import json
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

import geopandas
import numpy as np
import rasterio
import rasterio.shutil
from common import (
    CROP,
    TRANSFORM,
    arguments,
    measure,
    predicting,
    print_table,
    reading,
    real_crops,
    take_turns,
    write_mosaic,
)
from scipy.spatial import KDTree

CHIP_GRIDS = {2000: (50, 40), 20000: (160, 125)}
"""Chips across and down."""
DELAY_SECONDS = 0.05
SAME_METRES = 0.01
LOADING = """
import sys, time
from rscount.datasets.loading import load_dataset
from rscount.imagery.files import gdal_settings
started = time.perf_counter()
with gdal_settings():
    load_dataset(sys.argv[1])
print(time.perf_counter() - started)
"""

Row = tuple[object, ...]


def write_chips(folder: Path, crops: np.ndarray, across: int, down: int) -> Path:
    """The pixels of `write_mosaic`, as a GeoTIFF for each crop. They are made only once."""
    if folder.exists():
        return folder
    partial_folder = folder.with_suffix(".partial")
    partial_folder.mkdir(parents=True, exist_ok=True)
    for row, col in np.ndindex(down, across):
        corner = TRANSFORM * rasterio.Affine.translation(col * CROP, row * CROP)
        profile = {"crs": "EPSG:32611", "transform": corner, "dtype": "uint8"}
        path = partial_folder / f"{row:03}_{col:03}.tif"
        with rasterio.open(path, "w", "GTiff", CROP, CROP, 3, compress="deflate", **profile) as f:
            f.write(crops[(row * across + col) % len(crops)])
    return partial_folder.rename(folder)


def share_the_same(points: Path, reference: Path) -> str:
    ours, theirs = (
        geopandas.read_file(path, layer=path.stem).get_coordinates() for path in (points, reference)
    )
    same = np.count_nonzero(KDTree(theirs).query(ours)[0] <= SAME_METRES)
    return f"{same / max(len(ours), len(theirs)):.2%} of the points the same"


def against(work: str, scene: Path | str, reference: Path, args: argparse.Namespace) -> Row:
    """Counting `scene`, against counting the same pixels in the local file `reference`."""
    outputs = args.work / "ours.gpkg", args.work / "reference.gpkg"
    commands = {"ours": predicting(scene, outputs[0]), "file": predicting(reference, outputs[1])}
    ours, file = take_turns(commands, args.rounds).values()
    notes = f"{ours.megabytes:.0f} MB, {share_the_same(*outputs)}"
    return row(work, "one local file", ours.seconds, file.seconds, notes)


def row(work: str, reference: str, seconds: float, reference_seconds: float, notes: str) -> Row:
    ratio = f"{seconds / reference_seconds:.2f}×"
    return work, f"{seconds:.2f}", reference, f"{reference_seconds:.2f}", ratio, notes


def chips(args: argparse.Namespace) -> Iterator[Row]:
    crops = real_crops(args.data)
    for count in args.chips:
        across, down = CHIP_GRIDS[count]
        whole = write_mosaic(args.work / f"chips-{count}.tif", crops, across * CROP, down * CROP)
        folder = write_chips(args.work / f"chips-{count}", crops, across, down)
        yield against(f"{count:,} adjoining chips", folder, whole, args)


class SlowHandler(SimpleHTTPRequestHandler):
    """Answers range requests, each after a delay."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        time.sleep(DELAY_SECONDS)
        path = Path(self.translate_path(self.path))
        if not path.is_file():
            self.send_error(404)
            return
        size, asked = path.stat().st_size, self.headers.get("Range")
        first, last = map(int, asked[len("bytes=") :].split("-")) if asked else (0, size)
        length = min(last + 1, size) - first
        self.send_response(206 if asked else 200)
        self.send_header("Accept-Ranges", "bytes")
        self.send_header("ETag", f'"{path.stat().st_mtime_ns}"')
        self.send_header("Content-Length", str(length))
        if asked:
            self.send_header("Content-Range", f"bytes {first}-{first + length - 1}/{size}")
        self.end_headers()
        if self.command == "GET":
            with path.open("rb") as file:
                self.connection.sendfile(file, first, length)

    def do_HEAD(self) -> None:
        self.do_GET()

    def log_message(self, *_: object) -> None:
        pass


class SlowServer(ThreadingHTTPServer):
    request_queue_size = 128  # GDAL asks for all the tiles of a window at once.


@contextmanager
def serving(folder: Path) -> Iterator[str]:
    with SlowServer(("127.0.0.1", 0), partial(SlowHandler, directory=folder)) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def url(args: argparse.Namespace) -> Iterator[Row]:
    for side in args.sides:
        cog = args.work / f"cog-{side}.tif"
        if not cog.exists():
            plain = write_mosaic(args.work / f"{side}.tif", real_crops(args.data), side, side)
            rasterio.shutil.copy(plain, cog, driver="COG", compress="deflate")
        with serving(args.work) as root:
            yield against(f"A COG of {side:,}², 50 ms away", f"{root}/{cog.name}", cog, args)


def jpeg(args: argparse.Namespace) -> Iterator[Row]:
    scene = args.data.parent / "scenes" / "banepa.tif"
    counting = predicting(scene, args.work / "ours.gpkg", "buildings")
    ours, floor = take_turns({"ours": counting, "floor": reading(scene)}, args.rounds).values()
    notes = f"{ours.megabytes:.0f} MB, {json.loads(ours.output)['count']:,} buildings"
    yield row(scene.name, "GDAL only reading", ours.seconds, floor.seconds, notes)


def loading(args: argparse.Namespace) -> Iterator[Row]:
    """The time of loading alone, without that of the imports."""
    if args.release is None:
        return
    runs = []
    for _ in range(args.rounds):
        command = sys.executable, "-c", LOADING, str(args.data.resolve())
        ours = float(measure(*command).output)
        theirs = subprocess.check_output(command, cwd=args.release, text=True)
        runs.append((ours, float(theirs)))
    yield row(f"Loading {args.data.name}", "the release", *np.median(runs, 0), "")


WORKS = {work.__name__: work for work in (chips, url, jpeg, loading)}

if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--only", nargs="+", choices=WORKS, default=list(WORKS))
    parser.add_argument("--chips", nargs="+", type=int, choices=CHIP_GRIDS, default=[2000])
    parser.add_argument("--sides", nargs="+", type=int, default=[16384], help="of the COGs")
    parser.add_argument("--release", type=Path, help="a checkout to compare the loading with")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    print_table(
        ("Work", "Seconds", "Against", "Its seconds", "Ratio", ""),
        (each for name in options.only for each in WORKS[name](options)),
    )
