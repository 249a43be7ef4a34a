"""Draw the relation matrices (Eq. 3) of a model's teacher and student, as in the paper's Fig. 4.

python examples/relation_matrices.py MODEL SCENE OUTPUT.png
"""

import sys
from itertools import combinations

import numpy as np
import torch
from PIL import Image, ImageDraw

from rscount.counting.engine import input_spec_of
from rscount.imagery.pixels import Rect
from rscount.imagery.scene import Scene
from rscount.imagery.view import View
from rscount.model.file import load_model
from rscount.network.distillation import relation_matrices
from rscount.network.weights import load_network

CROP, PANEL, CAPTION = 128, 256, 16


def main(model_name: str, scene_name: str, output: str) -> None:
    model = load_model(model_name)
    view = View(Scene(scene_name), input_spec_of(model.card))
    left, top = (max(0, side - CROP) // 2 for side in view.extent[2:])
    [(pixels, _)] = view.read_windows([Rect(left, top, left + CROP, top + CROP)])

    network = load_network(model)
    with torch.no_grad():
        base = network.shared(torch.from_numpy(pixels[None].copy()).float())
        rows = {"t": network.teacher(base).groups, "s": network.adapt(network.student(base).groups)}

    gallery = Image.new("L", (3 * (PANEL + CAPTION), 2 * (PANEL + CAPTION)), 255)
    for row, (branch, groups) in enumerate(rows.items()):
        pairs = combinations((3, 2, 1), 2)  # The paper numbers groups from the deepest.
        for col, ((a, b), matrix) in enumerate(zip(pairs, relation_matrices(groups), strict=True)):
            # The figure's -1/log(x) lifts weak relations into view; zero stays zero.
            shown = (-1 / matrix[0].log()).numpy()
            panel = Image.fromarray((255 * shown / shown.max()).astype(np.uint8))
            x, y = col * (PANEL + CAPTION) + CAPTION // 2, row * (PANEL + CAPTION)
            gallery.paste(panel.resize((PANEL, PANEL), Image.Resampling.NEAREST), (x, y + CAPTION))
            ImageDraw.Draw(gallery).text((x, y + 2), f"{branch}{a} and {branch}{b}", 0)
    gallery.save(output)


if __name__ == "__main__":
    main(*sys.argv[1:])
