"""A model file's weights as a network."""

import safetensors.torch
import torch
from safetensors import SafetensorError

from rscount.errors import reason
from rscount.model.file import Model, damaged
from rscount.network.onkl import OnKLNet


def load_network(model: Model) -> OnKLNet:
    """A model's whole network, teacher included."""
    card = model.card
    try:
        weights = safetensors.torch.load(model.part("weights"))
        # On the meta device, a card that claims huge layers allocates nothing.
        with torch.device("meta"):
            network = OnKLNet(card.architecture, len(card.bands), len(card.classes))
        network.load_state_dict(weights, assign=True)
    except (SafetensorError, RuntimeError, ValueError) as error:
        raise damaged(model.name, f"its weights do not fit its card: {reason(error)}") from error
    return network.float().eval()
