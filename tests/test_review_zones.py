"""`review --zones`, `estimate --zones` and `estimate --report`."""

import base64
import csv
import io
import re
import shutil
from pathlib import Path

import geopandas
import numpy as np
import pytest
import rasterio
import shapely
from drawn import UTM, assert_refused, draw, run, run_json, save, save_picture, scatter
from PIL import Image
from reviews import STRIPS, check_plots, editing, make_survey, read_layers, save_zones
from test_pages import NAME, assert_self_contained, opened

import rscount
from rscount.survey.sampling import NO_ZONE, chances, draw_order, estimate_total
from rscount.survey.zone_totals import Parts, share_total

REVIEW = "review.gpkg"


@pytest.fixture(scope="module")
def survey(tmp_path_factory):
    folder = tmp_path_factory.mktemp("survey")
    survey = make_survey(folder)
    survey.zones = folder / "zones.geojson"
    survey.strips = save_zones(survey.zones, [*STRIPS, (5000, 0, 5100, 100)], NAME)[:4]
    survey.by_zone = [survey.truth.within(zone).sum() for zone in survey.strips.geometry]
    survey.checked = rscount.review(*survey.inputs, folder / "checked.gpkg", plots=40).output
    check_plots(survey.checked, survey.truth)
    return survey


@pytest.fixture
def checked(survey):
    shutil.copy(survey.checked, REVIEW)


def test_zones_share_the_total_and_need_only_the_review(survey, checked):
    result = run_json("estimate", REVIEW, "--zones", survey.zones, "--zones-out", "out.gpkg")
    *zones, far = result["zones"]
    assert sum(zone["estimate"] for zone in zones) == result["estimate"]
    assert (result["outside_zones"], far["estimate"], far["coverage"]) == (0, None, 0)
    counted = rscount.summarize(survey.inputs[1], survey.zones, scenes=survey.inputs[0]).zones
    for zone, true, tally in zip(zones, survey.by_zone, counted.rows(), strict=False):
        assert zone["low"] <= true <= zone["high"] < 3 * true
        assert zone["predicted"] == tally["count"]
        for measure in ("area_km2", "coverage"):
            assert zone[measure] == pytest.approx(tally[measure], rel=1e-3)
    written = geopandas.read_file("out.gpkg", layer="out")
    assert list(written["high"][:4]) == [zone["high"] for zone in zones]
    assert 'attr="per_ha"' in geopandas.read_file("out.gpkg", layer="layer_styles")["styleQML"][0]


def test_a_zone_with_no_plot_borrows_and_says_so(survey, checked):
    unchecked = survey.truth[~survey.truth.intersects(read_layers()[0].union_all().buffer(15))]
    unchecked[:1].buffer(14).to_file("small.gpkg")
    result = run_json("estimate", REVIEW, "--zones", "small.gpkg", "--zones-out", "out.csv")
    [zone] = result["zones"]
    assert (zone["plots"], zone["borrowed"]) == (0, True)
    assert (
        zone["low"]
        <= survey.truth.within(unchecked.geometry.iloc[0].buffer(14)).sum()
        < zone["high"]
    )
    assert zone["estimate"] + result["outside_zones"] == result["estimate"]
    assert "borrows" in run("estimate", REVIEW, "--zones", "small.gpkg").stdout
    [row] = csv.DictReader(Path("out.csv").read_text("utf-8-sig").splitlines())
    assert int(row["estimate"]) == zone["estimate"]


def test_zones_that_overlap_each_get_their_own_objects(survey, checked):
    save_zones("twice.gpkg", [(-50, -50, 1600, 1200)] * 2)
    result = rscount.estimate(REVIEW, zones="twice.gpkg")
    assert [zone["estimate"] for zone in result.zones.rows()] == [result.estimate] * 2
    assert "overlap" in result.notes[0]


def test_all_the_ground_gives_each_zones_exact_count(survey):
    drawn = rscount.review(*survey.inputs, plots=1000, plot_size="200px", zones=survey.zones)
    assert "exact count" in drawn.notes[0]
    check_plots(REVIEW, survey.truth)
    zones = rscount.estimate(REVIEW, zones=survey.zones, report="page.html").zones.rows()[:4]
    for end in ("low", "estimate", "high"):
        assert [zone[end] for zone in zones] == survey.by_zone
    assert "exact count" in Path("page.html").read_text("utf-8")


def test_each_zone_gets_its_share_of_plots_also_when_extended(survey):
    rscount.review(*survey.inputs, plots=12, zones=survey.zones)
    rscount.review(*survey.inputs, plots=12, extend=True)
    rscount.review(*survey.inputs, "larger.gpkg", plots=24, zones=survey.zones)
    plots = read_layers()[0]
    assert plots.geom_equals(read_layers("larger.gpkg")[0]).all()
    assert min(plots.centroid.within(zone).sum() for zone in survey.strips.geometry) >= 4


