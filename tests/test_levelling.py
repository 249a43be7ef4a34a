"""A new model sees every scene at one tone, whatever its brightness, haze or bit depth."""

import numpy as np
import pytest
from drawn import draw, save, scatter, shifted

from rscount.imagery.gathering import open_scenes
from rscount.imagery.tone import share_tone
from rscount.imagery.view import InputSpec, View

RGB = ("red", "green", "blue")
LEVELLED = InputSpec(RGB, 0.5, is_levelled=True)
HAZE = np.array([200, 210, 230])[:, None, None]


def seen(scene, input_spec=LEVELLED):
    view = View(scene, input_spec)
    [pixels] = view.read_windows([view.extent])
    return pixels


@pytest.mark.parametrize(
    "change",
    [
        lambda pixels: (pixels / 4).round().astype("u1"),
        lambda pixels: (0.35 * pixels + 0.65 * HAZE).round().astype("u1"),
        lambda pixels: pixels.astype("u2") * 12 + 100,
        lambda pixels: (pixels / 600).astype("f4"),
    ],
    ids=["dark", "hazy", "12 bits", "reflectance"],
)
def test_copies_in_another_tone_look_the_same(tmp_path, scene, change):
    [clean], [copy] = (
        open_scenes(path, None)
        for path in (scene.path, save(tmp_path / "a.tif", change(scene.pixels)))
    )
    assert np.abs(seen(clean).data.astype(int) - seen(copy).data).mean() < 3
    assert np.median(seen(copy).data) == pytest.approx(115, abs=6)


def test_a_collar_stays_black_and_does_not_set_the_tone(tmp_path, scene):
    framed = np.pad(scene.pixels, ((0, 0), (0, 0), (0, 400)))
    [clean], [copy] = (open_scenes(p, None) for p in (scene.path, save(tmp_path / "a.tif", framed)))
    data, valid = seen(copy)
    assert not data[..., 420:].any()
    assert valid[:, :420].all()
    assert np.abs(seen(clean).data.astype(int) - data[..., :420]).mean() < 3


def test_a_model_that_does_not_level_sees_bytes_as_they_are(scene):
    [opened] = open_scenes(scene.path, None)
    assert (seen(opened, InputSpec(RGB, 0.5)).data == scene.pixels).all()


@pytest.mark.parametrize("input_spec", [LEVELLED, InputSpec(RGB, 0.5)])
def test_chips_of_another_bit_depth_do_not_share_their_folders_tone(tmp_path, input_spec):
    pixels = draw(200, 200, scatter(200, 200)).astype("u2")
    for number, gain in enumerate((16, 16, 16, 256, 256)):
        save(tmp_path / "chips" / f"{number}.tif", pixels * gain, transform=shifted(999 * number))
    chips = open_scenes(tmp_path / "chips", None)
    share_tone(chips)
    first, *_, last = (seen(chip, input_spec).data.astype(int) for chip in chips)
    assert np.abs(first - last).max() <= 1
    assert first.std() > 20
