"""Counting local files needs no torch and tries no connection."""

import os
import shutil
import subprocess
import sys

import pytest
from drawn import needs

ISOLATED = ["unshare", "--user", "--map-root-user", "--net"]
# In a namespace with no network, the kernel counts every attempt: from C and from children too.
WATCHER = """
import runpy, sys, time
events, watched = [], ("socket.connect", "socket.getaddrinfo", "os.fork", "subprocess.Popen")
sys.addaudithook(lambda event, args: event in watched and events.append(event))
try:
    exec(sys.argv.pop(1))
except SystemExit as stop:
    assert not stop.code
time.sleep(0.3)
names, values = (line.split() for line in open("/proc/net/snmp").readlines()[:2])
print("RESULT", values[names.index("OutNoRoutes")], "torch" in sys.modules, events)
"""


def watch(tmp_path, code, *arguments):
    can_isolate = shutil.which("unshare") and not subprocess.run([*ISOLATED, "true"]).returncode
    needs(can_isolate, "a Linux network namespace")
    environment = {"PATH": os.environ["PATH"], "HOME": str(tmp_path)}
    command = [*ISOLATED, sys.executable, "-c", WATCHER, code, *map(str, arguments)]
    done = subprocess.run(
        command, env=environment, capture_output=True, text=True, check=True, timeout=120
    )
    return done.stdout.rpartition("RESULT ")[2].strip()


def test_the_watcher_sees_an_attempt(tmp_path):
    code = (
        "import socket; own = socket.create_server(('0.0.0.0', 0)); "
        "socket.socket().connect_ex(('127.0.0.1', own.getsockname()[1]))"
    )
    assert watch(tmp_path, code) == "1 False ['socket.connect']"


@pytest.mark.parametrize("output", [None, "points.geojson", "points.gpkg"])
def test_predict_and_demo_stay_offline_and_without_torch(tmp_path, scene, output):
    arguments = ["predict", scene.path, "-o", output] if output else ["demo"]
    assert watch(tmp_path, "runpy.run_module('rscount')", *arguments) == "0 False []"
    assert (tmp_path / (output or "rscount-demo/points.geojson")).exists()
    assert not (tmp_path / "intel").exists()  # Where OpenVINO's telemetry keeps its id.
