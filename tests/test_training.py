"""Recipes, crops and the working scale."""

import tempfile
from pathlib import Path

import numpy as np
import pytest
import torch
from drawn import assert_refused, draw, point_layer, run, save, scatter, write

import rscount
from rscount.datasets.loading import DataOptions, load_dataset
from rscount.training.data import cache
from rscount.training.data.batches import Crops
from rscount.training.input_spec import choose_input_spec
from rscount.training.recipe import make_recipe
from rscount.training.schedule import Schedule
from rscount.training.validation import is_worth_keeping


def regions_of(dataset, recipe, split="all"):
    input_spec = choose_input_spec(dataset.images, recipe)[0]
    folder = Path(tempfile.mkdtemp(dir="."))
    return cache.RegionCache(folder, dataset, input_spec, None).labelled(dataset.split(split))


@pytest.mark.parametrize(("preset", "narrow"), [("fast", 8192), ("fast", 0), ("paper", 8192)])
def test_in_crops_every_disc_on_known_ground_has_its_label(tmp_path, monkeypatch, preset, narrow):
    monkeypatch.setattr(cache, "_NARROW_BYTES", narrow)
    points = scatter(600, 500, seed=2)
    save(tmp_path / "scene.tif", draw(600, 500, points))
    point_layer(points[points[:, 0] < 300]).to_file("scene.gpkg")
    plain = {"distortion": 0, "blank_share": 0, "jpeg_share": 0} if preset == "fast" else {}
    recipe = make_recipe(preset=preset, **plain)
    regions = regions_of(load_dataset("scene.tif"), recipe, "train")
    monkeypatch.setattr("rscount.imagery.scene.Scene.read", None)  # Crops never decode the file.
    pixels, targets, *_ = Crops(regions, recipe).batch(0)
    labels, known = targets.points, targets.known
    assert 0.1 < known.mean() < 0.9
    is_red = (pixels[:, 0] - pixels[:, 1] > 110).numpy()
    distances = []
    for red, crop_labels, crop_known in zip(is_red, labels, known.numpy(), strict=True):
        rows, cols = np.nonzero(red)
        on_known = np.column_stack([cols, rows])[crop_known[rows // 4, cols // 4] > 0] + 0.5
        gaps = np.linalg.norm(on_known[:, None] - crop_labels["xy"], axis=2)
        distances.extend(gaps.min(1, initial=99))
    # The rest are the rims of discs whose centre is on another split's ground.
    assert np.mean(np.less(distances, 6)) > 0.93
    centres = [
        red[int(y), int(x)]
        for red, own in zip(is_red, labels, strict=True)
        for x, y in own["xy"]
        if min(x, y) >= 0 and max(x, y) < recipe.crop
    ]
    assert np.mean(centres) > 0.95


def test_a_batch_depends_only_on_the_seed_and_the_step(discs):
    dataset = load_dataset(discs)
    regions = regions_of(dataset, make_recipe())
    first, again, other = (
        Crops(regions, make_recipe(seed=seed)).batch(5).pixels for seed in (1, 1, 2)
    )
    assert torch.equal(first, again)
    assert not torch.equal(first, other)


def test_large_objects_are_shrunk_to_what_the_student_sees(tmp_path, scene):
    point_layer(scatter(420, 330, spacing=90)).buffer(20, cap_style="square").to_file("boxes.gpkg")
    boxes = load_dataset(scene.path, DataOptions("boxes.gpkg")).images
    assert choose_input_spec(boxes, make_recipe())[0].gsd == pytest.approx(2.5, rel=0.01)
    assert choose_input_spec(boxes, make_recipe(object_size="20m"))[0].gsd == pytest.approx(
        1.25, rel=0.01
    )
    assert choose_input_spec(boxes, make_recipe(preset="paper"))[0].gsd == pytest.approx(
        0.5, rel=0.01
    )


@pytest.mark.parametrize(
    ("count", "chosen", "names"),
    [(4, (4, 1, 2), ("nir", "red", "green")), (8, (5, 3, 2), ("band5", "band3", "band2"))],
)
def test_a_model_picks_the_bands_that_it_was_trained_on(tmp_path, scene, count, chosen, names):
    path = save(tmp_path / "wide.tif", np.resize(scene.pixels, (count, 330, 420)))
    point_layer(scene.points).to_file("wide.gpkg")
    assert rscount.train(path, bands=chosen, steps=1).model.card.bands == names
    assert rscount.predict(path).scenes[0].bands == chosen
    assert_refused(run("predict", scene.path), names[0], "--bands")


def test_options_beat_the_file_and_the_file_beats_the_preset(tmp_path):
    config = write(
        tmp_path / "recipe.toml", '\ufeffpreset = "paper"\nepochs = 7\nbatch = 8\nseed = 1\n'
    )
    recipe = make_recipe(config, seed=2, steps=5, time=None)
    assert (recipe.crop, recipe.batch, recipe.seed, recipe.steps, recipe.epochs) == (
        128,
        8,
        2,
        5,
        None,
    )


@pytest.mark.parametrize(
    "line",
    ["lerning_rate = 1", "batch = 0", "student_width = 0.3", 'time = "soon"', 'preset = "slow"'],
)
def test_a_wrong_setting_is_named(tmp_path, discs, line):
    result = run("train", "--data", discs, "--config", write(tmp_path / "recipe.toml", line))
    assert_refused(result, line.split()[0] if "soon" not in line else "soon")


def test_the_default_schedule_is_sized_to_the_data_and_capped():
    small, large = (Schedule.of(make_recipe(), steps, "") for steps in (2, 10_000))
    assert small.steps < 1000 < large.steps
    assert large.progress(1, 13 * 60) == 1
    assert Schedule.of(make_recipe(steps=10), 2, "").progress(5, 1e9) == 0.5


def test_a_time_limit_ends_the_run(discs):
    record = rscount.train(discs, time="1s").model.card.training
    assert record["history"][-1]["step"] == record["steps"] < 500


def test_later_weights_are_kept_unless_validation_is_clearly_against_them():
    fast, paper, earlier = make_recipe(), make_recipe(preset="paper"), [{"f1": 0.8, "mae": 3}]
    assert is_worth_keeping({"f1": 0.76, "true": 30}, earlier, fast)
    assert not is_worth_keeping({"f1": 0.76, "true": 3000}, earlier, fast)
    assert not is_worth_keeping({"f1": 0.9, "mae": 3.1}, earlier, paper)
