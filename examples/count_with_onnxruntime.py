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
padded = np.pad(picture, [(0, 0), *((rim, rim + -side % stride) for side in (height, width))])
inside = [slice(rim // cell, -(-(rim + side) // cell)) for side in (height, width)]
scores, offsets = (maps[0, :, *inside] for maps in session.run(None, {"pixels": padded[None]}))

best, classes = scores.max(0), scores.argmax(0)
places = (np.indices(best.shape)[::-1] + 0.5) * cell + offsets
writer = csv.writer(sys.stdout)
writer.writerow(("class", "score", "col", "row"))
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
        x, y = places[:, row, col].clip(0, (width, height))
        writer.writerow((card["classes"][classes[row, col]], best[row, col], x, y))
