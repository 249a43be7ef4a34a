"""`rscount check` below its page: the server, the pictures, the edits and the model's points."""

import io
import json
import shutil
import urllib.error
import urllib.request
from pathlib import Path
from urllib.parse import urlsplit

import geopandas
import numpy as np
import pandas as pd
import pytest
import shapely
from drawn import (
    assert_refused,
    assert_same_points,
    draw,
    moved,
    on_map,
    point_layer,
    run,
    save,
    save_picture,
    scatter,
    shifted,
)
from PIL import Image
from rasterio import Affine
from reviews import editing, read_layers

import rscount
from rscount.checking.learning import fill_untouched_plots, gather_labels
from rscount.checking.settings import Settings
from rscount.datasets.loading import DataOptions, load_dataset
from rscount.survey.review_file.editing import Change, open_editor
from rscount.survey.review_file.history import Point
from rscount.survey.review_file.reading import ReviewFile

TRUTH = scatter(384, 256, seed=3)
PIXELS = draw(384, 256, TRUTH, seed=3)


def ask(address, value=None, **headers):
    """The status and the body."""
    body = None if value is None else json.dumps(value).encode()
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with direct.open(urllib.request.Request(address, body, headers), timeout=60) as answer:
            return answer.status, answer.read()
    except urllib.error.HTTPError as error:
        return error.code, error.read()


def get(served, address):
    status, body = ask(served.url + address)
    assert status == 200, body
    return json.loads(body)


def edit(served, plot, serial=1, **action):
    edits = [{"serial": serial, "round": 1, "plot": plot, **action}]
    return json.loads(ask(served.url + "edits", {"tab": str(plot), "edits": edits})[1])


def confirm(served, plots):
    for plot in plots:
        seen = get(served, f"rounds/1/plots/{plot}")["points"]
        assert edit(served, plot, checked=True, seen=seen)["conflicts"] == []


def tick_in_qgis(numbers, path="review.gpkg"):
    with editing(path) as layers:
        layers.plots.loc[layers.plots["plot"].isin(numbers), "checked"] = True


def fill(scenes, model, gsd=None):
    settings = Settings([scenes], None, gsd, None, None)
    return fill_untouched_plots(Path("review.gpkg"), model, settings)


@pytest.fixture
def scene():
    save(Path("scene.tif"), PIXELS)
    return "scene.tif"


@pytest.fixture
def photos():
    Path("photos").mkdir()
    for number in range(8):
        save_picture(Path(f"photos/{number}.png"), draw(96, 96, scatter(96, 96, number), number))
    return "photos"


def test_only_the_token_from_the_pages_own_host_and_origin_is_served(scene):
    with rscount.check(scene, browser=False) as served:
        address = urlsplit(served.url)
        root = f"http://{address.netloc}"
        assert address.hostname == "127.0.0.1"
        assert ask(served.url)[0] == ask(served.url + "state", Origin=root)[0] == 200
        for path in (
            "/",
            "/state",
            "/page.js",
            "/wrong/state",
            address.path[:-2] + "/",
            "/%C3%A9/",
        ):
            assert ask(root + path)[0] == 403, path
        tick = {"tab": "a", "edits": [{"serial": 1, "round": 1, "plot": 1, "checked": True}]}
        assert ask(root + "/edits", tick)[0] == 403
        assert ask(served.url + "edits", tick, Origin="http://other.invalid")[0] == 403
        assert ask(served.url + "edits", tick, Host=f"other.invalid:{address.port}")[0] == 403
        for path in ("scene.tif", "review.gpkg", "..%2Fserver.py"):
            assert ask(served.url + path)[0] == 404, path
        assert ask(served.url + "edits", {"edits": 1})[0] == 400
        assert ask(served.url + "rounds/2/plots/1")[0] == 400
        assert ask(served.url + "rounds/1/plots/0")[0] == 400
        assert not any(get(served, "state")["review"]["checked"])
    with rscount.check(scene, browser=False) as again:
        assert urlsplit(again.url).path != address.path


def mosaic():
    Path("tiles").mkdir()
    save(Path("tiles/a.tif"), PIXELS[:, :, :200])
    save(Path("tiles/b.tif"), PIXELS[:, :, 170:], transform=shifted(170))
    return "tiles", point_layer(TRUTH)


def rotated():
    transform = moved(Affine.rotation(30))
    return save(Path("turned.tif"), PIXELS, transform=transform), point_layer(TRUTH, transform)


