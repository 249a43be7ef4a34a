"""The DINOv2 teacher and few labels. A tiny random DINOv2 stands in, but for the last test."""

import json
import logging
import os
import subprocess
import sys

import numpy as np
import pytest
import safetensors.torch
import shapely
import torch
from drawn import (
    assert_refused,
    assert_same_points,
    draw,
    needs,
    pixels_of,
    point_layer,
    run,
    run_json,
    save,
    save_picture,
    scatter,
    shifted,
    write,
)
from test_stopping import interrupt_after
from test_training import regions_of

import rscount
from rscount.datasets.loading import DataOptions, load_dataset
from rscount.imagery.gathering import open_scenes
from rscount.imagery.pixels import Rect
from rscount.imagery.view import InputSpec
from rscount.model.file import starting_model
from rscount.network.targets import POINT, Targets, moved
from rscount.network.weights import load_network, load_teacher_head
from rscount.training import thresholds
from rscount.training.data import feed, few_labels
from rscount.training.data.batches import Batch, Crops
from rscount.training.data.cache import CachedRegion
from rscount.training.data.few_labels import folds_of
from rscount.training.data.unlabelled import unlabelled_windows
from rscount.training.loop import Loop
from rscount.training.recipe import make_recipe
from rscount.training.teaching import lessons, tuning
from rscount.training.teaching.labelling import look_at
from rscount.training.teaching.lessons import Teaching
from rscount.training.validation import count_regions

RGB = InputSpec(("red", "green", "blue"), 0.5)


@pytest.fixture(scope="module")
def tiny_dinov2(tmp_path_factory):
    from transformers import Dinov2Config, Dinov2Model

    folder = tmp_path_factory.mktemp("dinov2")
    torch.manual_seed(0)
    config = Dinov2Config(hidden_size=16, num_hidden_layers=2, num_attention_heads=1, patch_size=8)
    Dinov2Model(config).save_pretrained(folder)
    return folder / "model.safetensors"


@pytest.fixture
def clicks(tmp_path):
    """Three labelled pictures and six with no labels; and the number of clicks."""
    total = 0
    for number in range(9):
        points = scatter(160, 160, number)
        save_picture(tmp_path / "data" / f"{number}.png", draw(160, 160, points, number))
        if number < 3:
            rows = "\n".join(f"{x},{y}" for x, y in points)
            write(tmp_path / "data" / f"{number}.csv", f"col,row\n{rows}")
            total += len(points)
    return total


def test_the_teacher_labels_unlabelled_ground_and_the_student_counts(clicks, tiny_dinov2, scene):
    result = rscount.train("data", pretrained_file=tiny_dinov2, steps=400, batch=6, gsd=0.5)
    facts = result.to_dict()
    assert (facts["teacher"], facts["objects"]) == ("dinov2", clicks)
    assert facts["taught"]["megapixels"] == pytest.approx(6 * 160**2 / 1e6, abs=0.05)
    assert result.metrics["split"].startswith("teacher")
    assert result.metrics["true"] == clicks
    assert result.metrics["f1"] > 0.9
    assert rscount.predict(scene.path, model=result).count == pytest.approx(
        len(scene.points), abs=3
    )
    assert load_teacher_head(result.model)
    assert str(tiny_dinov2) not in json.dumps(result.model.card.training)


@pytest.mark.parametrize("rate", [0, 1e-3])
def test_fresh_crops_change_dinov2_only_if_asked(discs, tiny_dinov2, monkeypatch, rate):
    monkeypatch.setattr(few_labels, "_FEW_IN_VALIDATION", 1)
    monkeypatch.setattr(tuning, "_CROP", 64)
    seen = []

    def spy(teacher, *others):
        seen.append(teacher._dinov2.model.encoder.layer[-1].mlp.fc1.weight.float())
        return look_at(teacher, *others)

    monkeypatch.setattr(lessons, "look_at", spy)
    settings = {
        "teacher_steps": 60,
        "teacher_rate": rate,
        "steps": 10,
        "echoes": 4,
        "precision": "float32",
    }
    result = rscount.train(discs, pretrained_file=tiny_dinov2, **settings)
    stored = safetensors.torch.load_file(tiny_dinov2)["encoder.layer.1.mlp.fc1.weight"]
    assert torch.equal(seen[0], stored) == (rate == 0)
    assert result.to_dict()["taught"]["f1"] > 0.8


def test_few_labels_cannot_score_a_teacher_on_fresh_crops(clicks):
    with pytest.raises(rscount.RscountError, match="teacher_steps needs"):
        rscount.train("data", teacher_steps=10)


