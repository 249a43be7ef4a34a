"""A model file's weights as a network."""

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor

from rscount.errors import reason
from rscount.model.file import Model, damaged
from rscount.network.dinov2 import HEAD_PREFIX
from rscount.network.onkl import OF_THE_SHARED_TEACHER, OnKLNet


def load_network(model: Model) -> OnKLNet:
    """A model's whole network, shared teacher included."""
    card = model.card
    weights = {k: v for k, v in _tensors(model).items() if not k.startswith(HEAD_PREFIX)}
    try:
        # On the meta device, a card that claims huge layers allocates nothing.
        with torch.device("meta"):
            network = OnKLNet(card.architecture, len(card.bands), len(card.classes))
        lacks_teacher = not any(name.startswith(OF_THE_SHARED_TEACHER) for name in weights)
        if lacks_teacher and card.architecture.teacher_extends_student:
            del network.teacher, network.adapters
            network.load_state_dict(weights, assign=True)
            with torch.random.fork_rng(devices=[]):  # The host's random numbers are its own.
                network.begin_teacher_as_student()
        else:
            network.load_state_dict(weights, assign=True)
    except (RuntimeError, ValueError) as error:
        raise damaged(model.name, f"its weights do not fit its card: {reason(error)}") from error
    return network.float().eval()


def load_teacher_head(model: Model) -> dict[str, Tensor]:
    """The weights of the head that DINOv2 had while it taught this model; none if it did not."""
    own = ((key, value) for key, value in _tensors(model).items() if key.startswith(HEAD_PREFIX))
    return {key.removeprefix(HEAD_PREFIX): value.float() for key, value in own}


def _tensors(model: Model) -> dict[str, Tensor]:
    try:
        return safetensors.torch.load(model.part("weights"))
    except (SafetensorError, RuntimeError, ValueError) as error:
        raise damaged(model.name, f"its weights cannot be read: {reason(error)}") from error