def south_up():
    transform = moved(Affine(1, 0, 0, 0, -1, 256))
    return save(Path("flipped.tif"), PIXELS[:, ::-1], transform=transform), point_layer(TRUTH)


def in_degrees():
    transform = Affine(1e-5, 0, 179.998, 0, -5e-6, 60)  # Over the antimeridian.
    path = save(Path("degrees.tif"), PIXELS, "EPSG:4326", transform)
    return path, point_layer(TRUTH, transform, "EPSG:4326")


def plain():
    save_picture(Path("photo.png"), PIXELS)
    return "photo.png", point_layer(TRUTH, Affine.scale(1, -1), None)


@pytest.mark.filterwarnings("ignore:'crs' was not provided")
@pytest.mark.parametrize("make", [mosaic, rotated, south_up, in_degrees, plain])
def test_each_point_is_shown_on_its_object_and_can_be_removed(make):
    scenes, truth = make()
    truth.to_file("points.gpkg")
    shown = 0
    with rscount.check(scenes, "points.gpkg", plot_size="128px", browser=False) as served:
        places = np.array(get(served, "rounds/1/map")["places"])
        assert ((places >= 0) & (places <= (580, 340))).all()
        assert ask(served.url + "rounds/1/map/picture")[0] == 200
        for number in range(1, len(places) + 1):
            plot = get(served, f"rounds/1/plots/{number}")
            picture = Image.open(io.BytesIO(ask(f"{served.url}rounds/1/plots/{number}/picture")[1]))
            for x, y, _ in plot["points"]:
                red, green, _ = picture.getpixel((x - plot["window"][0], y - plot["window"][1]))
                assert red - green > 120
            shown += len(plot["points"])
            edit(served, number, changes=[{"before": point} for point in plot["points"]])
    assert shown == len(TRUTH)
    assert read_layers()[1].empty


def test_seeded_edits_leave_the_points_asked_for_and_a_true_index_in_another_crs(scene):
    rscount.review(scene, plots=1, plot_size="128px")
    with editing() as layers:
        layers.points = layers.points.to_crs(4326)
    file, random, expected = ReviewFile.read(Path("review.gpkg")), np.random.default_rng(0), []
    shape = file.plots[0].shape
    for _ in range(60):
        place = random.uniform(shape.bounds[:2], shape.bounds[2:]).tolist()
        kind = random.choice(["add", "add", "move", "remove"]) if expected else "add"
        before = None if kind == "add" else expected.pop(random.integers(len(expected)))
        after = None if kind == "remove" else Point(*place, "object")
        expected += [after] if after else []
        for _ in range(2):  # An edit that is sent twice is made once.
            with open_editor(file) as editor:
                editor.change(shape, [Change(before, after)])
    xy = np.array([(point.x, point.y) for point in expected])
    assert_same_points(ReviewFile.read(file.path).xy, xy, within=1e-3)
    points = read_layers()[1]
    west = (*points.total_bounds[:2], points.geometry.x.median(), points.total_bounds[3])
    indexed = geopandas.read_file("review.gpkg", layer="points", bbox=west)
    assert len(indexed) == points.intersects(shapely.box(*west)).sum()


def test_a_move_keeps_other_fields_and_is_refused_once_the_point_is_gone(scene):
    point_layer(TRUTH).to_file("points.gpkg")
    with rscount.check(scene, "points.gpkg", plots=1, plot_size="128px", browser=False) as served:
        with editing() as layers:
            layers.points["note"] = "mine"
        plot = get(served, "rounds/1/plots/1")
        point, (left, top, _, _) = plot["points"][0], plot["bounds"]
        to = [[left + step, top + 1, point[2]] for step in (1, 5, -5)]
        assert edit(served, 1, 1, changes=[{"before": point, "after": to[0]}])["conflicts"] == []
        [gone] = edit(served, 1, 2, changes=[{"before": point, "after": to[1]}])["conflicts"]
        [outside] = edit(served, 1, 3, changes=[{"after": to[2]}])["conflicts"]
    assert "elsewhere" in gone["message"]
    assert "outside the plot" in outside["message"]
    assert read_layers()[1]["note"].tolist() == ["mine"] * len(plot["points"])


def test_plots_that_needed_no_correction_on_the_page_give_an_estimate(scene):
    point_layer(TRUTH).to_file("points.gpkg")
    with rscount.check(scene, "points.gpkg", plot_size="64px", browser=False) as served:
        confirm(served, range(1, 11))
        assert get(served, "rounds/1/estimate")["estimate"] == len(TRUTH)
    assert rscount.estimate("review.gpkg").estimate == len(TRUTH)


