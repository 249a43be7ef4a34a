"""What the default recipe works out by itself, and fine-tuning."""

import numpy as np
import pytest
import torch
from drawn import (
    assert_refused,
    assert_same_points,
    draw,
    moved,
    pixels_of,
    point_layer,
    run,
    run_json,
    save,
    save_picture,
    scatter,
)
from PIL import Image
from rasterio import Affine
from test_training import regions_of

import rscount
from rscount.counting.decoding import DETECTION
from rscount.datasets.loading import load_dataset
from rscount.model.file import bundled_models, load_model, starting_model
from rscount.network.onkl import OnKLNet
from rscount.network.point_losses import agreement_loss
from rscount.network.weights import load_network
from rscount.scoring.metrics import ImageResult, balanced_thresholds
from rscount.training.data.batches import Crops
from rscount.training.loop import Loop
from rscount.training.optimiser import orthogonalised
from rscount.training.recipe import make_recipe
from rscount.training.start import Start


@pytest.mark.parametrize(
    ("radius", "spacing", "low", "high"), [(50, 300, 0.1, 0.25), (3.5, 28, 1, 1), (2, 7, 1.3, 2)]
)
def test_point_labels_and_the_imagery_give_the_working_scale(tmp_path, radius, spacing, low, high):
    side = 8 * spacing + 40
    points = scatter(side, side, spacing=spacing, border=radius)
    save(tmp_path / "data" / "scene.tif", draw(side, side, points, radius=radius))
    point_layer(points).to_file("data/scene.gpkg")
    assert low <= rscount.info("data")["scale"] <= high


def test_several_classes_can_be_counted_as_one(discs):
    plain = rscount.info(discs)
    assert rscount.info(discs, classes=["disc=Red, blue"])["classes"] == {"disc": plain["objects"]}
    assert_refused(run("info", discs, "--class", "disc=red,green"), "'green'")
    assert_refused(run("info", discs, "--class", "disc=red,blue", "--class", "red"), "twice")


def test_sparse_scenes_show_objects_and_the_ground_that_fooled_the_network(tmp_path, monkeypatch):
    objects, decoys = scatter(1200, 1200, 1, 240, 60), scatter(1200, 1200, 2, 240, 180)
    save(tmp_path / "scene.tif", draw(1200, 1200, np.vstack([objects, decoys])), tiled=True)
    point_layer(objects).to_file("scene.gpkg")
    everywhere = (499_000, 6_640_000, 502_000, 6_660_000)
    batches, step = [], Loop._note_hard_ground

    def watch(loop, batch, scores):
        batches.append(batch)
        step(loop, batch, scores)

    monkeypatch.setattr(Loop, "_note_hard_ground", watch)
    rscount.train(
        "scene.tif",
        aoi=everywhere,
        steps=120,
        object_size="8px",
        crop=48,
        validations=1,
        distortion=0,
    )
    labelled = np.array([[len(p) > 0 for p in batch.targets.points] for batch in batches])
    red = np.array([(b.pixels[:, 0] - b.pixels[:, 1] > 110).flatten(1).any(1) for b in batches])
    assert 0.4 < labelled.mean() < 0.7
    assert (red & ~labelled)[-30:].mean() > 0.04  # By area alone, it would be 0.01.


def test_the_consistency_view_is_the_first_crop_transposed(discs):
    recipe = make_recipe(distortion=0.3)
    batch = Crops(regions_of(load_dataset(discs), recipe), recipe).batch(3)
    first, consistency_view = batch.pixels[0].mT.flatten(), batch.pixels[-1].flatten()
    assert batch.has_consistency_view
    assert 0.8 < np.corrcoef(first, consistency_view)[0, 1] < 1
    assert (batch.targets.points[0]["xy"][:, ::-1] == batch.targets.points[-1]["xy"]).all()


def test_lower_peaks_disagree_more_than_peaks_that_err_both_ways():
    clean = torch.tensor([0.5, 0.5])
    lower, either = (agreement_loss(clean, torch.tensor(s)) for s in ([0.4, 0.4], [0.4, 0.6]))
    assert agreement_loss(clean, clean) == 0 < either < lower / 2


def test_pooling_first_is_the_same_function():
    shared = load_network(starting_model("start")).shared
    pixels = torch.rand(2, 3, 32, 32) * 255
    assert torch.allclose(shared._pool_first(pixels), shared(pixels), atol=1e-3)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_muons_update_has_singular_values_near_one(dtype):
    torch.manual_seed(0)
    for shape in ((32, 288), (48, 16)):
        values = torch.linalg.svdvals(orthogonalised(torch.randn(shape).to(dtype) * 50).float())
        assert 0.6 < values.min() < values.max() < 1.3


