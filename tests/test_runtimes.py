"""The other ways to run a model: the GPU's code, the ONNX export, and a container's cores."""

import csv
import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from drawn import assert_refused, assert_same_points, pixels_of, run, run_json, save_picture, write
from test_model_file import with_card

import rscount
from rscount.counting.runtimes.openvino_cpu import cpu_runtime
from rscount.counting.runtimes.pytorch import TorchRuntime
from rscount.model.file import load_model
from rscount.network.devices import choose_device
from rscount.support import machine

EXAMPLE = Path(__file__).parents[1] / "examples" / "count_with_onnxruntime.py"


def test_the_gpus_half_precision_path_gives_the_cpus_points(monkeypatch, model, count, scene):
    made, make = [], TorchRuntime.in_half_precision

    def on_this_cpu(model, device):
        made.append(device.type)
        return make(model, torch.device("cpu"))

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_80"])
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (8, 0))
    monkeypatch.setattr(TorchRuntime, "in_half_precision", on_this_cpu)
    area = {"aoi": (500_000, 6_649_950, 500_060, 6_650_000), "tile_size": 32}
    found = pixels_of(count(scene.path, device="cuda", **area))
    assert_same_points(found, pixels_of(count(scene.path, **area)), within=0.6)
    assert made == ["cuda"]


def test_windows_that_wait_together_are_one_batch_and_get_their_own_maps(model, scene):
    runtime = TorchRuntime.in_half_precision(load_model(model), torch.device("cpu"))
    windows = [scene.pixels[:, top : top + 32, :32] for top in range(0, 80, 20)]
    alone, sizes = [runtime(window)["scores"] for window in windows], []
    runtime._net.shared.register_forward_hook(lambda _, inputs, __: sizes.append(len(inputs[0])))
    with ThreadPoolExecutor(4) as pool, runtime._device_lock:
        answers = [pool.submit(runtime, window) for window in windows]
        while len(runtime._waiting) < 4:
            time.sleep(0.01)
        runtime._run_a_batch()
    assert sizes == [4]
    assert np.allclose([answer.result()["scores"] for answer in answers], alone, atol=0.01)


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no GPU")
def test_cuda_without_a_gpu_is_one_line_and_auto_takes_the_cpu(model, scene):
    assert_refused(run("predict", scene.path, "--model", model, "--device", "cuda"), "--device cpu")
    assert rscount.predict(scene.path, model=model, device="auto").count == len(scene.points)


@pytest.mark.parametrize(("flags", "rim"), [((), 0), (("--float",), 16)])
def test_the_export_gives_our_points_with_onnx_runtime_alone(tmp_path, model, scene, flags, rim):
    model = with_card(model, rim=rim)
    run_json("export", "--model", model, "-o", "model.onnx", *flags)
    graph = onnx.load("model.onnx")
    onnx.checker.check_model(graph, full_check=True)
    assert json.loads({p.key: p.value for p in graph.metadata_props}["classes"]) == ["blue", "red"]
    picture = save_picture(tmp_path / "scene.png", scene.pixels)
    barred = "import sys, runpy; sys.modules['rscount'] = None; sys.argv.pop(0); "
    command = [sys.executable, "-c", barred + "runpy.run_path(sys.argv[0])", EXAMPLE, "model.onnx"]
    done = subprocess.run([*command, picture], capture_output=True, text=True, check=True)
    theirs = [(float(r["col"]), float(r["row"])) for r in csv.DictReader(done.stdout.splitlines())]
    assert_same_points(
        theirs, pixels_of(rscount.predict(picture, model=model, gsd=0.5)), within=1.5
    )


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/a/b", {"a/cpu.max": "250000 100000\n", "a/b/cpu.max": "max 100000\n"}, 3),
        ("0::/", {"cpu.max": "50000 100000\n"}, 1),
        ("0::/", {"cpu.max": "max 100000\n"}, 64),
        ("3:cpu:/docker/1", {"cpu/cpu.cfs_quota_us": "400\n", "cpu/cpu.cfs_period_us": "100\n"}, 4),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100\n"}, 64),
    ],
)
def test_a_containers_quota_limits_the_cores(tmp_path, monkeypatch, membership, files, expected):
    for name, text in files.items():
        write(tmp_path / name, text)
    monkeypatch.setattr(machine, "_MEMBERSHIP", write(tmp_path / "membership", membership))
    monkeypatch.setattr(machine, "_CGROUPS", tmp_path)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(64), raising=False)
    assert machine.available_cores() == expected


@pytest.mark.parametrize(
    ("capability", "built", "is_usable"),
    [
        ((6, 1), "sm_75 sm_80 sm_120 compute_120", False),
        ((7, 0), "sm_75 sm_80", False),
        ((8, 9), "sm_75 sm_80 sm_86", True),
        ((12, 0), "sm_80 sm_90a", False),
        ((12, 1), "sm_80 compute_90", True),
        ((9, 4), "gfx90a gfx942", True),
    ],
)
def test_a_gpu_that_torch_cannot_run_on_is_passed_over(monkeypatch, capability, built, is_usable):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_arch_list", built.split)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    assert choose_device("auto").type == ("cuda" if is_usable else "cpu")
    if not is_usable:
        with pytest.raises(rscount.RscountError, match="--device cpu"):
            choose_device("cuda")


@pytest.fixture
def fresh_runtimes():
    cpu_runtime.cache_clear()
    yield
    cpu_runtime.cache_clear()


@pytest.mark.parametrize("machine", ["arm64", "aarch64"])
def test_arm_counts_in_float(monkeypatch, fresh_runtimes, model, machine):
    monkeypatch.setattr("platform.machine", lambda: machine)
    assert cpu_runtime(load_model(model), 1).precision == "float"


def test_what_openvino_cannot_compile_is_not_the_models_fault(
    monkeypatch, fresh_runtimes, model, scene
):
    from openvino import Core

    compile_model, unsupported = Core.compile_model, {"FakeQuantize"}

    def on_a_lesser_cpu(core, graph, *arguments):
        if unsupported & {node.get_type_name() for node in graph.get_ops()}:
            raise RuntimeError("Exception from core.cpp:1:\nNo primitive for this node")
        return compile_model(core, graph, *arguments)

    monkeypatch.setattr(Core, "compile_model", on_a_lesser_cpu)
    result = run("predict", scene.path, "--model", model, "--json")
    assert json.loads(result.stdout)["count"] == len(scene.points)
    assert "float graph is used" in result.stderr
    unsupported.add("Convolution")
    cpu_runtime.cache_clear()
    refused = run("predict", scene.path, "--model", model, "-q")
    assert_refused(refused, "on this computer", "No primitive", "Upgrade openvino")
