"""Rounding the first layer's weights so that their errors cancel.

Neighbouring pixels and bands are nearly equal, and far from zero. Errors of plain rounding add up
over them, and cost more accuracy than those of all the other layers.
"""

from collections.abc import Iterable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from rscount.imagery.pixels import Floats

_DAMPING = 1e-5


def patch_moments(conv: nn.Conv2d, batches: Iterable[Tensor]) -> Floats:
    """The mean products of a convolution's inputs, with a last input of 1 for the bias."""
    patches = torch.cat([functional.unfold(batch, conv.kernel_size, stride=5) for batch in batches])
    inputs = functional.pad(patches.transpose(1, 2).flatten(0, 1).double() / 255, (0, 1), value=1)
    return np.asarray(inputs.T @ inputs / len(inputs))


def round_with_feedback(
    weight: NDArray[np.float32],
    bias: NDArray[np.float32],
    steps: Floats,
    moments: Floats,
    limit: int,
) -> tuple[Floats, Floats]:
    """Whole levels, and the bias for them. Later weights make up for each earlier one's error.

    This is the update of GPTQ (Frantar et al. 2023).
    """
    rest = np.column_stack([weight.reshape(len(weight), -1), bias]) / steps[:, None]
    spread = np.linalg.cholesky(np.linalg.inv(moments + _DAMPING * np.eye(len(moments)))).T
    for column in range(rest.shape[1] - 1):
        error = rest[:, column] - np.rint(rest[:, column]).clip(-limit, limit)
        rest[:, column:] -= np.outer(error / spread[column, column], spread[column, column:])
    return np.rint(rest[:, :-1]).reshape(weight.shape), rest[:, -1] * steps
