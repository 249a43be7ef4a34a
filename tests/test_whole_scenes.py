"""A count is of the whole scene, or there is none. These tests need no torch."""

import logging
import os
import random
import shutil
import traceback
from pathlib import Path

import numpy as np
import pytest
import rasterio
from drawn import (
    TRANSFORM,
    assert_refused,
    assert_same_points,
    draw,
    moved,
    pixels_of,
    run,
    run_json,
    save,
    scatter,
    shifted,
    write,
)
from mosaics import save_vrt
from range_server import CUT_SHORT, NO_REPLY, fail, serve_folder
from rasterio import Affine

import rscount
from rscount.counting.spool import Spool
from rscount.errors import SceneError

CHIP, HEIGHT, CHIPS = 400, 1100, 3
POINTS = scatter(CHIP * CHIPS, HEIGHT, seed=5, spacing=50)
PIXELS = draw(CHIP * CHIPS, HEIGHT, POINTS, seed=5)
LAYOUTS = {
    "strips.tif": {},
    "tiles.tif": {"tiled": True},
    "deflate.tif": {"tiled": True, "compress": "deflate"},
}
SMALL_BLOCKS = {"threads": 2, "tile_size": 64}


def save_chips(folder, names="abc"):
    return [
        save(folder / f"{name}.tif", PIXELS[:, :, left : left + CHIP], transform=shifted(left))
        for name, left in zip(names, range(0, CHIP * CHIPS, CHIP), strict=True)
    ]


def cut(path, share):
    os.truncate(path, int(os.path.getsize(path) * share))


def add_mask(path, shown, internal):
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=internal), rasterio.open(path, "r+") as raster:
        raster.write_mask(shown)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    save_chips(folder)
    for name, options in LAYOUTS.items():
        save(folder / name, PIXELS, **options)
    with serve_folder(folder) as server:
        yield server


@pytest.fixture
def server(site, monkeypatch):
    settings = {
        "no_proxy": "127.0.0.1",
        "GDAL_HTTP_RETRY_DELAY": "0.01",
        "AWS_S3_ENDPOINT": site.host,
        "AWS_HTTPS": "NO",
        "AWS_VIRTUAL_HOSTING": "FALSE",
        "AWS_NO_SIGN_REQUEST": "YES",
        "AWS_EC2_METADATA_DISABLED": "true",
        "CPL_AWS_AUTODETECT_EC2": "NO",
    }
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    fail(site)
    return site


def assert_whole(result):
    assert_same_points(pixels_of(result), POINTS)


def whole_or_refused(count, scene):
    """Whether it was refused."""
    try:
        assert_whole(count(scene, "points.csv", **SMALL_BLOCKS))
    except SceneError:
        assert not Path("points.csv").exists()
        return True
    return False


@pytest.mark.parametrize("seed", range(int(os.environ.get("RSCOUNT_TEST_SEEDS", 24))))
def test_a_failed_reply_gives_the_whole_count_or_none(count, server, seed):
    rng = random.Random(seed)
    name = [*LAYOUTS, "mosaic"][seed % 4]
    scene = f"{server.root}/{name}"
    if name == "mosaic":
        scene = save_vrt("m.vrt", [f"/vsicurl/{server.root}/{n}.tif" for n in "abc"], CHIP, HEIGHT)
    count(scene, "clean.csv", **SMALL_BLOCKS)
    fault, times = rng.choice([CUT_SHORT, NO_REPLY, 503, 403]), rng.choice([1, 1, 4, 10_000])
    fail(server, fault, rng.randrange(server.requests.value), times)
    if whole_or_refused(count, scene):
        fail(server)
        assert_whole(count(scene, "points.csv", resume=True, **SMALL_BLOCKS))


@pytest.mark.parametrize("seed", range(10))
def test_a_damaged_source_gives_no_count_and_is_resumed_once_mended(tmp_path, count, seed):
    rng = random.Random(seed)
    chips = save_chips(tmp_path)
    scene = save_vrt("inner.vrt", [chip.name for chip in chips], CHIP, HEIGHT)
    if seed % 2:
        scene = save_vrt("outer.vrt", ["inner.vrt"], CHIP * CHIPS, HEIGHT)
    victim = rng.choice(chips)
    content = victim.read_bytes()
    if seed % 3:
        cut(victim, rng.uniform(0, 0.999))
    else:
        victim.unlink()
    assert whole_or_refused(count, scene)
    victim.write_bytes(content)
    assert_whole(count(scene, "points.csv", resume=True, **SMALL_BLOCKS))


