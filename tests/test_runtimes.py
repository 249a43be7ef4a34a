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
from rscount import cores
from rscount.counting.torch_runtime import TorchRuntime
from rscount.model import load_model

EXAMPLE = Path(__file__).parents[1] / "examples" / "count_with_onnxruntime.py"


def test_the_gpus_half_precision_path_gives_the_cpus_points(monkeypatch, model, count, scene):
    made, make = [], TorchRuntime.in_half_precision

    def on_this_cpu(model, device):
        made.append(device.type)
        return make(model, torch.device("cpu"))

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(TorchRuntime, "in_half_precision", on_this_cpu)
    area = {"aoi": (500_000, 6_649_950, 500_060, 6_650_000), "tile_size": 32}
    found = pixels_of(count(scene.path, device="cuda", **area))
    assert_same_points(found, pixels_of(count(scene.path, **area)), within=0.6)
    assert made == ["cuda"]


def test_windows_that_wait_together_are_one_batch_and_get_their_own_maps(model, scene):
    runtime = TorchRuntime.in_half_precision(load_model(model), torch.device("cpu"))
    windows = [scene.pixels[:, top : top + 32, :32] for top in range(0, 80, 20)]
    alone, sizes = [runtime(window)[0] for window in windows], []
    runtime._counter.shared.register_forward_hook(
        lambda _, inputs, __: sizes.append(len(inputs[0]))
    )
    with ThreadPoolExecutor(4) as pool, runtime._device_lock:
        answers = [pool.submit(runtime, window) for window in windows]
        while len(runtime._waiting) < 4:
            time.sleep(0.01)
        runtime._run_a_batch()
    assert sizes == [4]
    assert np.allclose([answer.result()[0] for answer in answers], alone, atol=0.01)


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
    monkeypatch.setattr(cores, "_MEMBERSHIP", write(tmp_path / "membership", membership))
    monkeypatch.setattr(cores, "_CGROUPS", tmp_path)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(64), raising=False)
    assert cores.available_cores() == expected
