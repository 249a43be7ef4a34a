"""The paper's network, schedule and recipes."""

import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from drawn import draw, run, save_picture, scatter, write
from PIL import Image
from test_losses import labels_at
from torch.nn import functional

import rscount
from rscount.counting.runtimes.openvino_cpu import cpu_runtime
from rscount.network.devices import choose_device, choose_half
from rscount.network.onkl import OnKLNet
from rscount.network.targets import Targets
from rscount.network.teacher import SharedTeacher
from rscount.network.weights import load_network
from rscount.training.data.batches import Batch
from rscount.training.export.parts import size_of
from rscount.training.objective import Objective
from rscount.training.pretrained import load_weights
from rscount.training.recipe import make_recipe
from rscount.training.schedule import Schedule

EXAMPLES = Path(__file__).parents[1] / "examples"
RECIPES = sorted((EXAMPLES / "paper").glob("*.toml"))
BRIEF = {"steps": 2, "batch": 2, "crop": 32, "pretrained": False}


def objective(preset="paper", **settings):
    recipe = make_recipe(preset=preset, **settings)
    torch.manual_seed(0)
    network = OnKLNet(recipe.architecture, 3, 1)
    if preset == "paper":
        network.initialise_gaussian(0.01)
    return Objective(network, recipe, SharedTeacher(network), sigma=2.5)


def batch(objects=True):
    points = scatter(64, 64, spacing=16, border=0) if objects else np.zeros((0, 2))
    pixels = torch.from_numpy(np.stack([draw(64, 64, points, seed) for seed in range(2)])).float()
    labels = labels_at(points)
    return Batch(pixels, Targets([labels] * 2, torch.ones(2, 16, 16)))


def reached(network, loss):
    """The parts of the network that `loss` sends gradient to."""
    network.zero_grad()
    loss.backward(retain_graph=True)
    names = (
        name.split(".")
        for name, p in network.named_parameters()
        if p.grad is not None and p.grad.any()
    )
    return {".".join(name[:2]) if name[0] in ("teacher", "student") else name[0] for name in names}


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny")
    for number, split in enumerate(("train", "train", "val")):
        points = scatter(48, 48, number, spacing=16, border=0)
        save_picture(folder / split / f"{number}.png", draw(48, 48, points, number))
        write(folder / split / f"{number}.csv", "x,y\n" + "".join(f"{x},{y}\n" for x, y in points))
    return folder


@pytest.mark.parametrize(
    ("branch", "parameters", "gmacs"), [("student", 0.76e6, 4.0), ("teacher", 8.99e6, 19.7)]
)
def test_the_sizes_are_the_papers(branch, parameters, gmacs):
    assert size_of(objective().network.inference_net(branch)) == pytest.approx(
        (parameters, gmacs), rel=0.01
    )


def test_the_preset_has_the_papers_settings():
    recipe = make_recipe(preset="paper")
    assert (recipe.feature_weight, recipe.relation_weight, recipe.learning_rate) == (
        0.5,
        5e-3,
        1e-4,
    )
    assert (recipe.zoom, recipe.crop, recipe.crops_per_image, recipe.batch) == (
        (0.7, 1.3),
        128,
        4,
        32,
    )
    assert (recipe.weight_decay, recipe.decay, recipe.threshold) == (0, False, 0.5)
    assert [Schedule.of(recipe, 10, layout).steps for layout in ("RSOC buildings", "DOTA")] == [
        15_000,
        30_000,
    ]


def test_the_total_is_equation_5():
    weighted = objective()(batch(), "joint").terms
    plain = objective(feature_weight=1, relation_weight=1)(batch(), "joint").terms
    weights = {"student": 1, "teacher": 1, "feature": 0.5, "relation": 5e-3}
    assert {name: (weighted[name] / plain[name]).item() for name in weighted} == pytest.approx(
        weights
    )


@pytest.mark.parametrize("preset", ["fast", "paper"])
def test_where_each_loss_sends_gradient(preset):
    goal = objective(preset)
    terms = goal(batch(), "joint").terms
    assert {name: reached(goal.network, term) for name, term in terms.items()} == {
        "student": {"shared", "student.groups", "student.head"},
        "teacher": {"shared", "teacher.groups", "teacher.head"},
        "feature": {"shared", "student.groups", "adapters"},
        "relation": {"shared", "student.groups", "adapters"},
    }


def test_score_maps_teach_only_the_student():
    goal = objective("fast", score_weight=1)
    taught = reached(goal.network, goal(batch(), "joint").terms["score"])
    assert taught == {"shared", "student.groups", "student.head"}


def test_the_second_stage_leaves_the_teacher_alone():
    goal = objective(mode="two-stage")
    network = goal.network
    first = sum(goal(batch(), "teacher").terms.values())
    assert reached(network, first) == {"shared", "teacher.groups", "teacher.head"}
    before = {name: value.clone() for name, value in network.state_dict().items()}
    second = sum(goal(batch(), "distil").terms.values())
    assert reached(network, second) == {"student.groups", "student.head", "adapters"}
    moved = {
        name.split(".")[0]
        for name, value in network.state_dict().items()
        if not value.equal(before[name])
    }
    assert moved == {"student"}  # Batch statistics.


