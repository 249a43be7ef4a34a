"""Seeded properties of tiling, georeferencing, merging and scoring."""

import json
from dataclasses import replace

import numpy as np
import pytest
import rasterio
from drawn import moved
from hypothesis import given
from hypothesis import strategies as st
from rasterio import Affine

from rscount.counting.decoding import AT_SEAM, DETECTION, HALO, INNER, decode
from rscount.counting.merging import merge
from rscount.counting.tiler import Block, Tiler
from rscount.imagery.georeference import LON_LAT, Georeference
from rscount.imagery.pixels import Rect
from rscount.model.file import load_model
from rscount.scoring.metrics import ImageResult, average_precision, balanced_thresholds, tally
from rscount.vector.text_columns import decimals, joined

seeds = st.integers(0, 2**32 - 1)


@given(
    st.integers(1, 9000), st.integers(1, 900), st.integers(1, 1100), st.booleans(), st.booleans()
)
def test_patches_own_every_pixel_exactly_once(width, height, tile, heavy, is_striped):
    extent, owners = Rect(0, 0, width, height), np.zeros((height, width), np.uint8)
    tiler = Tiler(tile, margin=48, stride=16, heavy=heavy)
    blocks = list(tiler.blocks(extent, is_striped=is_striped))
    for _, own, window in blocks:
        owners[own.within(extent)] += 1
        assert window == own.grown(48).clipped(extent)
        assert window.left % 16 == window.top % 16 == 0
    assert (owners == 1).all()
    assert len({block.number for block in blocks}) == len(blocks)
    assert sorted(blocks) == sorted(tiler.blocks(extent, is_striped=not is_striped))


ORIGINS = {
    "EPSG:32633": (500_000, 6_650_000, 0.5),
    "EPSG:4326": (179.999, -17, 5e-6),
    "EPSG:3857": (1_669_792, 8_399_737, 1.0),
    "EPSG:2229": (6_600_000, 1_850_000, 2.0),
}


@given(
    st.sampled_from(list(ORIGINS)),
    st.floats(0, 360),
    st.floats(0.2, 5),
    st.sampled_from([1, -1]),
    seeds,
)
def test_pixel_to_map_to_pixel_returns(crs, angle, aspect, up, seed):
    x, y, size = ORIGINS[crs]
    transform = moved(Affine.rotation(angle), Affine(size, 0, x, 0, up * size * aspect, y))
    with (
        rasterio.MemoryFile() as file,
        file.open("GTiff", 900, 700, 1, crs, transform, "uint8") as raster,
    ):
        georeference = Georeference(raster)
    pixels = np.random.default_rng(seed).random((20, 2)) * (900, 700)
    for through in (None, LON_LAT):
        back = georeference.to_pixels(georeference.to_map(pixels, through), through)
        assert back == pytest.approx(pixels, abs=0.01)


def found(*rows):
    """From (x, y, score, seam role)."""
    points = np.zeros(len(rows), DETECTION)
    for point, (x, y, score, role) in zip(points, rows, strict=True):
        point["xy"], point["score"], point["seam_role"], point["reach"] = (x, y), score, role, 6
    return points


def merged(passes):
    return sorted(map(tuple, np.concatenate(list(merge(passes)))["xy"].tolist()))


@given(seeds)
def test_merging_does_not_depend_on_order(seed):
    rng = np.random.default_rng(seed)
    # Whole pixels and few scores, so that there are ties.
    passes = [
        (number, found(*rng.integers((0, 0, 1, 0), (25, 25, 3, 3), (rng.integers(12), 4))))
        for number in range(4)
    ]
    shuffled = [(passes[i][0], rng.permutation(passes[i][1])) for i in rng.permutation(4)]
    assert merged(shuffled) == merged(passes)


@given(seeds)
def test_points_of_one_pass_are_never_merged(seed):
    xy = np.random.default_rng(seed).random((15, 2)) * 8
    ours = found(*((x, y, 0.9, AT_SEAM) for x, y in xy))
    halo_points = found(*((x + 0.2, y, 0.95, HALO) for x, y in xy))
    assert merged([(0, ours), (1, halo_points)]) == sorted(map(tuple, xy.tolist()))


