"""Files from each released format must keep opening. Never regenerate those in `stored/`.

They hold a narrow network that no preset describes, trained on drawn discs.
"""

import json
import shutil
from pathlib import Path

import safetensors
from drawn import assert_same_points, pixels_of

import rscount
from rscount.model import load_model
from rscount.network.onkl import OnKLNet
from rscount.network.weights import load_network
from rscount.training.checkpoint import Checkpoint

STORED = Path(__file__).with_name("stored")


def test_a_model_of_format_1_counts_and_gives_its_network(scene):
    model = load_model(STORED / "format-1.rscount")
    assert_same_points(pixels_of(rscount.predict(scene.path, model=model)), scene.points, within=2)
    assert load_network(model).teacher.widths == [10, 10, 10]


def test_a_checkpoint_of_format_1_opens_whole():
    path = STORED / "format-1.safetensors"
    with safetensors.safe_open(path, "pt") as stored:
        fingerprint = json.loads(stored.metadata()["progress"])["fingerprint"]
    checkpoint = Checkpoint.load(path, fingerprint)
    plan = checkpoint.progress.plan
    assert (checkpoint.progress.step, plan.recipe.steps, plan.sight.gsd) == (300, 300, 0.5)
    assert checkpoint.tensors.keys() == {"network", "optimiser", "muon", "best", "start"}
    OnKLNet(plan.architecture, 3, 1).load_state_dict(checkpoint.tensors["best"])


def test_a_review_of_format_1_gives_its_estimate():
    result = rscount.estimate(shutil.copy(STORED / "format-1.gpkg", "review.gpkg"))
    assert (result.checked, result.plots, result.predicted) == (12, 15, 595)
    assert (result.low, result.estimate, result.high) == (721, 748, 777)
