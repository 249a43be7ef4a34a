"""Anything unforeseen is one line, loses no saved work, and leaves the host program as it was."""

import errno
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from drawn import assert_refused, run

import rscount
from rscount.model.file import load_model
from rscount.network.weights import load_network
from rscount.training import checkpoint
from rscount.training.loop import Loop
from rscount.training.pretrained import find_weights
from rscount.training.recipe import make_recipe

CHECKPOINT = Path(".model.rscount.unfinished/checkpoint.safetensors")
posix = pytest.mark.skipif(os.name != "posix", reason="needs a POSIX shell")


def fail_in(monkeypatch, target, error):
    def fail(*_, **__):
        raise error

    monkeypatch.setattr(target, fail)


def test_an_unforeseen_error_is_one_line_and_verbose_shows_where(monkeypatch, model, scene):
    error = KeyError("https://me:PASSW0RD@example.org/a.tif?sig=T0KEN")
    fail_in(monkeypatch, "rscount.counting.engine.Engine.blocks", error)
    plain, verbose = (run("predict", scene.path, "--model", model, *v) for v in ([], ["-v"]))
    assert_refused(plain, "KeyError", "-v")
    assert "Traceback" in verbose.stderr
    misused = run("predict", scene.path, "--gsd", *error.args)
    assert misused.exit_code == 2
    for result in (plain, verbose, misused):
        assert "example.org/a.tif" in result.stderr
        assert "PASSW0RD" not in result.stderr
        assert "T0KEN" not in result.stderr


def test_resume_is_advised_only_where_work_is_saved(monkeypatch, model, scene):
    full = OSError(errno.ENOSPC, "No space left on device")
    fail_in(monkeypatch, "os.fsync", full)
    counted = run("predict", scene.path, "--model", model, "-o", "p.csv", "--density", "d.tif")
    assert_refused(counted, "d.tif", "--resume")
    exported = run("export", "--model", model)
    assert_refused(exported, "disk space")
    assert "--resume" not in exported.stderr


