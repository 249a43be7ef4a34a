"""`review`, `estimate`, and a review as labels."""

import sqlite3
from contextlib import closing
from itertools import permutations

import geopandas
import numpy as np
import pyogrio
import pytest
from drawn import assert_refused, run, run_json
from reviews import check_plots, make_survey

import rscount
from rscount.datasets.loading import DataOptions, load_dataset
from rscount.survey.sampling import chances, draw_order, estimate_total


@pytest.fixture(scope="module")
def survey(tmp_path_factory):
    return make_survey(tmp_path_factory.mktemp("survey"))


def test_checked_plots_give_an_interval_around_the_true_total(survey):
    assert run_json("review", *survey.inputs, "-o", "review.gpkg")["plots"] == 120
    plots, points = (geopandas.read_file("review.gpkg", layer=n) for n in ("plots", "points"))
    assert plots["checked"].dtype == bool
    assert not plots["checked"].any()
    assert 2.5 < len(points) / 120 < 4
    assert [points.intersects(plot).sum() for plot in plots.geometry] == list(plots["predicted"])
    assert_refused(run("estimate", "review.gpkg"), "plots 1 to 10", "plot 1 is not")

    check_plots("review.gpkg", survey.truth)
    result = run_json("estimate", "review.gpkg")
    assert result["predicted"] < result["low"] < len(survey.truth) < result["high"]
    assert result["estimate"] == pytest.approx(len(survey.truth), rel=0.05)
    assert result["checked"] == 120
    assert "--extend" in run("estimate", "review.gpkg").stdout


def test_only_the_unbroken_run_counts(survey):
    rscount.review(*survey.inputs)
    check_plots("review.gpkg", survey.truth, range(1, 13))
    first = rscount.estimate("review.gpkg")
    check_plots("review.gpkg", survey.truth, range(14, 31))
    assert rscount.estimate("review.gpkg") == first
    assert "until plot 13" in run("estimate", "review.gpkg").stderr


def test_extending_keeps_the_edits_and_all_the_ground_gives_the_exact_total(survey):
    rscount.review(*survey.inputs, plots=12, seed=3)
    check_plots("review.gpkg", survey.truth)
    before = rscount.estimate("review.gpkg")
    assert_refused(run("review", survey.inputs[0], "--extend"), "other points")
    extended = rscount.review(*survey.inputs, plots=1000, extend=True)
    assert extended.plots == extended.all_plots == extended.added + 12
    assert rscount.estimate("review.gpkg").estimate == before.estimate
    plots = geopandas.read_file("review.gpkg", layer="plots")
    assert plots.area.sum() == pytest.approx((1500 * 1100 - 300 * 300) / 4)
    check_plots("review.gpkg", survey.truth)
    result = rscount.estimate("review.gpkg")
    assert (result.low, result.high, result.more_plots) == (len(survey.truth), len(survey.truth), 0)


def test_no_command_replaces_a_review_with_checked_plots(survey, model):
    rscount.review(*survey.inputs, "points.gpkg")
    assert run("review", *survey.inputs, "-o", "points.gpkg", "--overwrite").exit_code == 0
    check_plots("points.gpkg", survey.truth, [5])
    for command in (("review", *survey.inputs), ("predict", survey.inputs[0], "--model", model)):
        assert_refused(run(*command, "-o", "points.gpkg", "--overwrite"), "checked plots")


def test_a_moved_plot_and_a_foreign_or_newer_file_are_refused(survey):
    rscount.review(*survey.inputs)
    check_plots("review.gpkg", survey.truth)
    plots = geopandas.read_file("review.gpkg", layer="plots")
    plots.loc[3, "geometry"] = plots.translate(5)[3]
    pyogrio.write_dataframe(plots, "review.gpkg", layer="plots")
    assert_refused(run("estimate", "review.gpkg"), "Plot 4", "moved")
    assert_refused(run("estimate", survey.inputs[1]), "not a review")
    with closing(sqlite3.connect("review.gpkg")) as db, db:
        db.execute("UPDATE rscount_review SET format = 99")
    assert_refused(run("estimate", "review.gpkg"), "Upgrade")


