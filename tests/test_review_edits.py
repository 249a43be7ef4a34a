"""A review as people really save it gives the clean one's estimate, or a refusal."""

import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import geopandas
import numpy as np
import pandas as pd
import pytest
import shapely
from drawn import UTM, assert_refused, on_map, run, run_json
from reviews import check_plots, editing, make_survey, read_layers

import rscount
from rscount.datasets.loading import DataOptions, load_dataset
from rscount.survey.drawing import draw_plots

REVIEW = "review.gpkg"
LARGE_PLOTS = {"plot_size": "140px"}
"""Thirty of them, each of which needs a correction."""


@pytest.fixture(scope="module")
def survey(tmp_path_factory):
    folder = tmp_path_factory.mktemp("survey")
    survey = make_survey(folder)
    survey.drawn = rscount.review(*survey.inputs, folder / "drawn.gpkg", **LARGE_PLOTS).output
    survey.checked = shutil.copy(survey.drawn, folder / "checked.gpkg")
    check_plots(survey.checked, survey.truth)
    return survey


@pytest.fixture
def drawn(survey):
    shutil.copy(survey.drawn, REVIEW)


@pytest.fixture
def clean(survey):
    """The estimate of a review that is checked in full."""
    return rscount.estimate(shutil.copy(survey.checked, REVIEW))


def labels(survey):
    [image] = load_dataset(survey.inputs[0], DataOptions(REVIEW)).split("all")
    return image.objects.total, round(image.ground.area)


@pytest.mark.parametrize("rounding", [0, 0.01])
def test_points_pasted_twice_count_once(survey, clean, rounding):
    before = labels(survey)
    with editing() as layers:
        points = layers.points
        layers.points = pd.concat([points, points.assign(geometry=points.translate(rounding))])
    assert rscount.estimate(REVIEW) == replace(clean, duplicates=len(points))
    assert "count once" in run("estimate", REVIEW).stderr
    assert labels(survey) == before


@pytest.mark.parametrize(("plots_crs", "points_crs"), [(UTM, 4326), (4326, UTM), (3857, 4326)])
def test_layers_may_be_saved_in_other_crss(survey, clean, plots_crs, points_crs):
    before = labels(survey)
    with editing() as layers:
        layers.plots = layers.plots.to_crs(plots_crs).drop(columns="predicted")
        layers.points = layers.points.to_crs(points_crs)
    assert rscount.estimate(REVIEW) == clean
    assert labels(survey) == before

    extended = rscount.review(*survey.inputs, plots=1000, extend=True)
    plots, points = (layer.to_crs(UTM) for layer in read_layers())
    assert plots.area.sum() == pytest.approx((1500 * 1100 - 300 * 300) / 4)
    assert points.within(plots[30:].union_all()).sum() == extended.points


def test_points_that_were_only_given_another_crs_are_refused(clean):
    with editing() as layers:
        layers.points = layers.points.set_crs(32634, allow_override=True)
    assert_refused(run("estimate", REVIEW), "is in a plot", "CRS")


@pytest.mark.parametrize("part", ["corner", "hole"])
def test_a_plot_reshaped_within_its_bounds_is_refused(clean, part):
    with editing() as layers:
        shape = layers.plots.geometry[0]
        cut = shape.centroid if part == "hole" else shapely.Point(shape.bounds[:2])
        layers.plots.loc[0, "geometry"] = shape - cut.buffer(15)
    assert_refused(run("estimate", REVIEW), "Plot 1", "reshaped")


def test_plots_pasted_twice_count_once(clean):
    with editing() as layers:
        layers.plots = pd.concat([layers.plots, layers.plots])
    assert rscount.estimate(REVIEW) == clean


def test_ticks_with_no_saved_edit_are_refused_until_they_are_accepted(drawn):
    with editing() as layers:
        layers.plots["checked"] = True
    assert_refused(run("estimate", REVIEW), "Plots 1 to 30", "Save", "--accept-unchanged")
    result = run_json("estimate", REVIEW, "--accept-unchanged")
    assert result["estimate"] == result["predicted"]


def test_edits_that_stop_while_the_ticks_go_on_are_refused(survey, drawn):
    check_plots(REVIEW, survey.truth, range(1, 16))
    with editing() as layers:
        layers.plots["checked"] = True
    assert_refused(run("estimate", REVIEW), "Plots 16 to 30", "--accept-unchanged")


def test_a_good_model_needs_only_one_correction(drawn):
    with editing() as layers:
        layers.plots["checked"] = True
        layers.points.loc[0, "geometry"] = layers.points.translate(0.5)[0]
    result = rscount.estimate(REVIEW)
    assert abs(result.estimate - result.predicted) <= 3


def test_points_of_another_class_are_a_question_that_class_settles(survey, clean):
    with editing() as layers:
        layers.points.loc[::4, "class"] = "bush"
        layers.points.loc[1::4, "class"] = "Red "
        layers.points.loc[2::8, "class"] = None
    assert_refused(run("estimate", REVIEW), "class bush", '--class "red"')
    assert_refused(run("estimate", REVIEW, "--class", "tree"), "no class tree", "bush, red")
    both = run_json("estimate", REVIEW, "--class", "red", "--class", "bush")
    assert (both["estimate"], both["counted_classes"]) == (clean.estimate, ["bush", "red"])
    red = rscount.estimate(REVIEW, classes=["red"])
    assert both["classes"]["red"]["estimate"] == red.estimate

    with editing() as layers:
        layers.points = layers.points[layers.points["class"] != "bush"]
    assert rscount.estimate(REVIEW) == red


