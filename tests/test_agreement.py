"""A model says when it is out of its depth."""

from pathlib import Path

import numpy as np
import pytest
from drawn import run, run_json, save

from rscount.counting.agreement import WINDOWS, Recheck, share_windows


@pytest.mark.parametrize("tile_size", [256, 48])
def test_on_ground_that_it_knows_a_model_agrees_with_itself(scene, model, tile_size):
    result = run_json("predict", scene.path, "--model", model, "--tile-size", tile_size)
    assert result["agreement"] > 0.97
    assert result["warnings"] == []


def test_ground_that_it_does_not_know_is_said_in_the_summary_the_json_and_the_report(
    tmp_path, model
):
    coarse = np.random.default_rng(0).normal(0, 30, (1, 130, 130)).repeat(4, 1).repeat(4, 2)
    save(
        tmp_path / "a.tif",
        (coarse + np.array([80, 100, 72])[:, None, None]).clip(3, 250).astype("u1"),
    )
    command = "predict", "a.tif", "--model", model
    [warning] = run_json(*command, "--report", "report.html")["warnings"]
    assert "rscount check" in warning
    assert "Do not trust this count" in Path("report.html").read_text()
    assert warning in run(*command, "-q").stdout


def test_with_nothing_found_there_is_no_agreement_and_no_warning(tmp_path, model):
    save(tmp_path / "a.tif", np.random.default_rng(0).integers(90, 110, (3, 200, 200), "u1"))
    result = run_json("predict", "a.tif", "--model", model)
    assert (result["count"], result["agreement"], result["warnings"]) == (0, None, [])


@pytest.mark.parametrize(
    ("recheck", "is_doubted"),
    [
        (Recheck(100, 100, 85, 22), False),
        (Recheck(100, 100, 60, 22), True),
        (Recheck(2, 1, 1, 40), True),
        (Recheck(4, 3, 1, 3), False),
        (Recheck(8, 1, 1, 6), True),
        (Recheck(6, 5, 3, 3), False),
    ],
)
def test_doubt_needs_disagreement_or_near_misses_in_numbers(recheck, is_doubted):
    assert (recheck.doubt is not None) == is_doubted


@pytest.mark.parametrize("blocks", [[1], [0, 3, 0], [5000], [1] * 300])
def test_a_run_checks_as_many_windows_whatever_its_size(blocks):
    shares = share_windows(blocks)
    assert sum(sum(share.values()) for share in shares) == WINDOWS
    assert all(
        position < own for share, own in zip(shares, blocks, strict=True) for position in share
    )
