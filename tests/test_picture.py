"""The points over the imagery: `result.picture()`, `--picture` and the report's overview."""

import base64
import io
import re
from pathlib import Path

import numpy as np
import pytest
import rasterio
from drawn import assert_refused, moved, pixels_of, run, run_json, save, shifted
from PIL import Image, ImageColor

import rscount
from rscount.reports.picture import draw_points
from rscount.support.palette import class_colour

COLOURS = np.array([ImageColor.getrgb(class_colour(number)) for number in range(2)])


def share_marked(picture, places):
    cols, rows = np.asarray(places).astype(int).T
    found = np.asarray(picture.convert("RGB"), int)[rows, cols]
    return (np.abs(found[:, None] - COLOURS).max(2) < 40).any(1).mean()


def above_the_legend(places):
    return places[places[:, 1] < 280]


def test_the_command_draws_each_point_over_the_scene(scene, model, count):
    run_json("predict", scene.path, "--model", model, "--picture", "points.png")
    picture, result = Image.open("points.png"), count(scene.path)
    assert np.array_equal(picture, result.picture())
    assert share_marked(picture, above_the_legend(pixels_of(result))) == 1
    assert (np.asarray(picture) == np.moveaxis(scene.pixels, 0, -1)).all(2).mean() > 0.8
    assert_refused(run("predict", scene.path, "--picture", "points.png"), "--overwrite")
    assert_refused(run("predict", scene.path, "--picture", "points.gif"), ".png")


def test_a_smaller_picture_and_a_scene_stored_south_up(scene, count):
    south_up = moved(rasterio.Affine(1, 0, 0, 0, -1, 330))
    result = count(save(Path("flipped.tif"), scene.pixels[:, ::-1], transform=south_up))
    picture = result.picture(210)
    assert picture.size == (210, 165)
    assert share_marked(picture, scene.points[scene.points[:, 1] < 230] / 2) > 0.95
    with pytest.raises(rscount.RscountError, match="size="):
        result.picture("large")


def test_neighbours_make_one_map(scene, count):
    east = save(Path("east.tif"), scene.pixels[:, :, 200:], transform=shifted(200.4))
    west = save(Path("west.tif"), scene.pixels[:, :, :210])
    picture = count([east, west]).picture()
    assert picture.size == (420, 330)
    assert share_marked(picture, above_the_legend(scene.points)) > 0.95


def test_joined_chips_are_drawn_as_the_scene_that_they_were_cut_from(scene, count):
    for left in (280, 0, 140):
        chip = scene.pixels[..., left : left + 140]
        save(Path(f"chips/{left}.tif"), chip, transform=shifted(left))
    picture = count("chips", report="report.html").picture()
    assert picture.size == (420, 330)
    assert share_marked(picture, above_the_legend(scene.points)) > 0.95
    assert "0.tif and 2 more" in Path("report.html").read_text()


def test_scenes_that_make_no_map_lie_side_by_side(scene, count):
    far = save(Path("far.tif"), scene.pixels, transform=shifted(50_000))
    for result in (count([scene.path, far]), count([scene.pixels, scene.pixels], gsd=0.5)):
        picture = result.picture()
        places = np.add(above_the_legend(scene.points), (0, picture.height - 330))  # Titles.
        assert share_marked(picture, places) > 0.95
        assert share_marked(picture, np.add(places, (picture.width - 420, 0))) > 0.95


def test_a_crowd_is_shaded_by_its_density():
    places = np.random.default_rng(0).random((100_000, 2)) ** 2 * (100, 80)
    layer = draw_points([(places, np.zeros(len(places), np.uint16))], len(places), (100, 80))
    opacity = np.asarray(layer)[..., 3]
    assert opacity[:20, :20].mean() > 2 * opacity[-20:, -20:].mean() > 0


def test_the_report_draws_few_points_themselves(scene, count):
    result = count(scene.path, report="report.html")
    page = Path("report.html").read_text()
    overlay = re.search(r"data:image/png;base64,([^\"]+)", page)[1]
    assert f"scene.tif: {result.count} points" in page
    assert share_marked(Image.open(io.BytesIO(base64.b64decode(overlay))), pixels_of(result)) == 1