def test_a_review_says_when_it_is_most_of_the_scene(survey):
    assert rscount.review(*survey.inputs).notes == ()
    result = run("review", *survey.inputs, "--plot-size", "200px", "--overwrite")
    assert "most of it" in result.stderr


def test_what_cannot_be_done_is_refused_and_nothing_is_replaced(survey, checked):
    save_zones("far.gpkg", [(5000, 0, 5100, 100)])
    assert_refused(run("estimate", REVIEW, "--zones", "far.gpkg"), "miss")
    assert_refused(run("review", *survey.inputs, "--extend", "--zones", "far.gpkg"), "miss")
    assert_refused(run("estimate", REVIEW, "--zones-out", "out.csv"), "add --zones")
    assert_refused(run("estimate", REVIEW, "--report", "page.pdf"), ".html")
    zones = shutil.copy(survey.zones, "zones.geojson")
    for output in (REVIEW, zones):
        options = ("--zones", zones, "--zones-out", output, "--overwrite")
        assert run("estimate", REVIEW, *options).exit_code != 0
    assert Path(REVIEW).read_bytes() == survey.checked.read_bytes()
    assert Path(zones).read_bytes() == survey.zones.read_bytes()


@pytest.mark.parametrize("down", [1, -1])
@pytest.mark.filterwarnings("ignore:'crs' was not provided")
def test_zones_of_a_plain_image_may_count_rows_either_way(down):
    truth = scatter(600, 400, spacing=24)
    save_picture(Path("photo.png"), draw(600, 400, truth))
    rscount.review("photo.png", plots=100, plot_size="100px")
    check_plots(REVIEW, geopandas.GeoDataFrame(geometry=shapely.points(truth * (1, -1))))
    geopandas.GeoSeries([shapely.box(0, 0, 600, 130 * down)]).to_file("zones.gpkg")
    [zone] = rscount.estimate(REVIEW, zones="zones.gpkg", report="page.html").zones.rows()
    assert (zone["estimate"], zone["area_km2"]) == ((truth[:, 1] < 130).sum(), None)


def test_zones_in_degrees_share_a_scene_that_crosses_the_antimeridian():
    truth, step = scatter(400, 300, spacing=24), 5e-6
    transform = rasterio.Affine(step, 0, 180 - 200 * step, 0, -step, -16)
    save(Path("fiji.tif"), draw(400, 300, truth), transform=transform, crs="EPSG:4326")
    xy = truth * (step, -step) + (transform.c, transform.f)
    points = geopandas.GeoDataFrame(geometry=shapely.points(xy), crs=4326)
    points[::2].to_file("points.gpkg")
    sides = [shapely.box(179, -17, 180, -15), shapely.box(-180, -17, -179, -15)]
    geopandas.GeoSeries(sides, crs=4326).to_file("zones.gpkg")
    rscount.review("fiji.tif", "points.gpkg", plots=100, zones="zones.gpkg")
    check_plots(REVIEW, points)
    west, east = rscount.estimate(REVIEW, zones="zones.gpkg").zones.rows()
    assert [west["estimate"], east["estimate"]] == np.bincount(truth[:, 0] > 200).tolist()
    assert east["predicted"] == (truth[::2, 0] > 200).sum()


def test_plots_that_hold_nothing_do_not_prove_a_zone_empty(survey):
    rscount.review(survey.inputs[0], plots=12)
    with editing() as layers:
        layers.plots["checked"] = True
    result = rscount.estimate(REVIEW, accept_unchanged=True, zones=survey.zones, report="page.html")
    for zone in result.zones.rows()[:4]:
        assert zone["low"] == zone["estimate"] == 0 < zone["high"]


def colours_under(page, state):
    """Of each plot's picture, where the report draws points of that state."""
    colours = []
    for figure in Path(page).read_text("utf-8").split("<figure>"):
        if picture := re.search(r'jpeg;base64,([^"]*)', figure):
            image = Image.open(io.BytesIO(base64.b64decode(picture[1])))
            marks = re.search(f'class="marks {state}">(.*?)</g>', figure)[1]
            for place in re.findall(r'cx="(.*?)" cy="(.*?)"', marks):
                colours.append(image.getpixel(tuple(np.array(place, float) * image.width / 100)))
    return np.array(colours)


