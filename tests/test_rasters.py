"""Rasters as users have them. Each must give the objects' places, or a clear refusal."""

import os
import subprocess
import sys
from pathlib import Path

import geopandas
import numpy as np
import pyproj
import pytest
import rasterio
import rasterio.shutil
import rasterio.warp
from drawn import (
    GSD,
    TRANSFORM,
    UTM,
    assert_refused,
    assert_same_points,
    draw,
    map_points,
    moved,
    on_map,
    pixels_of,
    run,
    run_json,
    save,
    save_picture,
    scatter,
    shifted,
    write,
)  # fmt: skip
from PIL import Image
from rasterio import Affine
from rasterio.control import GroundControlPoint
from rasterio.rpc import RPC

import rscount
from rscount.imagery import view
from rscount.imagery.scene import Scene


def assert_counts_the_scene(result, scene, within=0.75):
    assert_same_points(map_points(result.points), on_map(scene.points), within)
    assert result.area_km2 == pytest.approx(scene.km2, rel=0.01)


@pytest.mark.parametrize("tile_size", [32, 64, 100, 256, 1024])
def test_objects_on_seams_and_corners_are_found_once(tmp_path, count, tile_size):
    # Every block's border is a multiple of 32.
    crossings = [(x, y) for x in range(32, 600, 32) for y in range(32, 860, 64)]
    pairs = [(256 + side, y) for y in range(64, 860, 64) for side in (-6, 6)]
    points = np.array(crossings + pairs, float)
    points += np.random.default_rng(0).uniform(-0.4, 0.4, points.shape)
    result = count(save(tmp_path / "seams.tif", draw(620, 880, points)), tile_size=tile_size)
    assert_same_points(pixels_of(result), points, within=2)


def test_objects_at_all_four_borders(tmp_path, count):
    points = [(3, 60), (298, 60), (150, 3), (150, 200), (4, 4), (297, 199)]
    found = pixels_of(count(save(tmp_path / "odd.tif", draw(301, 203, points))))
    assert_same_points(found, points, within=2)
    assert ((found > 0) & (found < (301, 203))).all()


@pytest.mark.parametrize("size", [(1, 1), (56, 67), (40, 3000)])
def test_tiny_and_thin_scenes(tmp_path, count, size):
    points = scatter(*size)
    assert_same_points(pixels_of(count(save(tmp_path / "thin.tif", draw(*size, points)))), points)


