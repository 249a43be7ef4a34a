"""A model file is untrusted input."""

import io
import json
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from drawn import assert_refused, assert_same_points, pixels_of, run
from onnx import helper, numpy_helper

import rscount
from rscount import limits
from rscount.counting.runtimes.openvino_cpu import cpu_runtime
from rscount.model.file import load_model
from rscount.network.weights import load_network


def altered(model, member, change):
    with (
        zipfile.ZipFile(model) as old,
        zipfile.ZipFile("altered.rscount", "w", zipfile.ZIP_DEFLATED) as new,
    ):
        for name in old.namelist():
            new.writestr(name, change(old.read(name)) if name == member else old.read(name))
    return "altered.rscount"


def with_card(model, **changes):
    return altered(model, "card.json", lambda card: json.dumps(json.loads(card) | changes))


def with_graph(model, change, member="int8.onnx"):
    def rewrite(content):
        proto = onnx.load_from_string(content)
        change(proto.graph)
        return proto.SerializeToString()

    return altered(model, member, rewrite)


def test_the_graphs_give_the_networks_answer(model, scene):
    loaded, pixels = load_model(model), scene.pixels[:, :128, :160]
    with torch.no_grad():
        expected = load_network(loaded).inference_net()(torch.from_numpy(pixels[None]).float())
    for precision, tolerance in (("float", 1e-4), ("int8", 0.05)):
        runtime = cpu_runtime(loaded, 1, precision)
        assert runtime.precision == precision
        for got, want in zip(runtime(pixels).values(), expected.values(), strict=True):
            assert np.abs(got - want[0].numpy()).mean() < tolerance * want.abs().max()


def test_int8_weights_have_seven_bits(model):
    constants = onnx.load_from_string(load_model(model).part("int8")).graph.initializer
    weights = [numpy_helper.to_array(c) for c in constants if c.data_type == onnx.TensorProto.INT8]
    assert max(np.abs(w).max() for w in weights) == 63


def test_wrong_int8_answers_fall_back_to_float(model, scene, caplog):
    def spoil(graph):
        for constant in graph.initializer:
            if constant.data_type == onnx.TensorProto.INT8 and len(constant.dims) == 4:
                constant.raw_data = (numpy_helper.to_array(constant) // 2).tobytes()

    result = rscount.predict(scene.path, model=with_graph(model, spoil))
    assert "float graph" in caplog.text
    assert_same_points(pixels_of(result), scene.points)


def test_a_graph_cannot_name_another_file(model, scene):
    def point_outside(graph):
        constant = max(graph.initializer, key=lambda c: len(c.raw_data))
        Path("secret.bin").write_bytes(constant.raw_data)
        onnx.external_data_helper.set_external_data(constant, "secret.bin")
        constant.ClearField("raw_data")

    assert_refused(
        run("predict", scene.path, "--model", with_graph(model, point_outside)),
        "names another file",
    )


def test_a_graph_holds_only_a_counters_layers(model, scene):
    def add_a_layer(graph):
        graph.node[-1].op_type = "Tanh"

    def enlarge(graph):
        resize = next(node for node in graph.node if node.op_type == "Resize")
        scales = next(c for c in graph.initializer if c.name == resize.input[2])
        scales.raw_data = np.float32([1, 1, 1e4, 1e4]).tobytes()
        del graph.node[list(graph.node).index(resize) + 1 :]
        del graph.output[1:]
        graph.output[0].CopyFrom(helper.make_empty_tensor_value_info(resize.output[0]))

    assert_refused(run("predict", scene.path, "--model", with_graph(model, add_a_layer)), "Tanh")
    assert_refused(
        run("predict", scene.path, "--model", with_graph(model, enlarge)), "too much memory"
    )


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"format": 3}, "Upgrade rscount"),
        ({"format": "one"}, "card"),
        ({"classes": "red"}, "classes"),
        ({"classes": ["red"], "thresholds": [0.5]}, "classes"),
        ({"margin": 10**9}, "margin"),
        ({"gsd": -1}, "gsd"),
        ({"thresholds": [0, 0]}, "thresholds"),
        ({"credits": "x" * limits.CARD_BYTES}, "over the limit"),
    ],
)
def test_a_wrong_card_is_refused(model, scene, changes, words):
    assert_refused(run("predict", scene.path, "--model", with_card(model, **changes)), words)


def test_an_oversized_model_is_refused_unread(scene):
    with open("vast.rscount", "wb") as file:
        file.truncate(limits.MODEL_BYTES + 1)
    assert_refused(run("predict", scene.path, "--model", "vast.rscount"), "over the limit")


def test_corrupt_bytes_are_refused_or_harmless(model, scene):
    content, rng = model.read_bytes(), np.random.default_rng(0)
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        counted = archive.getinfo("float.onnx").header_offset
    places = [*rng.integers(counted, size=8), *rng.integers(len(content) - 330, len(content), 25)]
    for place in places:
        Path("bad.rscount").write_bytes(
            content[:place] + bytes([content[place] ^ 0x55]) + content[place + 1 :]
        )
        result = run("predict", scene.path, "--model", "bad.rscount", "--json")
        if result.exit_code:
            assert_refused(result, "bad.rscount")
        else:
            assert json.loads(result.stdout)["count"] == len(scene.points)
    Path("cut.rscount").write_bytes(content[: len(content) // 2])
    assert_refused(run("info", "cut.rscount"), "cut.rscount")


def test_a_pickle_is_not_opened(scene):
    torch.save({"weights": torch.zeros(3)}, "other.rscount")
    assert_refused(run("predict", scene.path, "--model", "other.rscount"), "not a usable")


def test_a_model_holds_no_path_of_its_makers(model, discs):
    assert str(discs.parent).encode() not in model.read_bytes()