def test_a_class_that_was_renamed_throughout_is_the_models(clean):
    with editing() as layers:
        layers.points["class"] = "disc"
    assert rscount.estimate(REVIEW) == replace(clean, counted_classes=["disc"])


def test_extending_over_a_plot_of_ones_own_does_not_double_its_points(survey, clean):
    own = shapely.MultiPolygon([shapely.box(*on_map([(310, 1000), (1100, 310)]).ravel())])
    with editing() as layers:
        added = survey.truth[survey.truth.within(own - layers.plots.union_all())]
        plot = geopandas.GeoDataFrame({"checked": [True]}, geometry=[own], crs=UTM)
        layers.plots = pd.concat([layers.plots, plot])
        # A person never clicks just where the model did.
        layers.points = pd.concat([layers.points, added.assign(geometry=added.translate(0.4))])
    assert rscount.estimate(REVIEW).estimate == pytest.approx(clean.estimate, abs=15)
    marked = read_layers()[1].within(own).sum()
    extended = rscount.review(*survey.inputs, plots=1000, extend=True)
    plots, points = read_layers()
    assert plots[31:].intersects(own).any()
    assert points.within(own).sum() == marked
    assert len(points) > len(layers.points)
    assert extended.plots == extended.all_plots


def test_extending_draws_the_plots_that_a_larger_review_would_have(survey, drawn):
    rscount.review(*survey.inputs, plots=5, extend=True)
    rscount.review(*survey.inputs, "larger.gpkg", plots=35, **LARGE_PLOTS)
    for path in (REVIEW, "larger.gpkg"):
        check_plots(path, survey.truth)
    assert rscount.estimate(REVIEW) == rscount.estimate("larger.gpkg")


@pytest.mark.parametrize("journal", ["WAL", "DELETE"])
def test_extending_keeps_an_edit_that_is_saved_while_it_draws(survey, drawn, journal, monkeypatch):
    plots, points = read_layers()
    with closing(sqlite3.connect(REVIEW)) as other:
        other.execute(f"PRAGMA journal_mode = {journal}")  # QGIS edits in WAL mode.

        def draw_and_edit(*arguments):
            with other:
                other.execute("DELETE FROM points WHERE fid = 3")
            return draw_plots(*arguments)

        monkeypatch.setattr("rscount.api.review.draw_plots", draw_and_edit)
        extended = rscount.review(*survey.inputs, plots=5, extend=True)
        assert other.execute("SELECT count(*) FROM plots").fetchone() == (len(plots) + 5,)
        assert not other.execute("SELECT 1 FROM points WHERE fid = 3").fetchall()
    plots, now = read_layers()
    assert len(now) == len(points) - 1 + extended.points
    by_index = geopandas.read_file(REVIEW, layer="points", mask=plots[-5:].union_all())
    assert len(by_index) == extended.points
    assert_refused(run("review", *survey.inputs, "--overwrite"), "never replaced")


def test_an_extension_that_fails_half_way_leaves_the_review_as_it_was(survey, drawn):
    with closing(sqlite3.connect(REVIEW)) as db, db:
        db.execute("CREATE TRIGGER t BEFORE INSERT ON points BEGIN SELECT RAISE(FAIL, 'full'); END")
    before = Path(REVIEW).read_bytes()
    assert_refused(run("review", *survey.inputs, "--extend"), "Cannot change", "full")
    assert Path(REVIEW).read_bytes() == before


@pytest.mark.parametrize("work", ["deleted", "moved", "reclassed", "plot", "note", "damaged"])
def test_overwrite_never_replaces_any_work_ticked_or_not(survey, drawn, work):
    with editing() as layers:
        if work == "deleted":
            layers.points = layers.points[:-1]
        elif work == "moved":
            layers.points.loc[5, "geometry"] = layers.points.translate(0.01)[5]
        elif work == "reclassed":
            layers.points.loc[5, "class"] = "bush"
        elif work == "plot":
            layers.plots = pd.concat([layers.plots, layers.plots[:1].assign(plot=np.nan)])
        elif work == "note":
            layers.plots["note"] = "cloud"
    if work == "damaged":
        with closing(sqlite3.connect(REVIEW)) as db, db:
            db.execute("UPDATE rscount_review SET design = '{'")
    else:
        rscount.review(*survey.inputs, plots=1, extend=True)  # Which must not forget the work.
    before = Path(REVIEW).read_bytes()
    assert_refused(run("review", *survey.inputs, "--overwrite"), "never replaced")
    assert Path(REVIEW).read_bytes() == before


def test_an_untouched_review_is_replaced_even_after_it_was_extended(survey, drawn):
    rscount.review(*survey.inputs, plots=1, extend=True)
    assert rscount.review(*survey.inputs, plots=3, overwrite=True).plots == 3
    assert len(read_layers()[0]) == 3