@pytest.mark.skipif(sys.platform != "linux", reason="workers are forked")
def test_workers_feed_the_batches_that_one_process_does(discs, monkeypatch):
    recipe = make_recipe()
    own = feed.Feed([Crops(regions_of(load_dataset(discs), recipe), recipe)], 2, 3.0)
    orders, cpu = [feed.Order(step) for step in range(5)], torch.device("cpu")
    alone = list(own.batches(orders, cpu))
    monkeypatch.setattr(feed, "_workers_for", lambda _: 2)
    for ours, theirs in zip(alone, own.batches(iter(orders), cpu), strict=True):
        assert torch.equal(ours.pixels, theirs.pixels)
        assert torch.equal(ours.targets.maps[0], theirs.targets.maps[0])
        assert ours.targets.maps[0].max() > 0.5


def test_an_echo_has_the_maps_of_its_points_facing_that_way():
    points = np.zeros(2, POINT)
    points["xy"], points["size"], points["weight"] = [(13, 21.5), (47, 38.3)], 14, 1
    points["elongation"] = (0.3, 0.2), (-0.1, 0.4)
    known = torch.ones(1, 16, 16)
    maps = Targets([points], known).drawn(1, 3)
    batch = Batch(maps[0].expand(1, 3, 16, 16), Targets([points], known, maps))
    swap = np.eye(2)[::-1]
    for way, change in ((1, (swap, 0)), (2, (-np.eye(2), 64)), (3, (-swap, 64))):
        echo, wanted = feed._echo(batch, way), Targets([moved(points, *change)], known).drawn(1, 3)
        assert torch.allclose(echo.pixels[:, :1], wanted[0], atol=1e-4)
        for ours, theirs in zip(echo.targets.maps, wanted, strict=True):
            assert torch.allclose(ours * wanted[0], theirs * wanted[0], atol=1e-3)


def test_without_the_download_training_says_so_and_trains_on_every_label(clicks, caplog):
    with caplog.at_level(logging.INFO, "rscount"):
        result = rscount.train("data", steps=60, batch=6, report="report.html")
    [line] = [message for message in caplog.messages if "dinov2" in message]
    assert 'teacher="shared"' in line
    facts = result.to_dict()
    assert (facts["teacher"], facts["taught"], facts["objects"]) == ("shared", None, clicks)
    assert 0 < result.metrics["true"] < clicks / 2  # One fold, before it was trained on.
    assert "trained on all of these labels" in " ".join(
        rscount.evaluate("data", model=result).notes
    )


def test_a_stopped_run_keeps_the_teachers_work(clicks, tiny_dinov2, monkeypatch):
    options = "train", "--data", "data", "--pretrained-file", tiny_dinov2, "--steps", 20
    run_json(*options, "-o", "whole.rscount")
    with monkeypatch.context() as patch:
        interrupt_after(patch, Loop, "_save")
        assert run(*options).exit_code == 130
    monkeypatch.setattr(Teaching, "run", lambda *_: pytest.fail("the teacher ran again"))
    run_json(*options, "--resume")
    whole, resumed = (rscount.info(name) for name in ("whole.rscount", "model.rscount"))
    assert whole["thresholds"] == resumed["thresholds"]
    assert whole["training"]["teacher"] == resumed["training"]["teacher"]


def test_the_teacher_sees_no_held_out_ground_in_any_file(tmp_path):
    points = scatter(800, 200)
    pixels = draw(800, 200, points)
    for number, split in enumerate(("train", "val", "test", None)):
        left = 200 * number
        save(
            tmp_path / "data" / f"{number}.tif",
            pixels[..., left : left + 200],
            transform=shifted(left),
        )
        if split:
            own = points[(points[:, 0] > left) & (points[:, 0] < left + 200)]
            point_layer(own).to_file(tmp_path / "data" / f"{number}.geojson")
            write(tmp_path / "data" / f"{split}.txt", str(number))
    mosaic = open_scenes(save(tmp_path / "all.tif", pixels), None)
    dataset = load_dataset("data", DataOptions(labelled="inferred"))
    windows = unlabelled_windows(dataset, mosaic, RGB, None, 1e9)
    west, area = [], 0
    for view, rect, region in windows:
        shape = region or shapely.box(*rect)
        west.append(view.scene.georeference.shape_to_map(shape).bounds[0])
        area += shape.area
    assert min(west) == pytest.approx(shifted(600).c)
    assert area == pytest.approx(2 * 200 * 200)  # The fourth chip, in each of the two files.


