"""The HTML reports, opened in a real browser."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import geopandas
import pytest
import shapely
from drawn import UTM, needs, on_map, run_json

import rscount

NAME = '<script>document.title="run"</script>'


def opened(page):
    """The page's document after Chromium has loaded it."""
    browser = needs(shutil.which("chromium") or shutil.which("chromium-browser"), "Chromium")
    flags = [
        "--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync",
        "--disable-background-networking", "--disable-component-update", "--dump-dom",
        f"--user-data-dir={Path('profile').resolve()}", "--enable-logging=stderr",
        *["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0),
    ]  # fmt: skip
    command = [browser, *flags, Path(page).resolve().as_uri()]
    done = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120)
    assert "CONSOLE" not in done.stderr  # Where a refused request would show.
    return done.stdout


def assert_self_contained(page):
    text = Path(page).read_text("utf-8")
    assert all(link.startswith("data:") for link in re.findall(r'(?:href|src)="([^"]*)', text))
    assert "<script" not in text
    assert "url(" not in text
    return text


def test_the_counting_report_shows_the_count_patches_zones_and_card(model, scene):
    zone = shapely.transform(shapely.box(0, 0, 420, 330), on_map)
    geopandas.GeoDataFrame({"name": [NAME]}, geometry=[zone], crs=UTM).to_file("zones.gpkg")
    count = rscount.predict(scene.path, model=model, zones="zones.gpkg", report="page.html").count
    assert str(model.parent) not in assert_self_contained("page.html")
    document = opened("page.html")
    assert f"<title>{count} counted</title>" in document
    assert document.count("data:image/jpeg") == 10
    assert document.count("<circle") > 300
    assert "&lt;script&gt;" in document
    assert "discs.rscount" in document


def test_a_report_of_nothing(model, scene):
    rscount.predict(scene.path, model=model, threshold=0.9999, report="page.html")
    assert "0 counted" in assert_self_contained("page.html")


def test_the_training_report_shows_curves_and_crops(discs, model, monkeypatch):
    monkeypatch.setattr("rscount.training.data.few_labels._FEW_IN_VALIDATION", 0)
    options = ("--from", model, "--steps", 20, "--report", "page.html")
    scores = run_json("train", "--data", discs, *options)["metrics"]
    text = assert_self_contained("page.html")
    assert text.count("<polyline") == 3
    assert text.count("data:image/jpeg") == 1
    [(hits, false, missed)] = set(
        re.findall(r"(\d+) found, (\d+) with no label, (\d+) missed", text)
    )
    assert int(hits) + int(false) == scores["predicted"]
    assert int(hits) + int(missed) == pytest.approx(scores["true"])