def test_the_relation_loss_alone_moves_the_student_towards_the_teacher():
    goal = objective(feature_loss="none")
    student = goal.network.student.groups
    optimiser = torch.optim.Adam([*student.parameters(), *goal.network.adapters.parameters()], 1e-4)
    start, losses = student[0][0].conv.weight.detach().clone(), []
    for _ in range(25):
        loss = goal(batch(), "joint").terms["relation"]
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
    assert losses[-1] < 0.9 * losses[0]
    assert (student[0][0].conv.weight - start).abs().mean() > 1e-4


@pytest.mark.parametrize("preset", ["fast", "paper"])
def test_crops_with_no_objects_train(preset):
    goal = objective(preset)
    loss = sum(goal(batch(objects=False), "joint").terms.values())
    assert {"student.head", "teacher.head"} <= reached(goal.network, loss)
    assert all(p.grad.isfinite().all() for p in goal.network.parameters() if p.grad is not None)


@pytest.mark.parametrize("recipe", RECIPES, ids=lambda path: path.stem)
def test_every_recipe_trains_and_predicts(tiny, recipe):
    model = rscount.train(tiny, config=recipe, **BRIEF).model
    assert cpu_runtime(model, 1).precision == "int8"
    # With no suppression, a low enough threshold keeps one proposal for each 4 px cell.
    assert (
        rscount.predict(tiny / "val" / "2.png", model=model, threshold=1e-6, threads=1).count
        == 12 * 12
    )


@pytest.mark.parametrize("name", ["onkl-net", "resnet50"])
def test_the_exported_graph_is_the_network(tiny, name):
    model = rscount.train(
        tiny, config=EXAMPLES / "paper" / f"{name}.toml", learning_rate=1e-2, **BRIEF
    ).model
    pixels = draw(64, 48, [(20, 20)])
    with torch.no_grad():
        expected = load_network(model).inference_net()(torch.from_numpy(pixels[None]).float())
    for name, got in cpu_runtime(model, 1, "float")(pixels).items():
        assert got == pytest.approx(expected[name][0].numpy(), abs=1e-3)


def test_float_evaluation_is_the_papers_protocol(tmp_path, tiny):
    """Every proposal above the threshold, in one pass over the whole image at its own scale."""
    model = rscount.train(tiny, preset="paper", learning_rate=1e-2, **BRIEF).model
    pixels = draw(1000, 96, scatter(1000, 96))
    with torch.no_grad():
        scores = (
            load_network(model)
            .inference_net()(torch.from_numpy(pixels[None]).float())["scores"]
            .flatten()
            .sort()[0]
        )
    gap = int(scores[1000:5000].diff().argmax()) + 1000
    save_picture(tmp_path / "test" / "wide.png", pixels)
    write(tmp_path / "test" / "wide.csv", "x,y\n5,5\n")
    result = rscount.evaluate(
        tmp_path, model=model, use_float=True, threshold=float(scores[gap : gap + 2].mean())
    )
    assert model.card.thresholds == (0.5,)
    assert result.predicted == len(scores) - gap - 1
    assert result.mae == result.rmse == result.predicted - 1


def test_the_example_draws_relation_matrices(model, scene, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["", str(model), str(scene.path), "relations.png"])
    runpy.run_path(str(EXAMPLES / "relation_matrices.py"), run_name="__main__")
    assert np.asarray(Image.open("relations.png"))[20:260, 20:260].std() > 5


def stored_unit(weights, conv, norm, shape):
    """Random weights under timm's keys, and the layer that they stand for."""
    outputs = shape[0]
    weights[f"{conv}.weight"] = torch.randn(shape) * (2 / np.prod(shape[1:])) ** 0.5
    if conv.startswith("features"):
        weights[f"{conv}.bias"] = torch.randn(outputs) / 10
    names = ("running_mean", "running_var", "weight", "bias")
    if norm:
        weights |= {
            f"{norm}.{name}": torch.rand(outputs) + 0.5 * (name in names[1:3]) for name in names
        }

    def layer(x, stride=1, padding=shape[-1] // 2):
        x = functional.conv2d(
            x, weights[f"{conv}.weight"], weights.get(f"{conv}.bias"), stride, padding
        )
        return (
            functional.batch_norm(x, *(weights[f"{norm}.{name}"] for name in names)) if norm else x
        )

    return layer


def normalised(pixels, border):
    mean, spread = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]]).view(2, 1, 3, 1, 1)
    return (functional.pad(pixels, [border] * 4) / 255 - mean) / spread


