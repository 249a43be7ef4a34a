"""What the benchmarks share: mosaics of real crops, timing a command, and printing a table."""

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import rasterio
from rasterio.windows import Window

CROP = 256
TRANSFORM = rasterio.Affine(0.6, 0, 435_000, 0, -0.6, 3_778_000)
RSCOUNT = (sys.executable, "-m", "rscount")
# A child inherits its parent's peak memory, so a small Python in between does the measuring.
_METER = """
import json, os, subprocess, sys, time
started = time.perf_counter()
child = subprocess.Popen(sys.argv[1:], stdout=subprocess.PIPE, text=True)
output = child.stdout.read()
_, status, usage = os.wait4(child.pid, 0)
print(json.dumps([time.perf_counter() - started, usage.ru_maxrss / 1024, output]))
sys.exit(os.waitstatus_to_exitcode(status))
"""
_READ_ONLY = """
import sys, rasterio
from rasterio.windows import Window
with rasterio.Env(GDAL_NUM_THREADS="ALL_CPUS", GDAL_CACHEMAX=2**26):
    f = rasterio.open(sys.argv[1])
    for top in range(0, f.height, 512):
        f.read(window=Window(0, top, f.width, min(512, f.height - top)))
"""


def arguments(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, required=True, help="urban-trees, or a set like it")
    parser.add_argument("--work", type=Path, default=Path(__file__).with_name("work"))
    return parser


def crop_files(data: Path, seed: int) -> list[Path]:
    paths = sorted((data / "images").glob("*.tif"))
    return [paths[index] for index in np.random.default_rng(seed).permutation(len(paths))]


def real_crops(data: Path, seed: int = 0) -> np.ndarray:
    """Crops × 3 × 256 × 256, in a seeded order."""
    crops = []
    for path in crop_files(data, seed):
        with rasterio.open(path) as crop:
            crops.append(crop.read((1, 2, 3)))
    return np.stack(crops)


def write_mosaic(path: Path, crops: np.ndarray, width: int, height: int, **options: Any) -> Path:
    """A 60 cm RGB GeoTIFF of the crops, by default tiled and DEFLATE. It is made only once."""
    if path.exists():
        return path
    path.parent.mkdir(parents=True, exist_ok=True)
    profile = {"tiled": True, "compress": "deflate", "num_threads": 2, "bigtiff": "if_safer"}
    profile |= {"crs": "EPSG:32611", "transform": TRANSFORM, "dtype": crops.dtype} | options
    across, partial = -(-width // CROP), path.with_suffix(".partial")
    with rasterio.open(partial, "w", "GTiff", width, height, crops.shape[1], **profile) as mosaic:
        for row, top in enumerate(range(0, height, CROP)):
            strip = np.concatenate(crops[(np.arange(across) + row * across) % len(crops)], 2)
            rows = min(CROP, height - top)
            mosaic.write(strip[:, :rows, :width], window=Window(0, top, width, rows))
    return partial.rename(path)


class Measurement(NamedTuple):
    seconds: float
    megabytes: float
    output: str


def measure(*command: object, timeout: float = 3600) -> Measurement:
    """The wall time and peak memory of a whole command, on Linux."""
    meter = [sys.executable, "-S", "-c", _METER, *map(str, command)]
    environment = os.environ | {"ORT_DISABLE_TELEMETRY": "1", "YOLO_OFFLINE": "1"}
    done = subprocess.run(
        meter, stdout=subprocess.PIPE, check=True, timeout=timeout, env=environment
    )
    return Measurement(*json.loads(done.stdout))


def take_turns(commands: dict[Any, Sequence[object]], rounds: int) -> dict[Any, Measurement]:
    """Each command's median run. They alternate, so that a slow spell hits them all."""
    runs = [{name: measure(*command) for name, command in commands.items()} for _ in range(rounds)]
    return {name: sorted(run[name] for run in runs)[rounds // 2] for name in commands}


def predicting(scene: Path | str, output: Path | None, model: str = "trees") -> tuple[object, ...]:
    written = () if output is None else ("-o", output, "--overwrite")
    return *RSCOUNT, "predict", scene, "--model", model, "--json", "-q", *written


def peer(venv: Path | str, *arguments: object) -> tuple[object, ...]:
    return Path(venv, "bin/python"), Path(__file__).with_name("peers.py"), *arguments


def geodeep(venv: Path | str, scene: Path, work: Path) -> tuple[object, ...]:
    """It is told that the scene has its model's pixel size, so that it resamples nothing."""
    if not (work / "yolo11n-int8.xml").exists():
        measure(*peer(venv, "prepare", work))
    options = "--resolution", 60, "-o", work / "boxes.geojson", "-q"
    return Path(venv, "bin/geodeep"), scene, work / "yolo11n.onnx", *options


def reading(scene: Path) -> tuple[object, ...]:
    """The floor: GDAL only reading the file, on all cores."""
    return sys.executable, "-c", _READ_ONLY, scene


def print_table(header: Sequence[Any], rows: Iterable[Sequence[object]]) -> None:
    print("| " + " | ".join(header) + " |\n" + "|---" * len(header) + "|")
    for row in rows:
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
    print()