def test_a_large_scene_is_sampled_evenly_within_the_budget(tmp_path, discs):
    big = save(tmp_path / "big.tif", draw(2880, 2880, []), transform=shifted(50_000), tiled=True)
    windows = unlabelled_windows(load_dataset(discs), open_scenes(big, None), RGB, None, 2e6)
    assert sum(w.rect.width * w.rect.height for w in windows) == pytest.approx(2e6, rel=0.1)
    assert np.ptp([window.rect[:2] for window in windows], axis=0).min() > 2000


@pytest.mark.parametrize(
    ("options", "word"),
    [
        (("--teacher", "shared", "--unlabelled", "data"), "--unlabelled"),
        (("--preset", "paper", "--teacher", "dinov2"), "shared teacher"),
    ],
)
def test_options_of_another_teacher_are_refused(clicks, options, word):
    assert_refused(run("train", "--data", "data", *options), word)


def test_a_file_that_is_not_dinov2_is_named(clicks):
    with pytest.raises(rscount.RscountError, match="png is not DINOv2"):
        rscount.train("data", pretrained_file="data/0.png", steps=2)


@pytest.mark.parametrize("seed", range(4))
def test_a_crops_tokens_are_those_of_its_own_ground(tmp_path, seed):
    """Each token and each pixel holds its own place, so the two must agree in every crop."""
    rows, cols = np.indices((200, 240))
    np.stack([cols + 1, rows + 1, rows * 0 + 9], -1).astype(np.uint8).tofile("ground.raw")
    rows, cols = np.indices((25, 30))
    tokens = np.stack([cols * 4 + 2, rows * 4 + 2], -1).astype(np.int8)
    points, whole = np.empty(0, POINT), Rect(0, 0, 240, 200)
    cached = CachedRegion(tmp_path / "ground.raw", whole, 3, None, points, np.ones(2), tokens)
    plain = {"distortion": 0, "jpeg_share": 0, "blank_share": 0, "agreement_weight": 0}
    recipe = make_recipe(seed=seed, zoom=(0.7, 1.4), unlabelled_share=0.9, **plain)
    batch = Crops([cached], recipe, taught=[cached]).batch(0)
    places = torch.nn.functional.avg_pool2d(batch.pixels[:, :2], 8) - 0.5
    is_inner = -torch.nn.functional.max_pool2d(-batch.pixels[:, 2:], 8) >= 9
    errors = (2 * batch.tokens - places).abs().amax(1)[batch.tokens.any(1) & is_inner[:, 0]]
    assert len(errors) > 1000
    assert errors.quantile(0.97) < 1.5


def test_a_shared_teacher_that_was_not_stored_begins_as_its_student():
    network = load_network(starting_model())
    pixels = torch.rand(1, 3, 64, 64) * 255
    teacher, student = (network.inference_net(name)(pixels) for name in ("teacher", "student"))
    assert torch.allclose(teacher["scores"], student["scores"], atol=1e-5)
    assert student["scores"].std() > 0


def test_the_threshold_is_set_on_ground_that_the_student_did_not_learn(
    clicks, tiny_dinov2, monkeypatch
):
    read, cut = {"learnt": set(), "counted": set()}, Crops._cut

    def cutting(self, regions, position, rng):
        read["learnt"].add(regions[position.region_number].file)
        return cut(self, regions, position, rng)

    def counting(engine, regions):
        read["counted"] |= {cached.file for cached in regions}
        return count_regions(engine, regions)

    monkeypatch.setattr(Crops, "_cut", cutting)
    monkeypatch.setattr(thresholds, "count_regions", counting)
    rscount.train("data", pretrained_file=tiny_dinov2, steps=200, batch=2, gsd=0.5)
    assert len(read["counted"]) == 1
    assert len(read["learnt"]) == 5  # The three labelled pictures, and two of three windows.
    assert not read["learnt"] & read["counted"]


def test_folds_are_even_and_each_has_objects():
    counts = np.array([40, 0, 30, 12, 11, 9, 0, 1])
    assert np.bincount(folds_of(counts), counts).tolist() == [31, 32, 40]


def test_the_real_teacher_is_downloaded_and_learns(clicks, scene, environment_with_the_hub):
    needs(os.environ.get("CI") or os.environ.get("RSCOUNT_TEST_HUB"), "the model hub")
    command = [sys.executable, "-m", "rscount", "train", "--data", "data", "--gsd", "0.5", "--json"]
    environment = environment_with_the_hub | {"HF_HUB_CACHE": "fresh"}
    done = subprocess.run(
        [*command, "--steps", "400"], env=environment, capture_output=True, text=True, timeout=900
    )
    assert "Downloading facebook/dinov2-small" in done.stderr
    assert json.loads(done.stdout)["taught"]["f1"] > 0.9
    assert_same_points(pixels_of(rscount.predict(scene.path)), scene.points, within=2.5)
