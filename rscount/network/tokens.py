"""The paper's feature loss (Eq. 6) for a DINOv2 teacher, whose features are its tokens.

They tell the student what kind of ground it sees everywhere, not only where the objects are.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

CHANNELS = 64
"""Of a token as the student is taught it. As bytes, that is one for each pixel of ground."""
_SAMPLE = 8000
"""Tokens that are enough to find that many principal axes."""
_BYTE_STEPS = 127


class TokenSummary:
    """Shortens tokens to their principal axes."""

    def __init__(self, examples: Tensor) -> None:
        """`examples` are tokens along the last axis."""
        rows = examples.flatten(0, -2)
        sample = rows[:: 1 + len(rows) // _SAMPLE].float()
        self._mean = sample.mean(0)
        variances, axes = torch.linalg.eigh((sample - self._mean).T.cov())
        # Halfway to equal spreads: the first few axes must not drown the rest, nor noise all.
        kept = (axes / variances.clamp(min=1e-6) ** 0.25)[:, -CHANNELS:]
        self._axes = functional.pad(kept, (0, CHANNELS - kept.shape[1]))

    def __call__(self, tokens: Tensor) -> Tensor:
        """Their directions, as signed bytes along the last axis."""
        short = (tokens.cpu().float() - self._mean) @ self._axes
        return (functional.normalize(short, dim=-1) * _BYTE_STEPS).round().to(torch.int8)


class TokenAdapter(nn.Module):
    """From the student's deeper groups to tokens (Eq. 2). It is dropped after training."""

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        self.readers = nn.ModuleList(nn.Conv2d(width, CHANNELS, 1) for width in widths[1:])

    def forward(self, groups: Sequence[Tensor]) -> Tensor:
        """Of the size of the second group, which has a cell for each token."""
        *finer, total = (read(g) for read, g in zip(self.readers, groups[1:], strict=True))
        for each in reversed(finer):
            total = each + functional.interpolate(total, scale_factor=2.0)
        return torch.as_tensor(total)


def token_loss(adapted: Tensor, tokens: Tensor) -> Tensor:
    """The cosine distance, over all cells. Those where `tokens` are zero add nothing."""
    is_known = tokens.any(1)
    likeness = functional.cosine_similarity(adapted.float(), tokens, dim=1)
    return ((1 - likeness) * is_known).mean()