def test_an_unshared_source_that_failed_once_is_not_skipped_later(tmp_path, count):
    chips = save_chips(tmp_path)
    vrt = save_vrt("m.vrt", [chip.name for chip in chips], CHIP, HEIGHT)
    write(vrt, vrt.read_text().replace("relativeToVRT", 'shared="0" relativeToVRT'))
    chips[2].unlink()
    assert whole_or_refused(count, vrt)
    assert whole_or_refused(count, vrt)


@pytest.mark.parametrize(
    ("name", "driver"),
    [
        ("s.tif", "GTiff"),
        ("s.dat", "ENVI"),
        ("s.bil", "EHdr"),
        ("s.ers", "ERS"),
        ("s.img", "HFA"),
        ("s.pix", "PCIDSK"),
    ],
)
@pytest.mark.parametrize("in_a_vrt", [False, True])
def test_a_lost_tail_gives_no_count(tmp_path, count, name, driver, in_a_vrt):
    save(tmp_path / name, PIXELS, driver=driver)
    file = max(tmp_path.iterdir(), key=os.path.getsize)
    content = file.read_bytes()
    scene = save_vrt("m.vrt", [name], CHIP * CHIPS, HEIGHT) if in_a_vrt else name
    cut(file, random.Random(name).uniform(0.55, 0.98))
    assert whole_or_refused(count, scene)
    file.write_bytes(content)
    assert_whole(count(scene, "points.csv", resume=True, **SMALL_BLOCKS))


def test_a_raw_band_of_a_vrt_that_is_cut_short(tmp_path, model, scene):
    scene.pixels[0].tofile("band.raw")
    write(
        tmp_path / "raw.vrt",
        """<VRTDataset rasterXSize="420" rasterYSize="330">
        <VRTRasterBand dataType="Byte" band="1" subClass="VRTRawRasterBand">
        <SourceFilename relativeToVRT="1">band.raw</SourceFilename>
        </VRTRasterBand></VRTDataset>""",
    )
    run_json("predict", "raw.vrt", "--model", model, "--gsd", 0.5)
    cut("band.raw", 0.9)
    assert_refused(
        run("predict", "raw.vrt", "--model", model, "--gsd", 0.5), "band.raw", "138,600 bytes"
    )


@pytest.mark.parametrize(
    ("kind", "name"),
    [("zip", "/vsizip/a.zip/s.dat"), ("tar", "/vsitar/a.tar/s.dat")],
)
def test_a_raw_file_that_is_cut_short_in_an_archive(tmp_path, model, scene, kind, name):
    (tmp_path / "envi").mkdir()
    raw = save(tmp_path / "envi" / "s.dat", scene.pixels, driver="ENVI")
    cut(raw, 0.7)
    shutil.make_archive("a", kind, "envi")
    assert_refused(run("predict", name, "--model", model), "s.dat", "415,800 bytes")
    save(raw, scene.pixels, driver="ENVI")
    shutil.make_archive("whole", kind, "envi")
    whole = run_json("predict", name.replace("/a.", "/whole."), "--model", model)
    assert whole["count"] == len(scene.points)


def test_a_remote_envi_file_is_refused(model, scene, server):
    save(server.folder / "envi.dat", scene.pixels, driver="ENVI")
    assert_refused(run("predict", server.root + "/envi.dat", "--model", model), "Download it")


@pytest.mark.parametrize("internal", [True, False])
def test_a_mask_that_is_cut_off_is_not_dropped(tmp_path, model, scene, internal):
    path = save(tmp_path / "s.tif", scene.pixels)
    size = path.stat().st_size
    add_mask(path, scene.pixels[0] > 100, internal)
    os.truncate(*((path, size + 4) if internal else ("s.tif.msk", 20)))
    assert_refused(run("predict", path, "--model", model), "s.tif")