@pytest.mark.parametrize(
    ("places", "kept"),
    [
        ((AT_SEAM, AT_SEAM), 1),
        ((AT_SEAM, HALO), 1),
        ((HALO, HALO), 1),
        ((HALO,), 0),
        ((AT_SEAM,) * 4, 1),
    ],
)
def test_an_object_on_a_seam_is_kept_once_whoever_claims_it(places, kept):
    assert (
        len(merged((n, found((255 + n / 2, 256, 0.9, place))) for n, place in enumerate(places)))
        == kept
    )


def test_a_close_pair_across_a_seam_stays_two():
    left = found((254, 9, 0.9, AT_SEAM), (258, 9, 0.7, HALO))
    right = found((254.1, 9, 0.9, HALO), (258.1, 9, 0.7, AT_SEAM))
    assert merged([(0, left), (1, right)]) == [(254, 9), (258.1, 9)]


def decoded(model, scores, offsets, **changes):
    patch = Rect(0, 0, 4 * scores.shape[2], 4 * scores.shape[1])
    card = replace(load_model(model).card, **changes)
    maps = {"scores": scores, "offsets": offsets}
    return decode(maps, Block(0, patch, patch), patch, card, np.float32([0.5]))["xy"].tolist()


def test_a_patch_holds_any_number_of_points(model):
    scores, offsets = np.zeros((1, 64, 64), np.float32), np.zeros((2, 64, 64), np.float32)
    assert len(decoded(model, scores + 0.9, offsets, decoder="proposals")) == 4096
    scores[:, ::2, ::2] = 0.9
    assert len(decoded(model, scores, offsets)) == 1024
    scores[:] = 0
    scores[:, 5:7, 5:7] = 0.9
    assert decoded(model, scores, offsets) == [[22, 22]]


@pytest.mark.parametrize(("pull", "points"), [(2, [[24, 22]]), (-1, [[21, 22], [27, 22]])])
def test_neighbouring_cells_are_one_object_only_if_they_point_at_one_place(model, pull, points):
    scores, offsets = np.zeros((1, 16, 16), np.float32), np.zeros((2, 16, 16), np.float32)
    scores[0, 5, 5:7], offsets[0, 5, 5:7] = (0.9, 0.8), (pull, -pull)
    assert decoded(model, scores, offsets) == points


def image_result(points, labels):
    passes = [(0, found(*((x, 0, score, INNER) for x, score in points)))]
    return ImageResult(
        passes,
        np.array([(x, 0.0) for x in labels]).reshape(-1, 2),
        np.zeros(len(labels), int),
        np.full(2, 10.0),
    )


def test_matching_is_one_to_one_inclusive_and_as_large_as_can_be():
    # The surest point is nearest to 10, but only by taking 0 does it leave a label for the other.
    image_results = [
        image_result([(8, 0.9), (20, 0.8), (21, 0.7)], [0, 10]),
        image_result([], [5, 50, 90]),
        image_result([(1, 0.6)], []),
    ]
    scores = tally(image_results, [0.5]).scores()
    assert (scores["precision"], scores["recall"]) == (2 / 4, 2 / 5)
    assert scores["mae"] == pytest.approx((1 + 3 + 1) / 3)
    assert scores["rmse"] == pytest.approx(((1 + 9 + 1) / 3) ** 0.5)


def test_average_precision_and_the_balanced_threshold():
    image_results = [image_result([(0, 0.9), (500, 0.8), (100, 0.6), (600, 0.2)], [0, 100, 200])]
    assert average_precision(image_results, 1) == pytest.approx((1 + 2 / 3) / 3)
    assert balanced_thresholds(image_results, 1) == pytest.approx((0.4025,))


@given(st.lists(st.floats(-1e9, 1e9), min_size=1), st.integers(1, 8))
def test_numbers_are_written_as_python_writes_them(values, places):
    text = joined([decimals(np.array(values), places), b" "], len(values)).decode().split()
    assert [json.loads(word) for word in text] == pytest.approx(
        values, abs=0.51 * 10**-places, rel=1e-15
    )
    assert all(len(word.partition(".")[2]) == places for word in text)
