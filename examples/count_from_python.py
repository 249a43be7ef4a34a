"""rscount as a notebook uses it, on drawn scenes: python examples/count_from_python.py

It leaves a picture, trees.png, in the working folder.
"""

import tempfile
from pathlib import Path

import geopandas
import rasterio
import shapely

import rscount

with tempfile.TemporaryDirectory() as name:
    folder = Path(name)
    with rasterio.open(rscount.demo(folder / "first").scene) as scene:
        pixels, bounds = scene.read(), scene.bounds
        place = {"transform": scene.transform, "crs": scene.crs}

    # Count an array with the bundled tree model, and look at the result.
    trees = rscount.predict(pixels, model="trees", **place)
    print(trees)
    print(trees.points.sort_values("score").tail(3))
    trees.picture().save("trees.png")

    # Tally the result by the polygons of a GeoDataFrame.
    middle = (bounds.left + bounds.right) / 2
    halves = [
        shapely.box(bounds.left, bounds.bottom, middle, bounds.top),
        shapely.box(middle, bounds.bottom, bounds.right, bounds.top),
    ]
    wards = geopandas.GeoDataFrame({"name": ["West", "East"]}, geometry=halves, crs=scene.crs)
    print(rscount.summarize(trees, wards).zones.to_frame()[["name", "count", "per_ha"]])

    # Train on the array and its points. These labels are model-labelled; yours come from QGIS.
    labelled = {"data": pixels, "labels": trees.points, **place}
    training = rscount.train(**labelled, output=folder / "mine.rscount", steps=100)
    scores = rscount.evaluate(**labelled, model=training, radius="6m")
    print(f"F1 {scores.f1:.2f} on ground that training did not see")

    # Count another scene with the new model.
    other = rscount.demo(folder / "second", seed=1)
    print(f"{rscount.predict(other.scene, model=training).count} of {other.drawn} drawn trees")
