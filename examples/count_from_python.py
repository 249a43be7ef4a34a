"""Train, evaluate and count from Python, on drawn scenes: python examples/count_from_python.py"""

import tempfile
from pathlib import Path

import rscount

with tempfile.TemporaryDirectory() as name:
    folder = Path(name)

    # Count a scene with the bundled tree model.
    scene = rscount.demo(folder / "first").scene
    trees = rscount.predict(scene, folder / "trees.gpkg", model="trees")
    print(f"{trees.count} trees on {trees.area_km2:.2f} km²")
    print(trees.points.sort_values("score").tail(3))

    # Train on a scene and a point layer. These labels are model-labelled; yours come from QGIS.
    labelled = {"data": scene, "labels": folder / "trees.gpkg"}
    training = rscount.train(**labelled, output=folder / "mine.rscount", steps=100)
    scores = rscount.evaluate(**labelled, model=training.path, radius="6m")
    print(f"F {scores.f1:.2f} on ground that training did not see")

    # Count another scene with the new model.
    other = rscount.demo(folder / "second", seed=1)
    print(f"{rscount.predict(other.scene, model=training.path).count} of {other.drawn} drawn trees")
