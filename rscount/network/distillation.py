"""What the student learns from the teacher.

Groups are the student's adapted ones and the teacher's, shallowest first.
"""

from collections.abc import Callable
from itertools import combinations

import torch
from torch import Tensor
from torch.nn import functional

Groups = list[Tensor]


def feature_loss(kind: str, student: Groups, teacher: Groups) -> Tensor:
    """Eq. 6, or one of Table IV's alternatives, summed over the groups."""
    measure = _FEATURE_MEASURES[kind]
    return torch.stack(
        [measure(s, t.detach()) for s, t in zip(student, teacher, strict=True)]
    ).sum()


def relation_loss(kind: str, student: Groups, teacher: Groups) -> Tensor:
    """Eq. 4, or one of Table III's alternatives, summed over the pairs of groups."""
    relate, measure = _RELATION_MEASURES[kind]
    pairs = zip(relate(student), relate([group.detach() for group in teacher]), strict=True)
    return sum((measure(s, t) for s, t in pairs), student[0].new_zeros(()))


def score_loss(student: Tensor, teacher: Tensor) -> Tensor:
    """How far the student's score maps are from the teacher's."""
    return functional.binary_cross_entropy(student, teacher.detach())


def relation_matrices(groups: Groups, *, scaled: bool = False) -> list[Tensor]:
    """Eq. 3 for each pair of groups: B×HW×HW, at the deepest group's size."""
    attention = [
        (_similarity(pixels) / (pixels.shape[1] ** 0.5 if scaled else 1)).softmax(-1)
        for pixels in _pooled_pixels(groups)
    ]
    return [a * b / a.shape[-1] for a, b in combinations(attention, 2)]


def _pooled_pixels(groups: Groups) -> list[Tensor]:
    """Each group as B×C×HW."""
    side = groups[-1].shape[-1]
    return [functional.max_pool2d(group, group.shape[-1] // side).flatten(2) for group in groups]


def _similarity(pixels: Tensor) -> Tensor:
    return pixels.transpose(1, 2) @ pixels


def _flow_matrices(groups: Groups) -> list[Tensor]:
    pairs = combinations(_pooled_pixels(groups), 2)
    return [a @ b.transpose(1, 2) / a.shape[-1] for a, b in pairs]


def _row_cosines(groups: Groups) -> list[Tensor]:
    pairs = combinations(map(_similarity, _pooled_pixels(groups)), 2)
    return [functional.cosine_similarity(a, b, dim=-1) for a, b in pairs]


def _l1_per_image(student: Tensor, teacher: Tensor) -> Tensor:
    # A mean over the matrix would shrink the term 65,536-fold and switch it off.
    return (student - teacher).abs().sum() / len(student)


def _cosine_distance(student: Tensor, teacher: Tensor) -> Tensor:
    return 1 - functional.cosine_similarity(student, teacher, dim=1).mean()


def _ssim_distance(student: Tensor, teacher: Tensor) -> Tensor:
    """One minus SSIM on each channel: an 11 px Gaussian window, sigma 1.5, range 1."""
    channels, side = student.shape[1], min(11, *student.shape[2:])
    window = (-((torch.arange(side).to(student) - (side - 1) / 2) ** 2) / 4.5).softmax(0)
    across = window.expand(channels, 1, 1, side)

    def blur(x: Tensor) -> Tensor:
        x = functional.conv2d(x, across, groups=channels)
        return functional.conv2d(x, across.transpose(2, 3), groups=channels)

    mean_s, mean_t = blur(student), blur(teacher)
    energy = mean_s**2 + mean_t**2
    variance = blur(student**2 + teacher**2) - energy
    covariance = blur(student * teacher) - mean_s * mean_t
    luminance = (2 * mean_s * mean_t + 0.01**2) / (energy + 0.01**2)
    return 1 - (luminance * (2 * covariance + 0.03**2) / (variance + 0.03**2)).mean()


_Measure = Callable[[Tensor, Tensor], Tensor]
_FEATURE_MEASURES: dict[str, _Measure] = {
    "mse": functional.mse_loss,
    "cosine": _cosine_distance,
    "ssim": _ssim_distance,
}
_RELATION_MEASURES: dict[str, tuple[Callable[[Groups], list[Tensor]], _Measure]] = {
    "rir": (relation_matrices, _l1_per_image),
    "rir-scaled": (lambda groups: relation_matrices(groups, scaled=True), _l1_per_image),
    "fsp": (_flow_matrices, functional.mse_loss),
    "cosine": (_row_cosines, functional.mse_loss),
}