def teacher_features(backbone, weights, pixels):
    safetensors.torch.save_file(weights, "weights.safetensors")
    network = objective(backbone=backbone).network
    load_weights(network, Path("weights.safetensors"), backbone, pixels)
    with torch.no_grad():
        return network.eval().teacher(network.shared(pixels)).groups[-1]


@pytest.mark.parametrize(
    ("backbone", "indices"),
    [
        ("vgg16_bn", (0, 3, 7, 10, 14, 17, 20, 24, 27, 30)),
        ("vgg16", (0, 2, 5, 7, 10, 12, 14, 17, 19, 21)),
    ],
)
def test_pretrained_vgg_computes_vggs_features(backbone, indices):
    weights, pixels = {}, batch().pixels
    x = normalised(pixels, 1)
    for number, (index, width) in enumerate(
        zip(indices, (64, 64, 128, 128, *[256] * 3, *[512] * 3), strict=True)
    ):
        norm = f"features.{index + 1}" if backbone == "vgg16_bn" else None
        layer = stored_unit(weights, f"features.{index}", norm, (width, x.shape[1], 3, 3))
        x = layer(
            functional.max_pool2d(x, 2) if number in (2, 4, 7) else x, padding=min(number, 1)
        ).relu()
    got = teacher_features(backbone, weights, pixels)
    factor = 1 if backbone == "vgg16_bn" else x.mean() / got.mean()
    assert (got * factor - x).abs().max() < 1e-3 * x.max()


def test_pretrained_resnet_computes_resnets_features():
    weights, pixels = {}, batch().pixels
    x = stored_unit(weights, "conv1", "bn1", (64, 3, 7, 7))(normalised(pixels, 3), 2, 0).relu()
    x = functional.max_pool2d(x, 3, 2, 1)
    for stage, (width, blocks) in enumerate(((64, 3), (128, 4), (256, 6)), 1):
        for block in (f"layer{stage}.{number}" for number in range(blocks)):
            stride = width // x.shape[1]
            y = stored_unit(weights, f"{block}.conv1", f"{block}.bn1", (width, x.shape[1], 3, 3))(
                x, stride
            )
            y = stored_unit(weights, f"{block}.conv2", f"{block}.bn2", (width, width, 3, 3))(
                y.relu()
            )
            if stride == 2:
                x = stored_unit(
                    weights,
                    f"{block}.downsample.0",
                    f"{block}.downsample.1",
                    (width, width // 2, 1, 1),
                )(x, 2)
            x = (x + y).relu()
    assert (teacher_features("resnet34", weights, pixels) - x).abs().max() < 1e-3 * x.max()


@pytest.mark.parametrize(
    "named", [[], ["--pretrained-file", "gone.safetensors"], ["--pretrained-file", "vgg.pth"]]
)
def test_missing_pretrained_weights_give_every_way_out(tiny, monkeypatch, named):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", "empty")
    torch.save({}, "vgg.pth")
    result = run("train", "--data", tiny, "--preset", "paper", *named)
    assert result.exit_code == 1
    for way in ("huggingface.co/timm/vgg16_bn.tv_in1k", "--pretrained-file", "--no-pretrained"):
        assert way in result.stderr.splitlines()[-1]


def test_the_expected_time_is_printed_at_the_start(tiny):
    write(Path("small.toml"), 'preset = "paper"\nbatch = 1\ncrop = 32\n')
    result = run("train", "--data", tiny, "--config", "small.toml", "--no-pretrained", "--steps", 4)
    assert result.stderr.index("Expected time") < result.stderr.index("validation")


def assert_learns(data, **settings):
    """The loss falls, and the steps have moved every layer of the student from where it began."""
    brief = BRIEF | {"steps": 20, "validations": 2, "batch": 4} | settings
    # The same seed, and steps too small to change a weight.
    still = brief | {"steps": 1, "learning_rate": 1e-30}
    before = load_network(rscount.train(data, "before.rscount", **still).model).student
    model = rscount.train(data, **brief).model
    after = load_network(model).student
    first, *_, last = (check["loss"] for check in model.card.training["history"])
    assert last < 0.9 * first
    for old, new in zip(before.parameters(), after.parameters(), strict=True):
        assert new.isfinite().all()
        assert new.ndim < 4 or not torch.equal(old, new)


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_mixed_precision_trains(tiny, precision):
    assert_learns(tiny, precision=precision, clip_norm=0.1)


def test_a_gpu_is_chosen_where_there_is_one(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_80"])
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (8, 6))
    assert choose_device("auto").type == "cuda"
    for capability, half in (((8, 6), torch.bfloat16), ((7, 5), torch.float16)):
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _, found=capability: found)
        assert choose_half("auto", torch.device("cuda")) is half
    with pytest.raises(rscount.RscountError, match="--device cpu"):
        choose_device("cuda:99")


@pytest.mark.parametrize("preset", ["fast", "paper"])
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
def test_training_on_a_gpu(tiny, preset):
    assert_learns(tiny, preset=preset, device="cuda")
