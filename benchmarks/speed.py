"""Time the whole `rscount predict` command beside GeoDeep with YOLO11n, and GDAL only reading."""

import sys
from pathlib import Path
from statistics import median

from common import RSCOUNT, arguments, measure, print_table, real_crops, write_mosaic

READ_ONLY = """
import sys, rasterio
from rasterio.windows import Window
with rasterio.Env(GDAL_NUM_THREADS="ALL_CPUS", GDAL_CACHEMAX=2**26):
    f = rasterio.open(sys.argv[1])
    for top in range(0, f.height, 512):
        f.read(window=Window(0, top, f.width, min(512, f.height - top)))
"""

parser = arguments(__doc__)
parser.add_argument("--peers", type=Path, required=True, help="a venv with peers.txt installed")
parser.add_argument("--side", type=int, default=16384)
parser.add_argument("--rounds", type=int, default=3)
args = parser.parse_args()

scene = write_mosaic(
    args.work / f"mosaic-{args.side}.tif", real_crops(args.data), args.side, args.side
)
yolo, points = args.work / "yolo11n.onnx", args.work / "points.geojson"
if not yolo.exists():
    measure(args.peers / "bin/python", Path(__file__).with_name("yolo_for_geodeep.py"), yolo)
commands = {
    "rscount": (*RSCOUNT, "predict", scene, "--model", "trees", "-o", points, "--overwrite", "-q"),
    "GeoDeep with YOLO11n": (
        args.peers / "bin/geodeep",
        scene,
        yolo,
        "-o",
        args.work / "boxes.geojson",
        "-q",
    ),
    "GDAL only reading": (sys.executable, "-c", READ_ONLY, scene),
}
rounds = [
    {name: measure(*command) for name, command in commands.items()} for _ in range(args.rounds)
]
seconds = {name: median(timings[name].seconds for timings in rounds) for name in commands}
print_table(
    ("Command", "Seconds", "Mpx/s", "Time against rscount's", "Peak MB"),
    (
        (
            name,
            f"{taken:.1f}",
            f"{args.side**2 / taken / 1e6:.1f}",
            f"{taken / seconds['rscount']:.2f}×",
            f"{max(timings[name].megabytes for timings in rounds):.0f}",
        )
        for name, taken in seconds.items()
    ),
)
print(rounds[0]["rscount"].output)
