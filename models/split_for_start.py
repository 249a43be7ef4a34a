"""Link the tree crops that `start.rscount` may train on into a new data folder.

Those are the whole-state training crops that show no ground of a validation or test list, in any
year, and are not from the northern cities that score a model on new places.
"""

import argparse
from pathlib import Path

import rasterio
import rasterio.warp
import shapely

HELD_OUT = ("val", "test", "val_socal", "test_socal")
NORTH = ("chico", "eureka", "bishop")

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", type=Path, help="a clone of urban-tree-detection-data")
parser.add_argument("folder", type=Path)
args = parser.parse_args()


def listed(name: str) -> list[str]:
    return (args.data / f"{name}.txt").read_text().split()


def ground(crop: str) -> shapely.Polygon:
    """In California Albers, less half a metre so that neighbours do not touch."""
    with rasterio.open(args.data / "images" / f"{crop}.tif") as image:
        outline = rasterio.warp.transform_geom(image.crs, "EPSG:3310", shapely.box(*image.bounds))
    return shapely.geometry.shape(outline).buffer(-0.5)


held_out = shapely.union_all([ground(crop) for name in HELD_OUT for crop in listed(name)])
crops = [c for c in listed("train") if not c.startswith(NORTH) and held_out.disjoint(ground(c))]
for folder, ending in (("images", "tif"), ("json", "json")):
    (args.folder / folder).mkdir(parents=True)
    for crop in crops:
        if (source := args.data / folder / f"{crop}.{ending}").exists():
            (args.folder / folder / source.name).symlink_to(source.resolve())
(args.folder / "train.txt").write_text("\n".join(crops[20:]))
(args.folder / "val.txt").write_text("\n".join(crops[:20]))
print(f"{len(crops)} crops")
