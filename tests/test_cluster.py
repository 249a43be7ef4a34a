"""`predict --scheduler`, on a real Dask scheduler and workers on loopback."""

import json
import socket
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import distributed
import numpy as np
import pytest
from drawn import assert_refused, draw, run, save, scatter, shifted

from rscount.counting.runtimes import dask_cluster
from rscount.counting.spool import Spool

LOOPBACK = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")


@pytest.fixture(scope="module")
def dask(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dask")
    file, worker = folder / "scheduler.json", ("worker", "--nthreads", "1", "--no-nanny")
    scheduler, *workers = (
        subprocess.Popen(
            [sys.executable, "-m", "dask", *role, *LOOPBACK, "--scheduler-file", file],
            cwd=folder,
            stderr=subprocess.DEVNULL,
        )
        for role in (("scheduler", "--port", "0"), worker, worker)
    )
    try:
        with distributed.Client(scheduler_file=file, timeout=60, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=60)
        yield SimpleNamespace(address=json.loads(file.read_text())["address"], workers=workers)
    finally:
        for process in (*workers, scheduler):
            process.kill()
            process.wait()


def test_many_scenes_with_relative_names_give_the_local_points(dask, count, scene):
    for number in range(40):
        pixels = scene.pixels[:, :, number : number + 100]
        save(Path("chips", f"{number}.tif"), pixels, transform=shifted(90 * number))
    aoi = (500_010, 6_649_900, 501_700, 6_650_000)
    local, remote = (count("chips", aoi=aoi, scheduler=s) for s in (None, dask.address))
    assert remote.points.equals(local.points)
    assert remote.area_km2 == local.area_km2


def test_a_workers_error_is_one_line(tmp_path, dask, model, scene):
    path = save(tmp_path / "cut.tif", scene.pixels, compress="deflate")
    path.write_bytes(path.read_bytes()[:-9000])
    assert_refused(run("predict", path, "--model", model, "--scheduler", dask.address), "cut short")


def test_a_worker_killed_midway_loses_nothing(tmp_path, monkeypatch, dask, count):
    pixels = np.tile(draw(512, 512, scatter(512, 512)), (1, 4, 4))
    path = save(tmp_path / "large.tif", pixels, tiled=True)
    local, add = count(path, tile_size=32), Spool.add

    def add_and_kill(*arguments):
        dask.workers[0].kill()
        add(*arguments)

    monkeypatch.setattr(dask_cluster, "_TASK_PIXELS", 2e5)
    monkeypatch.setattr(Spool, "add", add_and_kill)
    assert count(path, tile_size=32, scheduler=dask.address).points.equals(local.points)
    assert dask.workers[0].poll() is not None


def test_a_scheduler_that_is_not_there_is_one_line(monkeypatch, model, scene):
    monkeypatch.setattr(dask_cluster, "_CONNECT_SECONDS", 0.3)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unused.getsockname()[1]}"
        result = run("predict", scene.path, "--model", model, "--scheduler", address)
    assert_refused(result, "Cannot reach", "dask scheduler")