def test_the_report_shows_the_total_the_zones_and_each_plots_corrections(survey, checked):
    with editing() as layers:
        layers.points = layers.points[3:]
    result = rscount.estimate(REVIEW, zones=survey.zones, report="page.html")
    assert str(survey.checked.parent) not in assert_self_contained("page.html")
    document = opened("page.html")
    assert f"<title>About {result.estimate:,} reds</title>" in document
    assert f"{result.low:,} to {result.high:,}" in document
    assert document.count("data:image/jpeg") == 40
    assert len(re.findall('<path class="shade', document)) == 4
    assert "&lt;script&gt;" in document

    kept, added, removed = (colours_under("page.html", s) for s in ("kept", "added", "removed"))
    plots, points = read_layers()
    assert len(kept) + len(added) == len(points)
    assert len(kept) + len(removed) == plots["predicted"].sum()
    assert len(removed) <= 3 < len(added)
    red, green, _ = np.concatenate([kept, added]).T
    assert (red - green > 80).all()


@pytest.mark.parametrize("kind", ["rotated", "tiles", "photos"])
@pytest.mark.filterwarnings("ignore:'crs' was not provided")
def test_the_reports_points_lie_on_their_objects_in_any_imagery(kind):
    xy = scatter(500, 400, spacing=30)
    pixels, fields, crs = draw(500, 400, xy), {}, UTM
    transform = rasterio.Affine(0.5, 0, 500_000, 0, -0.5, 5_000_000)
    if kind == "rotated":
        transform = rasterio.Affine(0.4, 0.3, 500_000, 0.3, -0.4, 5_000_000)
        save(Path("in/a.tif"), pixels, transform=transform)
    elif kind == "tiles":
        save(Path("in/a.tif"), pixels[:, :, :230], transform=transform)
        save(
            Path("in/b.tif"),
            pixels[:, :, 230:],
            transform=rasterio.Affine(0.5, 0, 500_115, 0, -0.5, 5_000_000),
        )
    else:
        save_picture(Path("in/a.png"), draw(300, 300, []))
        save_picture(Path("in/b.png"), pixels)
        transform, fields, crs = rasterio.Affine.scale(1, -1), {"scene": ["b.png"] * len(xy)}, None
    places = shapely.points(*rasterio.transform.xy(transform, xy[:, 1], xy[:, 0], offset="ul"))
    geopandas.GeoDataFrame(fields, geometry=places, crs=crs).to_file("points.gpkg")
    rscount.review("in", "points.gpkg", plots=12)
    rscount.review("in", "points.gpkg", plots=8, extend=True)
    with editing() as layers:
        layers.plots["checked"] = True
    shutil.rmtree("in")
    rscount.estimate(REVIEW, accept_unchanged=True, report="page.html")
    red, green, _ = colours_under("page.html", "kept").T
    assert len(red) == len(layers.points) > 20
    assert (red - green > 80).all()


def test_spreading_keeps_each_plots_chance_of_being_drawn():
    rng = np.random.default_rng(0)
    zones = np.repeat([NO_ZONE, 0, 1, 2], [30, 1, 6, 60])
    chance = chances(rng.poisson(3, len(zones)) * 1.0, np.ones(len(zones)), zones)
    odds = [
        np.bincount(np.ravel([draw_order(chance, seed, by)[:12] for seed in range(1500)])) / 1500
        for by in (None, zones)
    ]
    assert odds[1] == pytest.approx(odds[0], abs=0.07)


@pytest.mark.parametrize("found_there", [0.4, 0])
def test_zones_where_the_model_fails_are_covered_in_simulated_reviews(found_there):
    rng = np.random.default_rng(0)
    zones, areas = np.repeat(np.arange(8), [50, 400, 200, 100, 300, 250, 150, 350]), np.ones(1800)
    true = rng.poisson(rng.gamma(1.5, 2, 1800)) * 1.0
    found = np.where(zones < 2, found_there, 0.8)
    predicted = rng.binomial(true.astype(int), found) + rng.poisson(found * true / 4) * 1.0
    chance, truth, covered = chances(predicted, areas), np.bincount(zones, true), []
    for seed in range(300):
        drawn = draw_order(chance, seed)[:40]
        sample = true[drawn], predicted[drawn], chance[drawn]
        total = estimate_total(*sample, predicted.sum(), 1800, areas[drawn] / 1800).estimate
        parts = Parts(zones[drawn], true[drawn], predicted[drawn], areas[drawn], chance[drawn])
        unchecked = total - parts.true.sum()
        totals = share_total(
            unchecked, np.bincount(zones, predicted), np.bincount(zones, areas), parts
        )
        assert totals.estimate.sum() == pytest.approx(total)
        covered.append((totals.low <= truth) & (truth <= totals.high))
    assert np.mean(covered, 0).min() >= 0.9
