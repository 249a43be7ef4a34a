"""Count with an exported model and ONNX Runtime alone: no rscount, GDAL or OpenVINO.

    rscount export --model trees -o trees.onnx
    python count_with_onnxruntime.py trees.onnx picture.png > points.csv

The picture must have the model's bands, in bytes, at its pixel size (`gsd` in the metadata).
"""

import csv
import json
import os
import sys
from itertools import product

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # It reports usage otherwise.

import numpy as np
import onnxruntime
from PIL import Image

session = onnxruntime.InferenceSession(sys.argv[1], providers=["CPUExecutionProvider"])
card = {key: json.loads(text) for key, text in session.get_modelmeta().custom_metadata_map.items()}
cell, rim, stride = card["cell"], card["rim"], card["stride"]

picture = np.atleast_3d(Image.open(sys.argv[2])).transpose(2, 0, 1)[: len(card["bands"])]
height, width = picture.shape[1:]
if tone := card["levelling"]:
    low, median, high = np.percentile(picture, (10, 50, 90), axis=(1, 2), keepdims=True)
    spread = high - low
    spread[:3] = spread[:3].mean()
    levelled = (picture - median) * tone["spread"] / spread.clip(10) + tone["median"]
    picture = levelled.round().clip(2, 253).astype(np.uint8)
padded = np.pad(picture, [(0, 0), *((rim, rim + -side % stride) for side in (height, width))])
inside = [slice(rim // cell, -(-(rim + side) // cell)) for side in (height, width)]
outputs = session.run(None, {"pixels": padded[None]})
scores, offsets, *sizes = (maps[0, :, *inside] for maps in outputs)

best, classes = scores.max(0), scores.argmax(0)
places = (np.indices(best.shape)[::-1] + 0.5) * cell + offsets
peaks = []
for row, col in np.argwhere(best > np.take(card["thresholds"], classes)):
    neighbours = product(
        range(max(row - 1, 0), min(row + 2, best.shape[0])),
        range(max(col - 1, 0), min(col + 2, best.shape[1])),
    )
    # A cell is a point unless a better neighbour means the same object. Of equals, the first wins.
    if not any(
        (best[r, c], row, col) > (best[row, col], r, c)
        and np.hypot(*(places[:, r, c] - places[:, row, col])) < card["same_object"]
        for r, c in neighbours
    ):
        peaks.append((row, col))


def claim(surer: tuple[int, int], other: tuple[int, int]) -> float:
    """The chance that the other peak is only a second one on the surer one's object."""
    if best[surer] <= best[other] or classes[surer] != classes[other]:
        return 0
    log_size, u, v = sizes[0][:, *surer] if sizes else (-np.inf, 0, 0)
    stretch, angle = np.exp(np.hypot(u, v)), np.arctan2(v, u) / 2
    extents = card["unit_size"] * np.exp(log_size) * np.array([stretch, 1 / stretch])
    axes = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    gap = axes @ (places[:, *other] - places[:, *surer])
    distance = np.hypot(*gap / np.maximum(card["claim"] * extents, 0.9 * card["same_object"]))
    return np.exp(-(distance**2) / 2) if distance < 2.5 else 0


writer = csv.writer(sys.stdout)
writer.writerow(("class", "score", "col", "row"))
for peak in peaks:
    score = best[peak]
    if card["decoder"] == "spaced-peaks":
        score *= 1 - max(claim(other, peak) for other in peaks)
    if score > card["thresholds"][classes[peak]]:
        x, y = places[:, *peak].clip(0, (width, height))
        writer.writerow((card["classes"][classes[peak]], score, x, y))
