"""Ctrl-C, kills and full disks lose nothing, and --resume goes on."""

import os
import random
import shutil
import signal
import socket
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import geopandas
import numpy as np
import pytest
from drawn import assert_refused, draw, point_layer, run, save, scatter

import rscount
from rscount.counting.spool import Spool
from rscount.model.presets import PRESETS
from rscount.training.loop import Loop
from rscount.vector.point_writing import ENDINGS

posix = pytest.mark.skipif(os.name != "posix", reason="sends POSIX signals")


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    pixels = np.tile(draw(512, 512, scatter(512, 512)), (1, 7, 7))
    return save(tmp_path_factory.mktemp("large") / "large.tif", pixels, tiled=True)


def start(*arguments, **options):
    command = [sys.executable, "-m", "rscount", *map(str, arguments)]
    return subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options
    )


def wait_for(condition, process):
    deadline = time.monotonic() + 120
    while not condition():
        assert process.poll() is None, process.stderr.read()
        assert time.monotonic() < deadline
        time.sleep(0.002)


def changed(path):
    """A condition that holds once `path` has been written again."""

    def stamp():
        return path.stat().st_mtime_ns if path.exists() else None

    before = stamp()
    return lambda: stamp() not in (before, None)


@posix
def test_killed_ten_times_and_resumed_predict_gives_an_unbroken_runs_points(model, count, large):
    count(large, "unbroken.geojson", tile_size=16)
    Path("points.geojson").write_text("earlier")
    command = [
        "predict",
        large,
        "--model",
        model,
        "-o",
        "points.geojson",
        "--tile-size",
        16,
        "--overwrite",
        "--resume",
    ]
    rng = random.Random(0)
    for _ in range(10):
        is_counting = changed(Path(".points.geojson.unfinished/blocks.sqlite-wal"))
        with start(*command, "--threads", 1) as process:
            wait_for(is_counting, process)
            time.sleep(rng.uniform(0, 0.12))
            process.kill()
        assert Path("points.geojson").read_text() == "earlier"
    assert "Resuming" in run(*command).stderr
    assert Path("points.geojson").read_bytes() == Path("unbroken.geojson").read_bytes()
    assert {Path(name).stem for name in os.listdir()} == {"points", "unbroken"}


def assert_stops_cleanly(process):
    process.send_signal(signal.SIGINT)
    _, errors = process.communicate(timeout=2)
    assert process.returncode == 130
    assert "Traceback" not in errors


@posix
def test_ctrl_c_stops_predict(model, large):
    with start(
        "predict", large, "--model", model, "-o", "points.shp", "--tile-size", 16
    ) as process:
        wait_for(Path(".points.shp.unfinished/blocks.sqlite-wal").exists, process)
        assert_stops_cleanly(process)
    assert not list(Path().glob("points.*"))


@posix
def test_ctrl_c_stops_a_read_that_hangs(model):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        silent.settimeout(60)
        url = f"http://127.0.0.1:{silent.getsockname()[1]}/scene.tif"
        with (
            start(
                "predict", url, "--model", model, env=os.environ | {"no_proxy": "127.0.0.1"}
            ) as process,
            silent.accept()[0],
        ):
            assert_stops_cleanly(process)


@posix
def test_a_stopped_training_resumes_to_an_unbroken_ones_weights(discs):
    options = ["--data", discs, "--steps", 40, "--seed", 3]
    with start("train", *options) as process:
        wait_for(Path(".model.rscount.unfinished/checkpoint.safetensors").exists, process)
        assert_stops_cleanly(process)
    assert not Path("model.rscount").exists()
    assert_refused_last(run("train", *options[:-1], 4, "--resume"), "have changed")
    assert "Resuming at step" in run("train", *options, "--resume").stderr
    unbroken = rscount.train(discs, "unbroken.rscount", steps=40, seed=3).model
    resumed = rscount.model.file.load_model("model.rscount")
    assert resumed.card.thresholds == unbroken.card.thresholds
    assert all(resumed.part(part) == unbroken.part(part) for part in ("weights", "int8"))


def assert_refused_last(result, words):
    assert result.exit_code == 1
    assert words in result.stderr.splitlines()[-1]


def interrupt_after(monkeypatch, owner, method):
    original = getattr(owner, method)

    def once(*arguments):
        monkeypatch.setattr(owner, method, original)
        original(*arguments)
        raise KeyboardInterrupt

    monkeypatch.setattr(owner, method, once)


def test_training_does_not_resume_on_other_labels(discs, monkeypatch):
    shutil.copytree(discs, "data")
    interrupt_after(monkeypatch, Loop, "_save")
    assert run("train", "--data", "data", "--steps", 20).exit_code == 130
    geopandas.read_file("data/0.geojson")[1:].to_file("data/0.geojson")
    assert_refused_last(run("train", "--data", "data", "--steps", 20, "--resume"), "have changed")


def test_training_resumes_as_it_began_after_the_presets_change(discs, monkeypatch):
    interrupt_after(monkeypatch, Loop, "_save")
    assert run("train", "--data", discs, "--steps", 20).exit_code == 130
    monkeypatch.setitem(PRESETS["fast"].defaults, "crop", 64)
    monkeypatch.setitem(PRESETS["fast"].backbones, "fast", PRESETS["paper"].backbones["vgg16"])
    card = rscount.train(discs, steps=20, resume=True).model.card
    assert (card.architecture.shared[0], card.training["recipe"]["crop"]) == ("conv32/2", 96)


def test_predict_does_not_resume_on_other_inputs(tmp_path, model, scene, monkeypatch):
    save(tmp_path / "scene.tif", scene.pixels)
    command = ["predict", "scene.tif", "--model", model, "-o", "points.csv", "--tile-size", 32]
    interrupt_after(monkeypatch, Spool, "add")
    assert run(*command).exit_code == 130
    for change in (
        ["--model", "trees"],
        ["--threshold", 0.9],
        ["--tile-size", 64],
        ["--scale", 0.5],
    ):
        assert_refused(run(*command, "--resume", *change), "have changed")
    with closing(sqlite3.connect(".points.csv.unfinished/blocks.sqlite")) as spool:
        assert spool.execute("SELECT count(*) FROM blocks").fetchone() == (1,)
    save(tmp_path / "scene.tif", scene.pixels[::-1])
    assert_refused(run(*command, "--resume"), "have changed")
    assert run(*command).exit_code == 0


@posix
@pytest.mark.parametrize("ending", ENDINGS)
def test_a_full_disk_leaves_the_earlier_output(model, count, large, monkeypatch, ending):
    import resource

    name = "points" + ending
    point_layer([(1, 1)]).to_file(name, driver="GeoJSON" if ending == ".csv" else None)
    earlier = {path: path.read_bytes() for path in Path().iterdir()}
    command = [
        "predict",
        large,
        "--model",
        model,
        "-o",
        name,
        "--overwrite",
        "--resume",
        "--aoi",
        "0,6649500,9e6,9e6",
    ]
    limits, close = resource.getrlimit(resource.RLIMIT_FSIZE), Spool.close

    def fill_the_disk(spool):
        close(spool)
        resource.setrlimit(resource.RLIMIT_FSIZE, (150_000, limits[1]))

    try:
        with monkeypatch.context() as patch:
            patch.setattr(Spool, "close", fill_the_disk)
            result = run(*command)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert_refused(result, name, "disk space")
    assert {path: path.read_bytes() for path in Path().glob("points*")} == earlier
    assert "Resuming" in run(*command).stderr
    assert len(geopandas.read_file(name)) > 4000