def test_empty_plots_become_labels_where_they_are_checked(survey, model):
    scene = survey.inputs[0]
    assert rscount.review(scene, plots=12).points == 0
    assert_refused(run("train", "--data", scene, "--labels", "review.gpkg"), "No plot")
    check_plots("review.gpkg", survey.truth, [1, 2, 3, 5, 8])
    plots = geopandas.read_file("review.gpkg", layer="plots").query("checked")
    [image] = load_dataset(scene, DataOptions("review.gpkg")).split("all")
    assert image.ground.area == pytest.approx(plots.area.sum() * 4)
    assert image.objects.total == survey.truth.intersects(plots.union_all()).sum()

    options = ("--labels", "review.gpkg", "--from", model, "--steps", 30)
    assert "new review" in run("train", "--data", scene, *options).stderr
    assert rscount.predict(scene).count == pytest.approx(len(survey.truth), rel=0.03)


def test_each_class_gets_its_own_estimate(survey):
    truth = survey.truth.assign(**{"class": np.resize(["<b>", "=1+1", "=1+1"], len(survey.truth))})
    truth.sample(frac=0.8, random_state=0).to_file("two.gpkg")
    rscount.review(survey.inputs[0], "two.gpkg")
    check_plots("review.gpkg", truth)
    for name, own in rscount.estimate("review.gpkg").classes.items():
        assert own["low"] < (truth["class"] == name).sum() < own["high"]
    assert "<b>" in run("estimate", "review.gpkg").stdout


@pytest.mark.parametrize("found", [1, 5, 60])
def test_a_model_that_found_nearly_nothing_gets_plots_of_a_usual_size(survey, found):
    survey.truth.sample(found, random_state=0).to_file("few.gpkg")
    result = run_json("review", survey.inputs[0], "few.gpkg")
    assert result["plots"] == 30
    assert 70 < float(result["plot_size"].removesuffix(" m")) <= 100
    check_plots("review.gpkg", survey.truth)
    total = rscount.estimate("review.gpkg")
    assert total.low < len(survey.truth) < total.high < 1.5 * len(survey.truth)


def test_the_estimate_is_unbiased_over_every_possible_draw():
    true, predicted = np.array([50.0, 10, 30, 20]), np.array([45.0, 0, 33, 18])
    chance, mean = chances(predicted, np.ones(4)), 0
    for drawn in map(list, permutations(range(4), 2)):
        odds = chance[drawn].prod() / (1 - chance[drawn[0]])
        sample = true[drawn], predicted[drawn], chance[drawn]
        mean += odds * estimate_total(*sample, predicted.sum(), 4).estimate
    assert mean == pytest.approx(true.sum())


@pytest.mark.parametrize("plots", [30, 600])
@pytest.mark.parametrize(
    ("found", "blind", "least"), [(1, 0, 0.93), (2 / 3, 0, 0.93), (1, 0.1, 0.9)]
)
def test_the_interval_covers_the_truth_in_simulated_reviews(found, blind, least, plots):
    rng = np.random.default_rng(0)
    true = rng.poisson(rng.gamma(1.5, 16, 800))
    predicted = (rng.binomial(true, 0.8 * found) + rng.poisson(0.2 * found * true + 0.3)) * 1.0
    predicted[: int(blind * 800)] = 0
    chance, intervals = chances(predicted, np.ones(800)), []
    for seed in range(1000):
        drawn = draw_order(chance, seed)[:plots]
        sample = true[drawn], predicted[drawn], chance[drawn]
        intervals.append(estimate_total(*sample, predicted.sum(), 800, np.full(plots, 1 / 800)))
    middle, low, high = np.transpose(intervals) / true.sum()
    assert np.mean((low <= 1) & (high >= 1)) >= least
    assert middle.mean() == pytest.approx(1, abs=0.01)