def test_listening_to_gdal_leaves_the_programs_log_as_it_was(count, scene):
    count(scene.path)
    logger = logging.getLogger("rasterio._env")
    assert (logger.level, logger.filters) == (logging.NOTSET, [])


@pytest.mark.parametrize("query", ["", "?signature=1"])
def test_a_remote_mask_is_used_or_the_count_fails(count, scene, server, query):
    shown = np.ones((330, 420), bool)
    shown[:170] = False
    add_mask(save(server.folder / "masked.tif", scene.pixels), shown, internal=False)
    url = f"{server.root}/masked.tif{query}"
    assert_same_points(pixels_of(count(url)), scene.points[scene.points[:, 1] > 170])
    for fault in (503, NO_REPLY, CUT_SHORT):
        fail(server, fault, ending=".msk")
        with pytest.raises(SceneError, match="masked"):
            count(url)


@pytest.mark.parametrize("ending", [".aux.xml", ".wld"])
def test_a_remote_georeference_is_used_or_the_count_fails(count, scene, server, ending):
    save(server.folder / "picture.png", scene.pixels, driver="PNG", worldfile="YES")
    if ending == ".wld":
        (server.folder / "picture.png.aux.xml").unlink()
    assert count(server.root + "/picture.png").scenes[0].coordinates.startswith("map")
    fail(server, 503, ending=ending)
    with pytest.raises(SceneError, match="503"):
        count(server.root + "/picture.png")


@pytest.mark.parametrize("state", ["fresh", "older", "newer", "internal", "in a vrt"])
def test_stale_overviews_are_not_counted(tmp_path, count, scene, caplog, state):
    def enlarged(pixels):
        return pixels[:, :200, :200].repeat(4, 1).repeat(4, 2)

    old = scene.pixels if state == "fresh" else draw(200, 200, scatter(200, 200, 1, spacing=45), 1)
    path = save(tmp_path / "s.tif", enlarged(old), transform=moved(Affine.scale(0.25)), tiled=True)
    with rasterio.Env(TIFF_USE_OVR=state != "internal"), rasterio.open(path, "r+") as raster:
        raster.build_overviews([2])
    if state != "fresh":
        with rasterio.open(path, "r+") as raster:
            raster.write(enlarged(scene.pixels))
    if state != "internal":
        time = path.stat().st_mtime + (-60 if state == "older" else 60)
        os.utime("s.tif.ovr", (time, time))
    if state == "in a vrt":
        path = save_vrt("m.vrt", ["s.tif"], 800, 800)
    with caplog.at_level(logging.INFO, "rscount"):
        found = pixels_of(count(path, scale=0.25)) / 4
    assert_same_points(found[(found < 198).all(1)], scene.points[(scene.points < 198).all(1)])
    assert ("overviews" in caplog.text) == (state != "fresh")


def test_a_coarser_vrt_does_not_read_its_sources_stale_overviews(tmp_path, model, scene):
    fine = scene.pixels.repeat(2, 1).repeat(2, 2)
    path = save(tmp_path / "s.tif", fine[:, ::-1], transform=moved(Affine.scale(0.5)))
    with rasterio.Env(TIFF_USE_OVR=True), rasterio.open(path, "r+") as raster:
        raster.build_overviews([2])
    with rasterio.open(path, "r+") as raster:
        raster.write(fine)
    os.utime("s.tif.ovr", (0, 0))
    vrt = save_vrt("m.vrt", ["s.tif"], 420, 330)
    text = vrt.read_text().replace('"420" ySize="330"/><Dst', '"840" ySize="660"/><Dst')
    write(vrt, text.replace('XSize="420" RasterYSize="330"', 'XSize="840" RasterYSize="660"'))
    assert_refused(run("predict", vrt, "--model", model), "s.tif.ovr")
    os.remove("s.tif.ovr")
    assert run_json("predict", vrt, "--model", model)["count"] == len(scene.points)


def stop_after_a_block(monkeypatch, *command):
    add = Spool.add

    def add_and_stop(*arguments):
        add(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Spool, "add", add_and_stop)
        done = run(*command)
        assert done.exit_code == 130, done.output


