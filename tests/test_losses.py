"""Each loss against a small case worked out from the paper's equation in plain Python."""

import math
from itertools import combinations, permutations

import numpy as np
import pytest
import torch

from rscount.network.distillation import feature_loss, relation_loss
from rscount.network.heads import Maps
from rscount.network.point_losses import peak_loss, proposal_loss
from rscount.network.targets import POINT, Targets


def labels_at(xy):
    points = np.zeros(len(xy), POINT)
    points["xy"], points["weight"] = np.reshape(xy, (-1, 2)), 1
    return points


def groups(seed, sides=(8, 4, 2)):
    """Two images in three groups of 2, 3 and 4 channels."""
    generator = torch.Generator().manual_seed(seed)
    return [
        torch.rand(2, 2 + n, side, side, generator=generator).double()
        for n, side in enumerate(sides)
    ]


def pixels(image):
    """One image's group, max-pooled to 2×2, as four channel vectors."""
    step = image.shape[-1] // 2
    return [
        [float(band[y : y + step, x : x + step].max()) for band in image]
        for y in (0, step)
        for x in (0, step)
    ]


def dot(a, b):
    return sum(x * y for x, y in zip(a, b, strict=True))


def cosine(a, b):
    return dot(a, b) / math.sqrt(dot(a, a) * dot(b, b))


def softmax(row):
    return [math.exp(value) / sum(map(math.exp, row)) for value in row]


def over_pairs_and_images(distance):
    """Summed over the pairs of groups and averaged over the two images."""
    student, teacher = groups(0), groups(1)
    return (
        sum(
            distance(
                *[
                    (pixels(branch[i][image]), pixels(branch[j][image]))
                    for branch in (student, teacher)
                ]
            )
            for i, j in combinations(range(3), 2)
            for image in range(2)
        )
        / 2
    )


@pytest.mark.parametrize("kind", ["rir", "rir-scaled"])
def test_relation_in_relation_is_equations_3_and_4(kind):
    def correlation(group):
        scale = math.sqrt(len(group[0])) if kind == "rir-scaled" else 1
        return [softmax([dot(p, q) / scale for q in group]) for p in group]

    def relation(a, b):
        return [correlation(a)[p][q] * correlation(b)[p][q] / 4 for p in range(4) for q in range(4)]

    expected = over_pairs_and_images(
        lambda s, t: sum(abs(x - y) for x, y in zip(relation(*s), relation(*t), strict=True))
    )
    assert float(relation_loss(kind, groups(0), groups(1))) == pytest.approx(expected)


def test_fsp_compares_products_of_channel_vectors():
    def flow(a, b):
        return np.array(
            [
                sum(p[m] * q[n] for p, q in zip(a, b, strict=True)) / 4
                for m in range(len(a[0]))
                for n in range(len(b[0]))
            ]
        )

    expected = over_pairs_and_images(lambda s, t: np.mean((flow(*s) - flow(*t)) ** 2))
    assert float(relation_loss("fsp", groups(0), groups(1))) == pytest.approx(expected)


def test_the_cosine_relation_compares_rows_of_similarities():
    def rows(a, b):
        return np.array(
            [cosine([dot(a[p], q) for q in a], [dot(b[p], q) for q in b]) for p in range(4)]
        )

    expected = over_pairs_and_images(lambda s, t: np.mean((rows(*s) - rows(*t)) ** 2))
    assert float(relation_loss("cosine", groups(0), groups(1))) == pytest.approx(expected)


def test_one_group_has_no_relations():
    assert relation_loss("rir", groups(0)[-1:], groups(1)[-1:]) == 0


def test_the_feature_loss_is_equation_6():
    student = [torch.tensor([1.0, 2.0]).view(1, 2, 1, 1), torch.tensor([3.0, 4.0]).view(1, 2, 1, 1)]
    teacher = [torch.tensor([2.0, 4.0]).view(1, 2, 1, 1), torch.tensor([4.0, 3.0]).view(1, 2, 1, 1)]
    assert float(feature_loss("mse", student, teacher)) == pytest.approx((1 + 4) / 2 + (1 + 1) / 2)
    assert float(feature_loss("cosine", student, teacher)) == pytest.approx(
        0 + (1 - 24 / 25), abs=1e-6
    )