def in_shell(line, *arguments):
    command = ["sh", "-c", f'"$0" -m rscount "$@" {line}', sys.executable, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
@pytest.mark.parametrize("stdout", [">/dev/full", ">&-"])
@pytest.mark.parametrize("output", ["-", "points.csv", "--help"])
def test_a_full_or_closed_stdout_is_one_line(model, scene, stdout, output):
    counting = ["predict", scene.path, "--model", model, "-o", output]
    done = in_shell(stdout, *([output] if output == "--help" else counting))
    assert done.returncode == 1
    [line] = done.stderr.splitlines()
    assert "Cannot print the result" in line
    if output == "points.csv":
        assert len(Path(output).read_text().splitlines()) == len(scene.points) + 1


@posix
def test_a_reader_that_leaves_early_and_a_closed_stderr_give_no_traceback(model, scene):
    counting = ["predict", scene.path, "--model", model]
    assert len(in_shell("-o - | true", *counting).stderr.splitlines()) == 1
    assert json.loads(in_shell("--json 2>&-", *counting).stdout)["count"] == len(scene.points)


@pytest.fixture(scope="module")
def unbroken(discs, tmp_path_factory):
    return rscount.train(discs, tmp_path_factory.mktemp("unbroken") / "m.rscount", steps=20).model


@pytest.mark.parametrize(
    ("target", "error", "words"),
    [
        ("training.loop.Loop._step", torch.OutOfMemoryError("CUDA out of memory."), "--device cpu"),
        ("training.run.export", MemoryError(), "Out of memory"),
        ("training.run.fit_thresholds", ZeroDivisionError("division by zero"), "ZeroDivisionError"),
        ("api.train.write_training_report", ValueError("no curve"), "no curve"),
    ],
)
def test_training_resumes_after_any_failure(discs, unbroken, monkeypatch, target, error, words):
    command, save = ["train", "--data", discs, "--steps", 20, "--report", "r.html"], Loop._save
    with monkeypatch.context() as patch:

        def save_and_break(loop):
            save(loop)
            fail_in(patch, f"rscount.{target}", error)

        patch.setattr(Loop, "_save", save_and_break)
        assert_refused(run(*command, "-q"), words, "--resume")
    assert os.listdir() == [CHECKPOINT.parent.name]
    assert "Resuming at step" in run(*command, "--resume").stderr
    assert sorted(os.listdir()) == ["model.rscount", "r.html"]
    assert load_model("model.rscount").part("weights") == unbroken.part("weights")


@pytest.mark.parametrize("preset", ["fast", "paper"])
def test_a_batch_that_overflows_is_skipped(discs, monkeypatch, preset):
    step = Loop._step

    def overflow_once(loop, *arguments):
        if loop._state.step != 1:
            return step(loop, *arguments)
        with loop._network.shared.first.conv.register_forward_hook(lambda _, __, x: x * torch.inf):
            return step(loop, *arguments)

    monkeypatch.setattr(Loop, "_step", overflow_once)
    brief = {"steps": 4, "batch": 2, "crop": 32, "pretrained": False}
    model = rscount.train(discs, preset=preset, **brief).model
    assert model.card.training["steps"] == 4
    assert all(value.isfinite().all() for value in load_network(model).state_dict().values())


def test_weights_that_are_not_numbers_never_replace_the_checkpoint(discs, unbroken, monkeypatch):
    save = Loop._save

    def save_and_spoil(loop):
        save(loop)
        loop._network.shared.first.conv.weight.data.fill_(torch.nan)

    with monkeypatch.context() as patch:
        patch.setattr(Loop, "_save", save_and_spoil)
        patch.setattr("rscount.training.loop._CHECKPOINT_SECONDS", 0)
        assert_refused(run("train", "--data", discs, "--steps", 20, "-q"), "diverged")
    resumed = rscount.train(discs, steps=20, resume=True).model
    assert resumed.part("weights") == unbroken.part("weights")


def test_a_forgotten_resume_does_not_cost_a_long_training(discs, monkeypatch):
    command = ["train", "--data", discs, "--steps", 2]
    fail_in(monkeypatch, "rscount.training.run.export", KeyboardInterrupt())
    assert run(*command).exit_code == 130
    assert "Starting again" in run(*command).stderr
    saved = CHECKPOINT.read_bytes()
    monkeypatch.setattr(checkpoint, "_LONG_RUN_SECONDS", 0)
    for flags in ([], ["--overwrite"], ["--seed", 1]):
        assert_refused(run(*command, "-q", *flags), "--resume", CHECKPOINT.parent.name)
    assert CHECKPOINT.read_bytes() == saved


HOST = """
import os, runpy, sys
import torch, rscount, rscount.support.machine
asked = []
rscount.support.machine.keep_freed_memory = lambda: asked.append("allocator")
before, generator = dict(os.environ), torch.get_rng_state()
try:
    exec(sys.argv.pop(1))
except SystemExit as stop:
    assert not stop.code
changed = {name for name, _ in before.items() ^ os.environ.items()}
print("RESULT", asked, sorted(changed), torch.equal(generator, torch.get_rng_state()))
"""


def changes_to_the_host(code, *arguments):
    command = [sys.executable, "-c", HOST, code, *map(str, arguments)]
    environment = {k: v for k, v in os.environ.items() if not k.startswith("TORCH")}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    return done.stdout.rpartition("RESULT ")[2].strip()


def test_only_the_program_changes_its_process(discs):
    assert changes_to_the_host("rscount.train(sys.argv[1], steps=2)", discs) == "[] [] True"
    training = ["train", "--data", discs, "--steps", 2, "--overwrite"]
    assert "allocator" in changes_to_the_host("runpy.run_module('rscount')", *training)


def test_fetching_weights_reports_no_usage_and_leaves_the_hosts_setting(monkeypatch):
    from huggingface_hub import constants

    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", False)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", "empty")
    monkeypatch.setattr("huggingface_hub.get_hf_file_metadata", lambda *_, **__: None)
    monkeypatch.setattr(
        "huggingface_hub.hf_hub_download", lambda *_, **__: f"{constants.HF_HUB_DISABLE_TELEMETRY}"
    )
    before = dict(os.environ)
    assert find_weights(make_recipe(preset="paper")) == Path("True")
    assert (constants.HF_HUB_DISABLE_TELEMETRY, dict(os.environ)) == (False, before)
