"""The registry owns the layers and the defaults, and a setting that does not apply is refused."""

from dataclasses import replace

import pytest
import torch

import rscount
from rscount.model.file import starting_model
from rscount.model.presets import PRESETS
from rscount.network.heads import PeakHead
from rscount.network.weights import load_network
from rscount.training.loop import Loop
from rscount.training.recipe import Recipe, Settings


def test_editing_a_preset_changes_the_model_and_keeps_the_weights_that_fit(discs, monkeypatch):
    usual = PRESETS["fast"].backbones["fast"]
    wider = replace(usual, student=replace(usual.student, head=(24,)), margin=128)
    monkeypatch.setitem(PRESETS["fast"].backbones, "fast", wider)
    model = rscount.train(discs, steps=1, learning_rate=1e-6).model
    assert (model.card.architecture.student.head, model.card.margin) == ((24,), 128)
    ours, lent = (load_network(each) for each in (model, starting_model(usual.start)))
    assert torch.allclose(ours.shared.first.conv.weight, lent.shared.first.conv.weight, atol=1e-4)


@pytest.mark.parametrize(
    "settings",
    [
        {"student_width": 0.5},
        {"backbone": "resnet34"},
        {"backbone": "fast", "preset": "paper"},
        {"jpeg_share": 0.5, "preset": "paper"},
        {"pretrained": False, "start": "trees"},
    ],
)
def test_a_setting_that_does_not_apply_is_refused(discs, settings):
    with pytest.raises(rscount.RscountError, match=next(iter(settings))):
        rscount.train(discs, **settings)


def test_every_setting_of_a_recipe_is_typed_for_python():
    assert set(Settings.__annotations__) == set(Recipe.__struct_fields__)


def test_a_layer_that_cannot_be_exported_fails_before_the_first_step(discs, monkeypatch):
    monkeypatch.setattr(PeakHead, "scores", lambda _, logits: logits.tanh())
    monkeypatch.setattr(Loop, "run", lambda *_, **__: pytest.fail("training began"))
    with pytest.raises(NotImplementedError, match="tanh"):
        rscount.train(discs, steps=1)
