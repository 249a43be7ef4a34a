"""Time the whole `rscount predict` command beside its peers, and beside GDAL only reading."""

import sys
from pathlib import Path

from common import (
    RSCOUNT,
    arguments,
    geodeep,
    measure,
    peer,
    predicting,
    print_table,
    reading,
    real_crops,
    take_turns,
    write_mosaic,
)

PAPER_STUDENT = """
import time, torch
from rscount.network.onkl import OnKLNet
from rscount.training.recipe import make_recipe
student = OnKLNet(make_recipe(preset="paper").architecture, 3, 1).inference_net().eval()
with torch.no_grad():
    for patches in (2, 32):
        started = time.perf_counter()
        for _ in range(patches):
            student(torch.zeros(1, 3, 256, 256))
print(patches * 256**2 / 1e6 / (time.perf_counter() - started))
"""

parser = arguments(__doc__)
parser.add_argument("--peers", type=Path, required=True, help="a venv with peers.txt installed")
parser.add_argument("--side", type=int, default=16384)
parser.add_argument("--rounds", type=int, default=3)
args = parser.parse_args()

crops, work, sides = real_crops(args.data), args.work, (args.side, 4096, 2048)
large, medium, small = (write_mosaic(work / f"mosaic-{n}.tif", crops, n, n) for n in sides)
plain = write_mosaic(work / f"plain-{args.side}.tif", crops, args.side, args.side, compress=None)
points = work / "points.geojson"
commands = {
    ("rscount", args.side): predicting(large, points),
    ("rscount, no output", args.side): predicting(large, None),
    ("rscount, one core", args.side): ("taskset", "-c", 0, *predicting(large, points)),
    ("rscount, uncompressed file", args.side): predicting(plain, points),
    ("GDAL only reading", args.side): reading(large),
    ("rscount", 2048): predicting(small, points),
    ("GeoDeep with YOLO11n", 2048): geodeep(args.peers, small, work),
    ("`rscount --help`", 0): (*RSCOUNT, "--help"),
    ("An empty Python", 0): (sys.executable, "-c", ""),
}
slow = {
    ("GeoDeep with YOLO11n", args.side): geodeep(args.peers, large, work),
    ("SAHI with YOLO11n", 4096): peer(args.peers, "sahi", medium, work),
}
taken = take_turns(commands, args.rounds) | take_turns(slow, 1)
networks = {
    "YOLO11n, OpenVINO int8": float(measure(*peer(args.peers, "bare", work)).output),
    "The paper's student, torch": float(measure(sys.executable, "-c", PAPER_STUDENT).output),
}

rates = {(name, side): side**2 / 1e6 / each.seconds for (name, side), each in taken.items()}
ours = rates["rscount", args.side]
rows = [
    (
        name,
        f"{side:,}²" if side else "",
        f"{each.seconds:.2f}",
        f"{rates[name, side]:.1f}" if side else "",
        f"{rates.get(('rscount', side), ours) / rates[name, side]:.2f}×" if side else "",
        f"{each.megabytes:.0f}",
    )
    for (name, side), each in taken.items()
]
rows += [
    (name, "network alone", "", f"{rate:.1f}", f"{ours / rate:.2f}×", "")
    for name, rate in networks.items()
]
print_table(("Command", "Pixels", "Seconds", "Mpx/s", "rscount's rate is", "Peak MB"), rows)