def test_ssim_uses_the_usual_window():
    [a], [b] = groups(0, [11]), groups(1, [11])
    bell = np.exp(-((np.arange(11) - 5) ** 2) / (2 * 1.5**2))
    window = np.outer(bell, bell) / bell.sum() ** 2
    indices = []
    for x, y in zip(a.numpy().reshape(-1, 11, 11), b.numpy().reshape(-1, 11, 11), strict=True):
        mx, my = (window * x).sum(), (window * y).sum()
        vx, vy, cxy = (
            (window * p * q).sum()
            for p, q in ((x - mx, x - mx), (y - my, y - my), (x - mx, y - my))
        )
        indices.append(
            (2 * mx * my + 1e-4) * (2 * cxy + 9e-4) / ((mx**2 + my**2 + 1e-4) * (vx + vy + 9e-4))
        )
    assert float(feature_loss("ssim", [a], [b])) == pytest.approx(1 - np.mean(indices))


def test_the_point_loss_is_equation_7_after_the_cheapest_matching():
    confidence = [0.9, 0.2, 0.6, 0.3]
    offsets = [(1.0, 0.0), (0.0, 2.0), (-1.0, 1.0), (0.5, 0.5)]
    proposals = np.add([(2, 2), (6, 2), (2, 6), (6, 6)], offsets)
    points = [(5.0, 3.0), (7.0, 7.0)]

    def cost(chosen):
        return sum(
            0.05 * math.dist(p, proposals[c]) - confidence[c]
            for p, c in zip(points, chosen, strict=True)
        )

    matched = min(permutations(range(4), 2), key=cost)
    assert matched == (0, 2)  # Not the nearest proposals: confidence counts too.
    classification = (
        -sum(
            math.log(c) if i in matched else 0.5 * math.log(1 - c) for i, c in enumerate(confidence)
        )
        / 4
    )
    location = (
        sum(math.dist(p, proposals[c]) ** 2 for p, c in zip(points, matched, strict=True)) / 2
    )
    empty_crop = -sum(0.5 * math.log(1 - c) for c in confidence) / 4

    logits = torch.tensor([[1 - c for c in confidence], confidence]).log().view(1, 2, 2, 2)
    maps = Maps(
        logits.repeat(2, 1, 1, 1), torch.tensor(offsets).T.reshape(1, 2, 2, 2).repeat(2, 1, 1, 1)
    )
    # The third point is outside the crop, and must not be matched.
    labelled = labels_at([*points, (-3.0, 4.0)])
    loss = proposal_loss(maps, Targets([labelled, labels_at([])], torch.ones(2, 2, 2)))
    assert float(loss) == pytest.approx(
        (classification + 2e-4 * location + empty_crop) / 2, rel=1e-5
    )


def test_the_peak_loss_holds_scores_to_a_gaussian_and_offsets_to_the_point():
    heat = [math.exp(-(dx**2 + 1) / (2 * 3**2)) for dx in (1, -3)]
    entropy = sum(-h * math.log(0.25) - (1 - h) * math.log(0.75) for h in heat)
    location = (heat[0] * (1 + 1) + heat[1] * (3 + 1)) / 4
    maps = Maps(torch.full((1, 1, 1, 2), math.log(1 / 3)), torch.zeros(1, 2, 1, 2))
    loss = peak_loss(maps, Targets([labels_at([(3, 1)])], torch.ones(1, 1, 2)), 3)
    assert float(loss) == pytest.approx(10 * (entropy + 0.4 * location) / 2, rel=1e-5)


@pytest.mark.parametrize(
    "loss", [proposal_loss, lambda maps, targets: peak_loss(maps, targets, 2.5)]
)
def test_unlabelled_cells_teach_nothing(loss):
    logits, known = torch.zeros(1, 2, 4, 8, requires_grad=True), torch.ones(1, 4, 8)
    known[..., 4:] = 0
    loss(Maps(logits, torch.zeros(1, 2, 4, 8)), Targets([labels_at([(5, 5)])], known)).backward()
    assert logits.grad[..., :4].all()
    assert not logits.grad[..., 4:].any()
