"""Files from each released format must keep opening. Never regenerate those in `stored/`.

They hold a narrow network that no preset describes, trained on drawn discs. The half-checked
review and that of format 2 are of `reviews.make_survey`.
"""

import json
import shutil
from pathlib import Path

import pytest
import safetensors
from drawn import assert_refused, assert_same_points, pixels_of, point_layer, run, scatter
from reviews import STRIPS, check_plots, editing, make_survey, read_layers, save_zones

import rscount
from rscount.datasets.loading import DataOptions, load_dataset
from rscount.imagery.pixels import Rect
from rscount.model.file import load_model
from rscount.network.dinov2 import Dinov2Head
from rscount.network.onkl import OnKLNet
from rscount.network.weights import load_network, load_teacher_head
from rscount.training.checkpoint import Checkpoint
from rscount.training.data.cache import CachedRegion
from rscount.training.teaching.labelling import sure_points

STORED = Path(__file__).with_name("stored")


def test_a_model_of_format_1_counts_and_gives_its_network(scene):
    model = load_model(STORED / "format-1.rscount")
    assert_same_points(pixels_of(rscount.predict(scene.path, model=model)), scene.points, within=2)
    assert load_network(model).teacher.widths == [10, 10, 10]


def stored_checkpoint(name):
    with safetensors.safe_open(STORED / name, "pt") as stored:
        fingerprint = json.loads(stored.metadata()["progress"])["fingerprint"]
    return Checkpoint.load(STORED / name, fingerprint)


def test_a_checkpoint_of_format_1_opens_whole():
    checkpoint = stored_checkpoint("format-1.safetensors")
    plan = checkpoint.progress.plan
    assert (checkpoint.progress.step, plan.recipe.steps, plan.sight.gsd) == (300, 300, 0.5)
    assert checkpoint.tensors.keys() == {"network", "optimiser", "muon", "best", "start"}
    OnKLNet(plan.architecture, 3, 1).load_state_dict(checkpoint.tensors["best"])


def test_a_model_of_format_2_counts_and_gives_its_network_and_its_teachers_head(scene):
    model = load_model(STORED / "format-2.rscount")
    result = rscount.predict(scene.path, model=model)
    assert_same_points(pixels_of(result), scene.points, within=2)
    assert result.points["size"].median() == pytest.approx(4, rel=0.1)
    assert load_network(model).student.widths == [8, 8, 8]
    Dinov2Head(16, 3, 1, True).load_state_dict(load_teacher_head(model))


def test_a_checkpoint_of_format_2_opens_whole():
    checkpoint = stored_checkpoint("format-2.safetensors")
    assert (checkpoint.progress.step, checkpoint.progress.plan.sight.is_levelled) == (400, True)
    assert {"network", "muon", "best", "teacher_head"} <= checkpoint.tensors.keys()
    unlabelled = CachedRegion(Path(), Rect(0, 0, 160, 160), 3, None, None, None)
    [taught] = checkpoint.taught([unlabelled])
    assert taught.tokens.shape == (20, 20, 64)
    assert_same_points(sure_points(taught).points["xy"], scatter(160, 160, 3), within=3)


def test_a_review_of_format_1_gives_its_estimate():
    result = rscount.estimate(shutil.copy(STORED / "format-1.gpkg", "review.gpkg"))
    assert (result.checked, result.plots, result.predicted) == (12, 15, 595)
    assert (result.low, result.estimate, result.high) == (721, 748, 777)


def test_a_review_of_format_1_gives_its_estimate_with_both_layers_in_another_crs():
    with editing(shutil.copy(STORED / "format-1.gpkg", "review.gpkg")) as layers:
        layers.plots, layers.points = layers.plots.to_crs(4326), layers.points.to_crs(3857)
    result = rscount.estimate("review.gpkg")
    assert (result.low, result.estimate, result.high) == (721, 748, 777)


def test_a_review_of_format_1_is_labels_and_can_be_extended_but_not_replaced(tmp_path):
    survey = make_survey(tmp_path)
    shutil.copy(STORED / "format-1-half-checked.gpkg", "review.gpkg")
    checked = read_layers()[0].query("checked").union_all()
    [image] = load_dataset(survey.inputs[0], DataOptions("review.gpkg")).split("all")
    assert image.objects.total == survey.truth.intersects(checked).sum()
    assert_refused(run("review", *survey.inputs, "--overwrite"), "never replaced")

    for more in (5, 1000):
        rscount.review(*survey.inputs, plots=more, extend=True)
        result = rscount.estimate("review.gpkg")
        assert (result.low, result.estimate, result.high) == (1785, 1906, 2026)
    assert read_layers()[0].area.sum() == pytest.approx((1500 * 1100 - 300 * 300) / 4)
    check_plots("review.gpkg", survey.truth)
    assert rscount.estimate("review.gpkg").estimate == len(survey.truth)


def test_a_review_of_format_1_gives_a_report_and_once_extended_its_zones(tmp_path):
    survey = make_survey(tmp_path)
    shutil.copy(STORED / "format-1-half-checked.gpkg", "review.gpkg")
    save_zones("zones.gpkg", STRIPS)
    assert_refused(run("estimate", "review.gpkg", "--zones", "zones.gpkg"), "--extend --plots 1")
    rscount.estimate("review.gpkg", report="bare.html")
    assert "1,785 to 2,026" in Path("bare.html").read_text("utf-8")

    rscount.review(*survey.inputs, plots=1, extend=True)
    result = rscount.estimate("review.gpkg", zones="zones.gpkg", report="page.html")
    assert sum(zone["estimate"] for zone in result.zones.rows()) == result.estimate == 1906
    assert Path("page.html").read_text("utf-8").count("data:image/jpeg") == result.checked


def test_a_review_of_format_2_gives_its_estimate_zones_and_report_and_can_be_extended(tmp_path):
    survey = make_survey(tmp_path)
    shutil.copy(STORED / "format-2.gpkg", "review.gpkg")
    save_zones("zones.gpkg", STRIPS)
    for plots in (20, 25):
        result = rscount.estimate("review.gpkg", zones="zones.gpkg", report=f"{plots}.html")
        assert (result.checked, result.plots) == (16, plots)
        assert (result.low, result.estimate, result.high) == (1525, 1736, 1980)
        assert [zone["predicted"] for zone in result.zones.rows()] == [484, 147, 600, 279]
        assert [zone["estimate"] for zone in result.zones.rows()] == [515, 156, 640, 425]
        assert Path(f"{plots}.html").read_text("utf-8").count("data:image/jpeg") == 16
        rscount.review(*survey.inputs, plots=5, extend=True)


def test_a_run_that_format_1_stopped_goes_on(tmp_path, scene):
    """On the kind of discs that it began with."""
    folder = tmp_path / ".model.rscount.unfinished"
    folder.mkdir()
    shutil.copy(STORED / "format-1.safetensors", folder / "checkpoint.safetensors")
    point_layer(scene.points).to_file("labels.gpkg")
    result = rscount.train(scene.path, labels="labels.gpkg", resume=True)
    card = result.model.card
    assert (card.training["steps"], card.is_levelled) == (300, False)
    assert_same_points(pixels_of(rscount.predict(scene.path)), scene.points, within=2)