LAYOUTS = {
    "striped.tif": {},
    "one-strip.tif": {"blockysize": 330, "compress": "lzw"},
    "band-interleaved.tif": {"interleave": "band"},
    "big.tif": {"bigtiff": "yes"},
    "cog.tif": {"driver": "COG", "blocksize": 128},
    "mosaic.vrt": {"driver": "VRT"},
    "lossless.jp2": {"driver": "JP2OpenJPEG", "reversible": "yes", "quality": 100},
    "world.png": {"driver": "PNG", "worldfile": "yes"},
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_every_layout_of_the_same_pixels_gives_the_same_points(count, scene, name):
    rasterio.shutil.copy(scene.path, name, **{"driver": "GTiff"} | LAYOUTS[name])
    found, clean = (count(path, tile_size=32).points for path in (name, scene.path))
    assert found.drop(columns="scene").equals(clean.drop(columns="scene"))


def test_a_jpeg_with_only_a_world_file_keeps_its_coordinates(tmp_path, model, scene):
    save_picture(tmp_path / "photo.jpg", scene.pixels, quality=95)
    write(tmp_path / "photo.jgw", "0.5\n0\n0\n-0.5\n500000.25\n6649999.75\n")
    assert "No CRS" in run("predict", "photo.jpg", "--model", model, "-o", "points.gpkg").stdout
    assert_same_points(
        geopandas.read_file("points.gpkg").get_coordinates(), on_map(scene.points), 0.75
    )


def left_part(scene, edge=205):
    """A mask of the scene's left part, cut clear of any disc, and the points in it."""
    mask = np.zeros(scene.pixels.shape[1:], np.uint8)
    edge = next(x for x in range(edge, 420) if np.abs(scene.points[:, 0] - x).min() > 6)
    mask[:, :edge] = 255
    return mask, scene.points[scene.points[:, 0] < edge]


@pytest.mark.parametrize("kind", ["rgba", "untagged", "six bands", "internal", "msk", "16 bits"])
def test_masks_hide_ground(tmp_path, count, scene, kind):
    (mask, points), path, rgb = left_part(scene), tmp_path / "masked.tif", ["red", "green", "blue"]
    if kind in ("internal", "msk"):
        with (
            rasterio.Env(GDAL_TIFF_INTERNAL_MASK=kind == "internal"),
            rasterio.open(save(path, scene.pixels), "r+") as raster,
        ):
            raster.write_mask(mask)
    elif kind == "six bands":
        bands = np.stack([*scene.pixels, *scene.pixels[:2], mask])
        save(path, bands, tags=[*rgb, "undefined", "undefined", "alpha"])
    else:
        bands = np.stack([*scene.pixels, mask])
        bands = bands.astype(np.uint16) * 257 if kind == "16 bits" else bands
        save(path, bands, tags=[*rgb, "undefined" if kind == "untagged" else "alpha"])
    result = count(path)
    assert_same_points(pixels_of(result), points)
    assert result.area_km2 == pytest.approx(scene.km2 * (mask > 0).mean(), rel=0.002)


def test_a_four_band_model_refuses_a_mask_as_its_fourth_band(tmp_path, four_band_model, scene):
    save(tmp_path / "rgba.tif", np.stack([*scene.pixels, left_part(scene)[0]]))
    assert_refused(run("predict", "rgba.tif", "--model", four_band_model), "mask in band 4")


@pytest.mark.parametrize("scale", [None, 0.9])
def test_near_infrared_tagged_as_alpha_is_data(tmp_path, count, four_band_model, scene, scale):
    infrared = scene.pixels[1] * (left_part(scene)[0] > 0)
    path = save(
        tmp_path / "naip.tif",
        np.stack([*scene.pixels, infrared]),
        tags=["red", "green", "blue", "alpha"],
    )
    assert_counts_the_scene(count(path, scale=scale), scene)
    assert rscount.predict(path, model=four_band_model).scenes[0].bands == (1, 2, 3, 4)


@pytest.mark.parametrize(
    ("dtype", "gain", "fill", "nodata"),
    [
        ("uint8", 1, 0, 0),
        ("uint8", 1, 0, None),
        ("uint8", 1, 255, None),
        ("uint8", 1, 128, None),
        ("uint8", 1, 255, 255),
        ("uint16", 16, 65535, None),
        ("uint16", 8, 0, None),
        ("int16", 16, -9999, -9999),
        ("float32", 1 / 255, np.nan, None),
        ("float32", 1 / 255, -3.4e38, None),
    ],
)
def test_a_collar_holds_no_points_and_no_area(tmp_path, count, scene, dtype, gain, fill, nodata):
    values = (scene.pixels * float(gain)).astype(dtype)
    padded = np.pad(values, ((0, 0), (830, 25), (70, 130)), constant_values=fill)
    path = save(tmp_path / "collar.tif", padded, transform=shifted(-70, -830), nodata=nodata)
    assert_counts_the_scene(count(path), scene)


def test_empty_blocks_never_reach_the_network(tmp_path, count, monkeypatch):
    path = save(tmp_path / "void.tif", np.zeros((3, 900, 900), np.uint8))
    monkeypatch.setattr("rscount.counting.engine.decode", None)
    with pytest.raises(rscount.RscountError, match="no ground"):
        count(path)


def test_white_roofs_black_shadows_and_one_dark_band_are_ground(tmp_path, count, scene):
    pixels = scene.pixels.copy()
    pixels[:, 100:200, :40] = 255
    pixels[:, 100:120, 100:120] = 0
    assert count(save(tmp_path / "roof.tif", pixels)).area_km2 == count(scene.path).area_km2
    pixels = scene.pixels.copy()
    pixels[2][pixels[2] < 60] = 0  # The discs' blue among it.
    assert_counts_the_scene(count(save(tmp_path / "dark.tif", pixels, nodata=0)), scene)


@pytest.mark.parametrize(
    ("dtype", "gain"), [("uint16", 8), ("uint16", 16), ("uint16", 1), ("float32", 1 / 255)]
)
def test_deep_values_get_one_stretch_for_the_whole_scene(tmp_path, count, scene, dtype, gain):
    path = save(tmp_path / "deep.tif", (scene.pixels * float(gain)).astype(dtype))
    whole, tiled = count(path), count(path, tile_size=32)
    assert_counts_the_scene(whole, scene)
    assert_same_points(pixels_of(tiled), pixels_of(whole), within=0.2)


def test_a_palette_is_expanded(tmp_path, count, scene):
    picture = Image.fromarray(scene.pixels.transpose(1, 2, 0)).quantize(
        256, Image.Quantize.MAXCOVERAGE
    )
    with rasterio.open(save(tmp_path / "palette.tif", np.asarray(picture)[None]), "r+") as raster:
        raster.write_colormap(
            1, dict(enumerate(map(tuple, np.reshape(picture.getpalette(), (-1, 3)))))
        )
    assert_counts_the_scene(count("palette.tif"), scene)


def test_bands_are_mapped_by_colour_or_by_option(tmp_path, model, count, scene):
    assert count(save(tmp_path / "grey.tif", scene.pixels[:1])).scenes[0].bands == (1, 1, 1)
    bgr = save(
        tmp_path / "bgr.tif",
        scene.pixels[::-1],
        tags=["blue", "green", "red"],
        photometric="minisblack",
    )
    assert count(bgr).classes["red"] == len(scene.points)
    assert count(bgr, bands=(1, 2, 3)).classes["red"] == 0
    with rasterio.open(save(tmp_path / "described.tif", scene.pixels[::-1]), "r+") as raster:
        raster.descriptions = ("Blue", "Green", "Red")
    assert count("described.tif").classes["red"] == len(scene.points)
    save(tmp_path / "eight.tif", scene.pixels[[1, 2, 1, 1, 0, 0, 1, 1]])
    assert_refused(run("predict", "eight.tif", "--model", model), "8 data band", "--bands")
    assert_counts_the_scene(count("eight.tif", bands=(5, 3, 2)), scene)


def warp(path, scene, crs, grid=None):
    bounds = rasterio.transform.array_bounds(330, 420, TRANSFORM)
    transform, width, height = grid or rasterio.warp.calculate_default_transform(
        UTM, crs, 420, 330, *bounds
    )
    pixels = np.zeros((3, height, width), np.uint8)
    rasterio.warp.reproject(
        scene.pixels, pixels, TRANSFORM, src_crs=UTM, dst_transform=transform, dst_crs=crs,
        resampling=rasterio.warp.Resampling.cubic,
    )  # fmt: skip
    return save(path, pixels, crs, transform, nodata=0)


@pytest.mark.parametrize(
    "crs",
    [
        "EPSG:4326",
        "EPSG:3857",
        "+proj=utm +zone=33 +datum=WGS84 +units=us-ft",
        "+proj=laea +lat_0=59 +lon_0=11 +datum=WGS84",
        "EPSG:32633+5773",
    ],
)
def test_any_crs_gives_the_same_ground(tmp_path, count, scene, crs):
    result = count(warp(tmp_path / "warped.tif", scene, crs), "points.geojson")
    assert_counts_the_scene(result, scene, within=1)
    assert_same_points(map_points(geopandas.read_file("points.geojson")), on_map(scene.points), 1)
    if crs == "EPSG:4326":
        across, down = result.scenes[0].pixel_size
        assert down / across == pytest.approx(2, rel=0.01)


def test_rotated_and_south_up_transforms(tmp_path, count, scene):
    turned = moved(Affine.translation(-300, -300), moved(Affine.rotation(25), shifted(210, 165)))
    assert_counts_the_scene(
        count(warp(tmp_path / "turned.tif", scene, UTM, (turned, 600, 600))), scene
    )
    flipped = save(
        tmp_path / "south.tif", scene.pixels[:, ::-1], transform=moved(Affine(1, 0, 0, 0, -1, 330))
    )
    south, north = count(flipped), count(scene.path)
    assert_same_points(map_points(south.points), map_points(north.points), within=1e-6)
    assert_same_points(pixels_of(south), pixels_of(north) * (1, -1) + (0, 330), within=0.02)


@pytest.mark.parametrize("crs", ["EPSG:4326", "EPSG:32660"])
def test_across_the_antimeridian(tmp_path, count, scene, crs):
    step = GSD / 111_000
    transform = Affine(step, 0, 180 - 200 * step, 0, -step, 0.01)
    if crs != "EPSG:4326":
        transform = Affine(GSD, 0, 833_880, 0, -GSD, 1000)
    result = count(save(tmp_path / "fiji.tif", scene.pixels, crs, transform), "points.geojson")
    assert result.area_km2 == pytest.approx(scene.km2, rel=0.01)
    lon, lat = geopandas.read_file("points.geojson").get_coordinates().to_numpy().T
    assert -180 <= lon.min() < -179.99
    assert 179.99 < lon.max() <= 180
    x, y = pyproj.Transformer.from_crs(4326, crs, always_xy=True).transform(lon % 360, lat)
    assert_same_points(np.column_stack([x, y]), on_map(scene.points, transform), 1.5 * transform.a)


def test_ground_control_points_are_used(tmp_path, count, scene):
    corners = [(0, 0), (420, 0), (0, 330), (420, 330)]
    gcps = [GroundControlPoint(row, col, *on_map((col, row))[0]) for col, row in corners]
    assert_counts_the_scene(
        count(save(tmp_path / "gcps.tif", scene.pixels, UTM, None, gcps=gcps)), scene
    )


def test_rpcs_are_used(tmp_path, count, scene):
    degrees = GSD / 111_000
    one, by_lon, by_lat = np.eye(20)[:3]
    # An RPC's sample 0 is the centre of the first pixel.
    rpcs = RPC(
        height_off=100,
        height_scale=50,
        lat_off=1,
        lat_scale=degrees,
        long_off=30,
        long_scale=degrees,
        line_off=0,
        line_scale=1,
        samp_off=0,
        samp_scale=1,
        line_num_coeff=list(-by_lat),
        line_den_coeff=list(one),
        samp_num_coeff=list(by_lon),
        samp_den_coeff=list(one),
    )
    result = count(save(tmp_path / "rpcs.tif", scene.pixels, None, None, rpcs=rpcs))
    expected = (pixels_of(result) - 0.5) * (degrees, -degrees) + (30, 1)
    assert result.count == len(scene.points)
    assert_same_points(map_points(result.points, 4326), expected, within=0.1 * degrees)


def test_without_a_georeference_points_overlay_the_image(tmp_path, model, scene):
    save_picture(tmp_path / "plain.png", scene.pixels)
    result = run("predict", "plain.png", "--model", model, "-o", "points.geojson")
    assert "pixel coordinates" in result.stdout
    points = geopandas.read_file("points.geojson")
    assert not points.crs.is_geographic
    assert_same_points(points.get_coordinates(), scene.points * (1, -1))
    assert run_json("predict", "plain.png", "--model", model)["area_km2"] is None

    Image.open("plain.png").resize((1260, 990)).save("fine.png")
    summary = run_json("predict", "fine.png", "--model", model, "--gsd", GSD / 3)
    assert (summary["count"], summary["area_km2"]) == (len(scene.points), pytest.approx(scene.km2))


@pytest.mark.parametrize("gsd", [0.04, 0.137, 0.31, 0.83])
@pytest.mark.parametrize("kind", ["striped", "tiled", "overviews"])
def test_other_pixel_sizes_are_resampled_without_a_shift(tmp_path, count, monkeypatch, gsd, kind):
    monkeypatch.setattr(view, "_CHUNK_PIXELS", 100_000)
    points, zoom = scatter(150, 130, seed=3), GSD / gsd
    size = round(150 * zoom), round(130 * zoom)
    picture = Image.fromarray(draw(150, 130, points, seed=3).transpose(1, 2, 0)).resize(size)
    transform = moved(Affine.scale(150 / size[0], 130 / size[1]))
    path = save(
        tmp_path / "zoomed.tif",
        np.asarray(picture).transpose(2, 0, 1),
        UTM,
        transform,
        tiled=kind != "striped",
    )
    if kind == "overviews":
        with rasterio.open(path, "r+") as raster:
            raster.build_overviews([2, 4, 8], rasterio.enums.Resampling.average)
        assert Scene(str(path)).level_for(zoom)[0] == (1 if gsd == 0.04 else None)
    clean = count(save(tmp_path / "clean.tif", draw(150, 130, points, seed=3)))
    assert_same_points(map_points(count(path).points), map_points(clean.points), within=GSD / 2)


def test_a_mask_counts_where_the_overviews_have_none(tmp_path, count):
    path = save(tmp_path / "fine.tif", draw(800, 800, []), transform=moved(Affine.scale(1 / 8)))
    with rasterio.open(path, "r+") as raster:
        raster.build_overviews([2, 4])
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=False), rasterio.open(path, "r+") as raster:
        raster.write_mask(np.tile(np.arange(800) < 400, (800, 1)))
    assert count(path).area_km2 == pytest.approx(25 * 50 / 1e6, rel=0.01)