@pytest.mark.parametrize("preset", ["fast", "paper"])
def test_new_bands_and_classes_leave_the_inherited_function_alone(discs, model, preset):
    brief = {"steps": 1, "batch": 2, "crop": 32, "pretrained": False}
    source = (
        load_model(model)
        if preset == "fast"
        else rscount.train(discs, preset=preset, **brief).model
    )
    network = OnKLNet(source.card.architecture, 4, 2)
    Start(source, ("red", "green", "blue", "nir"), ("Red", "blue"), []).lend_to(network)
    pixels = torch.rand(1, 4, 32, 32) * 255
    scores, offsets = network.eval().inference_net()(pixels).values()
    expected_scores, expected_offsets = load_network(source).inference_net()(pixels[:, :3]).values()
    assert torch.allclose(scores.flip(1), expected_scores, atol=1e-4)
    assert torch.allclose(offsets, expected_offsets, atol=1e-3)


def test_fine_tuning_keeps_the_models_pixel_size_and_hides_its_path(tmp_path, model, scene):
    fine = scene.pixels.repeat(2, 1).repeat(2, 2)
    save(tmp_path / "fine.tif", fine, transform=moved(Affine.scale(0.5)))
    point_layer(scene.points, **{"class": ["red"] * len(scene.points)}).to_file("fine.gpkg")
    run_json("train", "--data", "fine.tif", "--from", model, "--steps", 20)
    card = load_model("model.rscount").card
    assert (card.gsd, card.classes) == (0.5, ("red",))
    assert card.training["recipe"]["start"] == "discs.rscount"
    assert_same_points(pixels_of(rscount.predict(scene.path)), scene.points, within=2)
    again = ("train", "--data", "fine.tif", "--from", "model.rscount", "--overwrite")
    assert_refused(run(*again), "is an input")
    assert_refused(run(*again, "-o", "b.rscount", "--preset", "paper"), "fast preset")


def test_equal_scores_do_not_unbalance_a_threshold():
    found = np.zeros(50, DETECTION)
    found["xy"], found["score"] = np.arange(100).reshape(-1, 2) * 20, [0.9] * 8 + [0.2] * 42
    image_result = ImageResult([(0, found)], np.zeros((10, 2)), np.zeros(10, int), np.ones(2))
    assert 0.2 < balanced_thresholds([image_result], 1)[0] < 0.9


@pytest.mark.parametrize("size", [0.5, 3])
def test_the_scale_of_a_picture_with_no_georeference_is_found(tmp_path, model, size):
    points = scatter(700, 700, seed=3)
    image = Image.fromarray(draw(700, 700, points, 3).transpose(1, 2, 0))
    resized = np.asarray(image.resize((round(700 * size),) * 2)).transpose(2, 0, 1)
    picture = save_picture(tmp_path / "photo.png", resized, compress_level=1)
    [found] = rscount.predict(picture, model=model).scenes
    assert found.scale_is_found
    assert found.scale[0] == pytest.approx(1 / size, rel=0.2)
    assert found.count == pytest.approx(len(points), rel=0.05)
    assert "found from the imagery" in run("predict", picture, "--model", model).stdout
    [given] = rscount.predict(picture, model=model, scale=0.5).scenes
    assert (given.scale, given.scale_is_found) == ((0.5, 0.5), False)


def test_a_scale_that_is_not_clear_is_asked_for(tmp_path, model):
    points = scatter(170, 170, seed=3)[:2]
    picture = save_picture(tmp_path / "chip.png", draw(170, 170, points, 3))
    assert_refused(run("predict", picture, "--model", model), "not clear", "--gsd")
    assert rscount.predict(picture, model=model, gsd=0.5).count == 2


def test_photos_of_one_shape_from_two_heights_each_get_their_scale(tmp_path, model):
    counts = []
    for number, side in enumerate((550, 550, 1100)):
        points = scatter(side, side, seed=number)
        image = Image.fromarray(draw(side, side, points, number).transpose(1, 2, 0))
        pixels = np.asarray(image.resize((1100, 1100))).transpose(2, 0, 1)
        save_picture(tmp_path / "photos" / f"{number}.png", pixels, compress_level=1)
        counts.append(len(points))
    scenes = rscount.predict("photos", model=model).scenes
    assert [scene.scale[0] for scene in scenes] == pytest.approx([0.5, 0.5, 1], rel=0.2)
    assert [scene.count for scene in scenes] == pytest.approx(counts, rel=0.05)


@pytest.mark.parametrize("name", bundled_models())
def test_bundled_models_are_small_credited_and_find_nothing_in_flat_scenes(tmp_path, name):
    card = rscount.info(name)
    assert bundled_models()[name].stat().st_size <= 5e6
    assert "CC BY 4.0" in card["credits"]
    rng = np.random.default_rng(0)
    colours = rng.integers(256, size=(6, len(card["bands"]), 1, 1))
    colours[0], colours[1] = 4, 251
    for colour in colours:
        # With a sensor's noise, since a block of one value never reaches the network.
        noisy = rng.normal(colour, 1.5, (len(colour), 150, 170)).round().clip(0, 255)
        result = rscount.predict(save(tmp_path / "flat.tif", noisy.astype(np.uint8)), model=name)
        assert result.area_km2 > 0
        assert result.count == 0