@pytest.mark.parametrize("form", ["s3://bucket/", "/vsis3/bucket/", "/vsicurl/{root}/bucket/"])
def test_resume_tells_remote_scenes_of_one_size_apart(model, scene, server, monkeypatch, form):
    for name in ("one.tif", "two.tif"):
        save(server.folder / "bucket" / name, scene.pixels)
    folder = form.format(root=server.root)
    options = ["--model", model, "-o", "points.csv", "--tile-size", 32, "--resume"]
    stop_after_a_block(monkeypatch, "predict", folder + "one.tif", *options)
    assert_refused(run("predict", folder + "two.tif", *options), "have changed")
    save(server.folder / "bucket" / "one.tif", scene.pixels[:, ::-1])
    assert_refused(run("predict", folder + "one.tif", *options), "have changed")
    save(server.folder / "bucket" / "one.tif", scene.pixels)
    assert run_json("predict", folder + "one.tif", *options)["count"] == len(scene.points)


def test_resume_sees_a_change_in_a_nested_vrts_source(tmp_path, model, scene, monkeypatch):
    save(tmp_path / "s.tif", scene.pixels)
    save_vrt("outer.vrt", [save_vrt("inner.vrt", ["s.tif"], 420, 330)], 420, 330)
    command = ["predict", "outer.vrt", "--model", model, "-o", "points.csv", "--resume"]
    stop_after_a_block(monkeypatch, *command)
    save(tmp_path / "s.tif", scene.pixels[:, ::-1])
    assert_refused(run(*command), "have changed")


def test_a_vrt_whose_signatures_expired_resumes_with_new_ones(count, server, caplog):
    def signed(token):
        login = f"/vsicurl/http://me:PASSWORD@{server.host}"
        return save_vrt("m.vrt", [f"{login}/{n}.tif?sig={token}" for n in "abc"], CHIP, HEIGHT)

    count(signed("OLD/TOKEN"), "clean.csv", **SMALL_BLOCKS)
    fail(server, 403, server.requests.value - 2)
    with pytest.raises(SceneError, match="resume=True") as caught:
        count("m.vrt", "points.csv", **SMALL_BLOCKS)
    shown = "".join(traceback.format_exception(caught.value, limit=0))
    assert "TOKEN" not in shown
    assert "PASSWORD" not in shown
    fail(server)
    with caplog.at_level(logging.INFO, "rscount"):
        assert_whole(count(signed("NEW"), "points.csv", resume=True, **SMALL_BLOCKS))
    assert "Resuming" in caplog.text


@pytest.mark.parametrize("cure", ["mend", "remove", "rename"])
def test_a_bad_chip_costs_no_other_scenes_blocks(tmp_path, model, scene, cure):
    for index, name in enumerate("bcd"):
        save(tmp_path / "in" / f"{name}.tif", scene.pixels, transform=shifted(1000 * index))
    cut("in/d.tif", 0.7)
    command = ["predict", "in", "--model", model, "-o", "points.csv", "--threads", 1]
    assert_refused(run(*command), "d.tif")
    os.remove("in/d.tif")
    if cure != "remove":  # As a.tif, it takes the first place from the finished scenes.
        path = tmp_path / "in" / ("d.tif" if cure == "mend" else "a.tif")
        save(path, scene.pixels[:, :, :200], transform=shifted(2000))
    assert "Resuming after 2 finished blocks" in run(*command, "--resume").stderr
    shutil.move("points.csv", "resumed.csv")
    run_json(*command)
    assert Path("resumed.csv").read_text() == Path("points.csv").read_text()


def test_an_unforeseen_error_leaves_the_run_resumable(count, scene, monkeypatch, caplog):
    with monkeypatch.context() as patch:
        patch.setattr("rscount.api.predict.tally_scenes", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            count(scene.path, "points.csv")
    with caplog.at_level(logging.INFO, "rscount"):
        assert count(scene.path, "points.csv", resume=True).count == len(scene.points)
    assert "Resuming" in caplog.text


def test_a_failure_before_the_first_block_leaves_nothing(tmp_path, model, scene):
    cut(save(tmp_path / "s.tif", scene.pixels, transform=TRANSFORM), 0.5)
    with pytest.raises(SceneError):
        rscount.predict("s.tif", "points.csv", model=model)
    assert os.listdir() == ["s.tif"]