def test_imagery_far_too_coarse_is_refused_with_both_sizes(tmp_path, model, scene):
    save(tmp_path / "sentinel.tif", scene.pixels, transform=moved(Affine.scale(20)))
    assert_refused(run("predict", "sentinel.tif", "--model", model), "10 m", "0.5 m")


def test_two_thousand_objects_in_one_patch(tmp_path, count):
    """At 256 file pixels a side they are too close for the grid until the scene is enlarged."""
    points = np.stack(np.meshgrid(*[np.arange(45) * 14 + 12.0] * 2), -1).reshape(-1, 2)
    save_picture(tmp_path / "dense.png", draw(640, 640, points))
    assert count("dense.png", tile_size=640).count == 2025
    Image.open("dense.png").resize((256, 256)).save("small.png")
    assert count("small.png", gsd=GSD * 2.5).count == pytest.approx(2025, rel=0.01)


@pytest.mark.parametrize(
    "name", ["tiled.tif", "striped.tif", "cut.png", "cut.jpg", "cut.jp2", "mosaic.vrt"]
)
def test_a_damaged_raster_gives_an_error_and_no_count(tmp_path, model, scene, name):
    if name == "mosaic.vrt":
        rasterio.shutil.copy(save(tmp_path / "source.tif", scene.pixels), name, driver="VRT")
        os.remove("source.tif")
    else:
        options = {"driver": "COG", "blocksize": 128} if name == "tiled.tif" else {}
        rasterio.shutil.copy(scene.path, name, **options)
        os.truncate(name, os.path.getsize(name) * 2 // 3)
    assert_refused(run("predict", name, "--model", model, "-o", "points.geojson"), name)
    assert not Path("points.geojson").exists()


@pytest.mark.parametrize("name", ["ortho.ecw", "ortho.SID"])
def test_licensed_formats_say_how_to_convert(tmp_path, model, name):
    (tmp_path / name).write_bytes(bytes(range(256)))
    assert_refused(run("predict", name, "--model", model), name, "GeoTIFF")


def test_another_programs_proj_and_gdal_data_do_no_harm(tmp_path, model, scene):
    write(tmp_path / "other" / "proj.db", "not a database")
    foreign = dict.fromkeys(("PROJ_LIB", "PROJ_DATA", "GDAL_DATA"), str(tmp_path / "other"))
    command = [
        sys.executable,
        "-m",
        "rscount",
        "predict",
        scene.path,
        "--model",
        model,
        "-o",
        "points.gpkg",
    ]
    done = subprocess.run(command, env=os.environ | foreign, capture_output=True, check=True)
    assert not done.stderr
    assert geopandas.read_file("points.gpkg").crs == UTM


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory with setrlimit")
@pytest.mark.parametrize(("side", "bands"), [(2_000_000_000, 3), (100, 600)])
def test_a_scene_past_the_limits_is_refused_under_a_memory_cap(tmp_path, model, side, bands):
    import resource

    body = "".join(f'<VRTRasterBand dataType="Byte" band="{n + 1}"/>' for n in range(bands))
    write(
        tmp_path / "vast.vrt",
        f'<VRTDataset rasterXSize="{side}" rasterYSize="{side}">{body}</VRTDataset>',
    )
    output = "-o", "points.geojson"
    done = subprocess.run(
        [sys.executable, "-m", "rscount", "predict", "vast.vrt", "--model", model, *output],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30)),
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
        timeout=30,
    )
    assert done.returncode == 1
    assert "limits are" in done.stderr
    assert os.listdir() == ["vast.vrt"]
