"""Objects of all sizes: one point each, with its size, and matches inside outlines."""

import geopandas
import numpy as np
import pytest
import shapely
from drawn import GSD, UTM, assert_refused, draw, on_map, run, save, shifted
from hypothesis import given
from hypothesis import strategies as st

import rscount
from rscount.network.targets import POINT, elongations_of, moved


def roofs(side, seed):
    """Pixels with flat red roofs from 8 to 56 px a side, and their boxes."""
    rng, pixels, boxes = np.random.default_rng(seed), draw(side, side, [], seed), []
    for _ in range(side**2 // 600):
        size = (8 * 7 ** rng.random() ** 2 * rng.uniform(0.8, 1.25, 2)).astype(int)
        left, top = rng.integers(2, side - size - 2)
        box = shapely.box(left, top, left + size[0], top + size[1])
        if all(box.distance(other) > 6 for other in boxes):
            boxes.append(box)
            pixels[:, top : top + size[1], left : left + size[0]] = [[[225]], [[50]], [[40]]]
    return pixels, np.array(boxes)


def save_roofs(path, side, seed):
    pixels, boxes = roofs(side, seed)
    transform = shifted(3000 * seed)
    save(path, pixels, transform=transform)
    shapes = shapely.transform(boxes, lambda xy: on_map(xy, transform))
    geopandas.GeoDataFrame(geometry=shapes, crs=UTM).to_file(path.with_suffix(".geojson"))
    return boxes


@pytest.fixture(scope="module")
def roof_model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("roofs")
    for seed in range(6):
        save_roofs(folder / f"{seed}.tif", 320, seed)
    settings = {"steps": 500, "batch": 8, "distortion": 0.3, "mode": "student-only"}
    return rscount.train(folder, folder / "roofs.rscount", **settings).path


@pytest.mark.parametrize("tile_size", [256, 16])
def test_each_roof_gets_one_point_with_its_size_across_seams_too(tmp_path, roof_model, tile_size):
    boxes = save_roofs(tmp_path / "scene.tif", 640, 9)
    points = rscount.predict("scene.tif", model=roof_model, tile_size=tile_size).points
    inside = shapely.contains_xy(boxes[:, None], points.col.to_numpy(), points.row.to_numpy())
    sides = np.sqrt(shapely.area(boxes))
    assert (sides > 36).sum() >= 5
    assert inside.sum(1).max() == 1
    assert inside.any(1)[sides > 36].mean() >= 0.8
    assert inside.any(1).mean() > 0.9
    box, point = np.nonzero(inside)
    assert np.median(np.abs(points["size"].to_numpy()[point] / (sides[box] * GSD) - 1)) < 0.12


def test_a_model_that_learnt_from_points_gives_no_size(count, scene):
    assert count(scene.path).points["size"].isna().all()


@pytest.mark.parametrize(("gap_metres", "f1"), [(0.3, 1), (1.8, 0)])
def test_a_point_matches_within_a_metre_of_an_outline(tmp_path, model, gap_metres, f1):
    points = np.array([(40.0, 40), (140, 60), (60, 150)])
    save(tmp_path / "scene.tif", draw(220, 220, points))
    x, y = on_map(points).T
    # Each box lies east of its disc, with its middle far beyond any usual radius.
    boxes = shapely.box(x + gap_metres, y - 2, x + 30, y + 2)
    geopandas.GeoDataFrame({"class": ["red"] * 3}, geometry=boxes, crs=UTM).to_file("scene.gpkg")
    options = {"model": model, "split": "all", "labelled": "all"}
    assert rscount.evaluate("scene.tif", match="inside", **options).f1 == f1
    assert rscount.evaluate("scene.tif", **options).f1 == 0


def test_points_have_no_inside(discs, model):
    result = run("evaluate", "--data", discs, "--model", model, "--match", "inside")
    assert_refused(result, "--radius")


@given(st.floats(0, 6.3), st.floats(0, 6.3), st.floats(0.5, 2), st.booleans())
def test_a_labels_shape_follows_its_crop(lie, turn, zoom, is_mirrored):
    outline = shapely.affinity.rotate(shapely.box(10, 20, 40, 30), lie, use_radians=True)
    matrix = zoom * np.array([[np.cos(turn), -np.sin(turn)], [np.sin(turn), np.cos(turn)]])
    matrix *= (-1, 1) if is_mirrored else 1
    after = shapely.transform(outline, lambda xy: xy @ matrix.T)
    point = np.zeros(1, POINT)
    point["size"], point["elongation"] = outline.area**0.5, elongations_of(np.array([outline]))
    result = moved(point, matrix)
    assert result["size"] == pytest.approx(after.area**0.5, rel=1e-4)
    assert result["elongation"] == pytest.approx(elongations_of(np.array([after])), abs=1e-3)


def test_fine_tuning_changes_the_pixel_size_when_the_objects_need_it(tmp_path, roof_model):
    pixels, boxes = roofs(320, 1)
    fine = shifted(0) @ shifted(0).scale(0.2)  # The same roofs are now a fifth of the size.
    save(tmp_path / "small.tif", pixels, transform=fine)
    shapes = shapely.transform(boxes, lambda xy: on_map(xy, fine))
    geopandas.GeoDataFrame(geometry=shapes, crs=UTM).to_file("small.gpkg")
    tuned = rscount.train("small.tif", start=roof_model, labelled="all", steps=2)
    assert tuned.model.card.gsd == pytest.approx(GSD * 0.2)