def test_a_models_points_are_never_a_persons_work(scene, model):
    rscount.review(scene, plots=14, plot_size="64px")
    with editing() as layers:
        plots = layers.plots
        plots.loc[0, "checked"] = True
        layers.points = plots[1:2].set_geometry(plots[1:2].centroid)[["geometry"]]
        layers.points["class"] = "red"
        own = plots[2:3].set_geometry(plots[2:3].buffer(-5)).assign(plot=np.nan, checked=True)
        layers.plots = pd.concat([plots, own])
    assert fill(scene, model) == 11
    assert fill(scene, model) == 11  # They are still untouched, and are not doubled.
    plots, points = read_layers()
    inside = TRUTH[shapely.contains_xy(plots[3:14].union_all(), on_map(TRUTH))]
    assert len(points) - 1 == pytest.approx(len(inside), abs=2)
    assert points.intersects(plots[:3].union_all()).sum() == 1
    with pytest.raises(rscount.RscountError, match="No checked plot has a point"):
        gather_labels([Path("review.gpkg")], Path("labels.gpkg"))


def test_filled_plots_that_were_only_ticked_give_no_estimate(scene, model):
    rscount.review(scene, plots=10, plot_size="64px")
    fill(scene, model)
    tick_in_qgis(range(1, 11))
    assert_refused(run("estimate", "review.gpkg"), "unchanged")
    with rscount.check(scene, browser=False) as served:
        confirm(served, range(1, 11))
    assert rscount.estimate("review.gpkg").checked == 10


def test_plain_images_are_filled_and_learnt_from_over_two_reviews(photos, model):
    def labels(path):
        dataset = load_dataset(photos, DataOptions(labels=path))
        return sum(image.objects.total for image in dataset.images)

    rscount.review(photos, plots=5)
    assert fill(photos, model, 0.5) == 5
    with rscount.check(photos, browser=False) as served:
        for number in range(1, 6):
            plot = get(served, f"rounds/1/plots/{number}")
            found = np.array([point[:2] for point in plot["points"]])
            assert_same_points(found, scatter(96, 96, int(Path(plot["image"]).stem)))
        confirm(served, range(1, 6))
    Path("review.gpkg").rename("first.gpkg")
    rscount.review(photos, plots=5, seed=1)
    fill(photos, model, 0.5)
    tick_in_qgis(range(1, 5))

    first, second = (read_layers(path)[0] for path in ("first.gpkg", "review.gpkg"))
    images = {*first["scene"], *second["scene"][:4]}
    assert len(images) > 5
    reviews = [Path("first.gpkg"), Path("review.gpkg")]
    assert gather_labels(reviews, Path("labels.gpkg")) == len(images)
    assert labels("labels.gpkg") == len(images) * len(scatter(96, 96))


def test_other_points_and_other_imagery_are_refused(scene, photos):
    point_layer(TRUTH).to_file("points.gpkg")
    point_layer(TRUTH[1:]).to_file("newer.gpkg")
    save(Path("far.tif"), PIXELS, transform=shifted(10_000))
    rscount.review(scene, "points.gpkg")
    for arguments, words in (
        ((scene, "newer.gpkg"), "not a review of newer.gpkg"),
        (("far.tif",), "not on this imagery"),
        ((photos,), "not on this imagery"),
        ((scene, "-o", "points.gpkg"), "not a review"),
    ):
        refused = run("check", *arguments, "--no-browser", "-q")
        assert_refused(refused, words)


def test_a_review_of_format_1_is_edited_and_keeps_its_estimate():
    shutil.copy(Path(__file__).with_name("stored") / "format-1.gpkg", "review.gpkg")
    before, file = rscount.estimate("review.gpkg"), ReviewFile.read(Path("review.gpkg"))
    with open_editor(file) as editor:
        plot = editor.plot(1)
        middle = plot.shape.representative_point()
        added = Point(middle.x, middle.y, editor.classes()[0])
        editor.change(plot.shape, [Change(None, added)])
    assert len(ReviewFile.read(file.path).xy) == len(file.xy) + 1
    with open_editor(file) as editor:
        editor.change(plot.shape, [Change(added, None)])
        editor.tick(plot, editor.points_in(plot.shape))
    assert rscount.estimate("review.gpkg").to_dict() == before.to_dict()
