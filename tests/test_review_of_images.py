"""A review of a folder of images that have no georeference."""

import shutil
from pathlib import Path
from types import SimpleNamespace

import geopandas
import numpy as np
import pandas as pd
import pytest
import rasterio
import shapely
from drawn import (
    assert_refused,
    assert_same_points,
    draw,
    run,
    run_json,
    save,
    save_picture,
    scatter,
)
from reviews import check_plots, editing, read_layers

import rscount
from rscount.datasets.loading import DataOptions, load_dataset
from rscount.survey.review_file.design import read_design

REVIEW = "review.gpkg"
SIZES = {"a/0.png": (600, 500), "b/0.png": (600, 500), "1.png": (300, 700), "2.png": (600, 500)}


def layer_of(xy, **fields):
    return geopandas.GeoDataFrame(
        {"class": "red", **fields}, range(len(xy)), geometry=shapely.points(xy)
    )


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """Images of different sizes and crowding, one all black, and a count that missed a fifth."""
    folder, truth = tmp_path_factory.mktemp("images") / "photos", {}
    for seed, (name, size) in enumerate(SIZES.items()):
        truth[name] = scatter(*size, seed, spacing=24 + 6 * seed)
        save_picture(folder / name, draw(*size, truth[name], seed))
    save_picture(folder / "black.png", np.zeros((3, 100, 100), np.uint8))
    counted = pd.concat([layer_of(xy * (1, -1), scene=name) for name, xy in truth.items()])
    with pytest.warns(UserWarning, match="crs"):
        counted.sample(frac=0.8, random_state=0).to_file(folder.with_name("points.gpkg"))
    inputs = folder, folder.with_name("points.gpkg")
    return SimpleNamespace(inputs=inputs, truth=truth, total=len(counted))


def true_pixels(photos, name):
    [xy] = [xy for own, xy in photos.truth.items() if f"/{name}".endswith(f"/{own}")]
    return xy


def check_all(photos):
    images = read_design(Path(REVIEW)).images
    on_sheet = [true_pixels(photos, i.name) * (1, -1) + (i.left, i.top) for i in images]
    check_plots(REVIEW, layer_of(np.concatenate(on_sheet)))


def test_the_estimate_is_of_all_the_images_and_exact_once_all_are_checked(photos):
    result = run_json("review", *photos.inputs, "--plots", 2)
    assert result["images"] <= 2
    assert run_json("review", *photos.inputs, "--plots", 18, "--extend")["images"] == 4
    check_all(photos)
    total = rscount.estimate(REVIEW)
    assert total.estimate == pytest.approx(photos.total, rel=0.05)
    assert total.predicted < total.low

    rscount.review(*photos.inputs, plots=1000, extend=True)
    check_all(photos)
    total = rscount.estimate(REVIEW)
    assert (total.low, total.high) == (photos.total, photos.total)


def test_the_file_shows_each_plots_own_image_under_its_points(photos):
    rscount.review(*photos.inputs, "!my review;.gpkg", plots=3, plot_size="200px")
    rscount.review(*photos.inputs, "!my review;.gpkg", plots=9, extend=True)
    plots, points = read_layers(shutil.copy("!my review;.gpkg", REVIEW))
    with rasterio.open(REVIEW) as sheet:
        red, green = np.array(list(sheet.sample(points.get_coordinates().to_numpy())), int).T[:2]
    assert len(points) == plots["predicted"].sum() > 200
    assert (red - green > 100).all()
    assert set(plots["scene"]) <= set(SIZES)


def test_its_checked_plots_label_each_image_where_they_lie(photos):
    rscount.review(photos.inputs[0], plots=10, plot_size="200px")
    check_all(photos)
    moved = shutil.copytree(photos.inputs[0], "moved")
    images = load_dataset(moved, DataOptions(REVIEW)).split("all")
    assert sum(image.ground.area for image in images) == read_layers()[0].area.sum()
    for image in images:
        truth = true_pixels(photos, image.scene.name)
        assert_same_points(
            image.objects.xy, truth[shapely.contains_xy(image.ground, truth)], within=1e-6
        )

    other = save_picture(Path("other/1.png"), draw(200, 200, []))
    assert_refused(run("info", other.parent, "--labels", REVIEW), "other images")


def test_points_marked_over_an_image_opened_by_itself_are_refused(photos):
    rscount.review(*photos.inputs)
    with editing() as layers:
        layers.plots["checked"] = True
        layers.points = layer_of(photos.truth["2.png"] * (1, -1))
    assert_refused(run("estimate", REVIEW), "opened by itself", "review_images")


def test_another_folder_cannot_extend_it_and_a_scene_replaces_it_whole(photos):
    rscount.review(photos.inputs[0], plots=20, plot_size="200px")
    one = photos.inputs[0] / "2.png"
    fewer = shutil.copytree(photos.inputs[0], "fewer", ignore=shutil.ignore_patterns("a"))
    for other in (one, fewer):
        assert_refused(run("review", other, "--extend"), "another scene")
    assert rscount.review(one, photos.inputs[1], plots=100, overwrite=True).images == 0
    assert len(read_layers()[1]) == (geopandas.read_file(photos.inputs[1]).scene == "2.png").sum()
    with pytest.raises(rasterio.RasterioIOError):
        rasterio.open(REVIEW)


def test_grey_sixteen_bit_and_partly_black_images_are_shown_too():
    pixels = draw(700, 300, scatter(700, 300))
    pixels[:, :, :512] = 0
    save_picture(Path("mixed/black.png"), pixels)
    save(Path("mixed/grey.tif"), pixels[:1, :, 512:].astype(np.uint16) * 40, None, None)
    assert rscount.review("mixed").images == 2
    middles = read_layers()[0].representative_point().get_coordinates().to_numpy()
    with rasterio.open(REVIEW) as sheet:
        assert np.array(list(sheet.sample(middles)))[:, :3].min() > 0


def test_a_disk_that_fills_leaves_no_review_without_its_images(photos):
    resource = pytest.importorskip("resource")
    size = rscount.review(*photos.inputs, "whole.gpkg").output.stat().st_size
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (int(0.9 * size), limits[1]))
    try:
        result = run("review", *photos.inputs)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert_refused(result, "Cannot write", "disk space")
    assert not Path(REVIEW).exists()


def test_a_folder_goes_from_a_count_to_a_new_model(photos, model):
    folder = photos.inputs[0]
    rscount.predict(folder, "points.gpkg", model=model, gsd=0.5)
    rscount.review(folder, "points.gpkg", gsd=0.5)
    check_all(photos)
    total = rscount.estimate(REVIEW, accept_unchanged=True)
    assert total.estimate == pytest.approx(photos.total, rel=0.01)
    options = ("--labels", REVIEW, "--from", model, "--steps", 10, "--gsd", 0.5)
    assert run_json("train", "--data", folder, *options)["metrics"]["f1"] > 0.9
