"""Densities are of the points and the ground that they claim."""

import json
import shutil
import subprocess
from pathlib import Path

import geopandas
import numpy as np
import pyarrow as pa
import pyogrio
import pytest
import rasterio
import shapely
from drawn import (
    UTM,
    assert_refused,
    draw,
    moved,
    needs,
    on_map,
    run,
    run_json,
    save,
    save_picture,
    scatter,
    shifted,
)
from rasterio import Affine
from rasterio.control import GroundControlPoint
from test_zones import zone_layer

import rscount
from rscount.errors import OutputError, SceneError, SettingError
from rscount.imagery.pixels import Rect
from rscount.imagery.scene import Scene
from rscount.imagery.shapes import outline_of, pixels_inside
from rscount.survey.surveyed import surveyed_ground
from rscount.vector.point_reading import read_points
from rscount.vector.point_writing import ENDINGS

WHOLE, WEST = (0, 0, 420, 330), (0, 0, 210, 330)


@pytest.fixture(autouse=True)
def layers(empty_working_folder):
    zone_layer(WHOLE).to_file("zones.gpkg")
    zone_layer(WEST).to_file("west.gpkg")


@pytest.fixture
def later(tmp_path, scene):
    """The same ground on another date, with fewer objects."""
    return save(tmp_path / "later.tif", draw(420, 330, scene.points[::2], seed=5))


def summarized(points, *scenes, **options):
    [zone] = rscount.summarize(points, "zones.gpkg", scenes=scenes, **options).zones.rows()
    return zone


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_forgotten_aoi_is_known_from_the_points(count, scene, ending):
    [counted] = count(scene.path, f"p{ending}", aoi="west.gpkg", zones="zones.gpkg").zones.rows()
    assert (counted["count"], counted["coverage"]) == pytest.approx(
        ((scene.points[:, 0] < 210).sum(), 0.5), abs=0.001
    )
    summary = run_json("summarize", f"p{ending}", "--zones", "zones.gpkg", "--scene", scene.path)
    assert (summary["zones"][0]["count"], summary["has_recorded_aoi"]) == (counted["count"], True)
    assert summary["zones"][0]["per_ha"] == counted["per_ha"]

    count(scene.path, f"p{ending}", overwrite=True)
    assert summarized(f"p{ending}", scene.path)["coverage"] == 1


@pytest.mark.parametrize("ending", [".geojson", ".gpkg"])
def test_the_record_outlives_edits_through_gdal(count, scene, ending):
    total = count(scene.path, f"p{ending}", aoi="west.gpkg").count
    edit = ["-dialect", "SQLite", "-sql", "DELETE FROM p WHERE rowid = 1"]
    if ending == ".geojson":  # The oldest GDALs can change its features, but not delete them.
        edit[-1], total = "UPDATE p SET score = 1", total + 1
    ogrinfo = needs(shutil.which("ogrinfo"), "GDAL's programs")
    before = Path(f"p{ending}").read_bytes()
    subprocess.run([ogrinfo, f"p{ending}", *edit], check=True, capture_output=True)
    assert Path(f"p{ending}").read_bytes() != before
    zone = summarized(f"p{ending}", scene.path)
    assert (zone["count"], zone["coverage"]) == (total - 1, 0.5)


def test_summarize_with_an_aoi_leaves_out_the_points_beyond_it(count, scene):
    total = count(scene.path, "p.csv").count
    [expected] = count(scene.path, aoi="west.gpkg", zones="zones.gpkg").zones.rows()
    summary = rscount.summarize("p.csv", "zones.gpkg", scenes=scene.path, aoi="west.gpkg")
    assert summary.zones.rows()[0]["per_ha"] == expected["per_ha"]
    assert (summary.count, summary.off_ground) == (expected["count"], total - expected["count"])


def test_a_zone_beside_a_slanting_aoi_is_not_surveyed(count, scene):
    corners = [[(0, 0), (420, 0), (0, 330)], [(420, 330), (420, 0), (0, 330)]]
    halves = geopandas.GeoSeries([shapely.Polygon(on_map(half)) for half in corners], crs=UTM)
    halves.to_file("halves.gpkg")
    halves[:1].to_file("aoi.gpkg")
    inside, beside = count(scene.path, aoi="aoi.gpkg", zones="halves.gpkg").zones.rows()
    assert inside["coverage"] == pytest.approx(1, abs=0.002)
    assert (beside["count"], beside["coverage"]) == (None, 0)


@pytest.mark.parametrize("ending", [".csv", ".geojson"])
def test_two_dates_that_are_both_kept_give_their_mean_density(count, scene, later, ending):
    both = count([scene.path, later], f"p{ending}", overlap="keep", zones="zones.gpkg")
    for zone in both.zones.rows()[0], summarized(f"p{ending}", scene.path, later):
        assert (zone["count"], zone["coverage"]) == (both.count, 1)
        assert zone["area_km2"] == pytest.approx(2 * scene.km2, rel=0.001)
    one = summarized(f"p{ending}", later)
    assert one["count"] == both.scenes[1].count == len(scene.points[::2])
    assert one["area_km2"] == pytest.approx(scene.km2, rel=0.001)


def test_two_dates_with_no_record_are_a_question(count, scene, later):
    count([scene.path, later], overlap="keep").points.to_file("p.gpkg")
    with pytest.raises(SceneError, match='overlap="keep"'):
        summarized("p.gpkg", scene.path, later)
    zone = summarized("p.gpkg", scene.path, later, overlap="keep")
    assert zone["area_km2"] == pytest.approx(2 * scene.km2, rel=0.001)


def test_a_scene_that_was_not_counted_is_not_surveyed(tmp_path, count, scene):
    save(tmp_path / "tiles/a.tif", scene.pixels[:, :, :210])
    save(tmp_path / "tiles/b.tif", scene.pixels[:, :, 210:], transform=shifted(210))
    count("tiles/a.tif", "p.gpkg")
    assert summarized("p.gpkg", "tiles")["coverage"] == 0.5
    assert summarized("p.gpkg", scene.path)["coverage"] == 0.5


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text.replace("longitude,latitude", "Longitude,Latitude"),
        lambda text: text.replace("longitude,latitude", "X,Y"),
        lambda text: "Discs in May\n\n" + text.replace("\n", "\n,,,,,,\n\n", 3),
        lambda text: text.replace(",", ";").replace(".", ","),
    ],
)
def test_a_csv_as_a_spreadsheet_saves_it(count, scene, resave):
    count(scene.path, "p.csv")
    Path("q.csv").write_text(resave(Path("p.csv").read_text("utf-8-sig")), "utf-8")
    assert summarized("q.csv", scene.path) == summarized("p.csv", scene.path)
    assert summarized("q.csv", scene.path)["count"] == len(scene.points)


@pytest.mark.parametrize("ending", [".csv", ".fgb"])
def test_points_in_several_batches_keep_their_classes_and_scenes(ending):
    total = 70_000
    x = np.arange(total)
    fields = {"class": np.where(x < 66_000, "ship", "Boat"), "scene": np.where(x % 2, "a", "b")}
    fields["class"][-1] = "boat"
    frame = geopandas.GeoDataFrame(fields, geometry=geopandas.points_from_xy(x, x), crs=UTM)
    if ending == ".csv":
        frame.assign(x=x, y=x).drop(columns="geometry").to_csv("p.csv")
    else:
        frame.to_file("p.fgb", spatial_index="NO")
    table = read_points(f"p{ending}")
    assert table.class_counts() == {"Boat": 4000, "ship": 66_000}
    assert table.to_frame()["scene"].tolist() == fields["scene"].tolist()


def test_plain_images_share_no_map_unless_they_are_one_view(tmp_path, model, count, scene):
    for name in "ab":
        save_picture(tmp_path / f"photos/{name}.png", scene.pixels)
    geopandas.GeoSeries([shapely.box(0, -330, 840, 0)], crs=UTM).to_file("zones.gpkg")
    for option in ("--zones", "zones.gpkg"), ("--density", "d.tif"):
        result = run("predict", "photos", "--model", model, "--gsd", 0.5, *option)
        assert_refused(result, option[0], "no georeference", "--overlap keep")

    count("photos", "p.gpkg", gsd=0.5)
    with pytest.raises(SettingError, match="no georeference"):
        summarized("p.gpkg", "photos", gsd=0.5)
    assert summarized("p.gpkg", "photos/b.png", gsd=0.5)["count"] == len(scene.points)
    [added] = count("photos", gsd=0.5, overlap="keep", zones="zones.gpkg").zones.rows()
    for zone in added, summarized("p.gpkg", "photos", gsd=0.5, overlap="keep"):
        assert (zone["count"], zone["coverage"]) == (2 * len(scene.points), 0.5)
        assert zone["area_km2"] == pytest.approx(2 * scene.km2)


def test_points_find_their_image_among_namesakes(tmp_path, count, scene):
    names = ["a.png", "later/a.png"]
    for name in names:
        save_picture(tmp_path / name, scene.pixels)
    geopandas.GeoSeries([shapely.box(*WHOLE)], crs=UTM).to_file("zones.gpkg")
    total = count(names, "p.gpkg", gsd=0.5).count
    assert summarized("p.gpkg", *names, gsd=0.5, overlap="keep")["count"] == total


@pytest.mark.parametrize("down", [1, -1])
def test_a_shape_round_a_plain_image_may_be_drawn_by_row_or_as_in_qgis(
    tmp_path, count, scene, down
):
    picture = save_picture(tmp_path / "scene.png", scene.pixels)
    geopandas.GeoSeries([shapely.box(0, -165 * down, 420, 495 * down)], crs=UTM).to_file("z.gpkg")
    [zone] = count(picture, zones="z.gpkg", aoi="z.gpkg", gsd=0.5).zones.rows()
    assert (zone["count"], zone["coverage"]) == (len(scene.points), 0.5)


@pytest.mark.parametrize("kind", ["turned", "south up", "finer", "control points", "no CRS"])
def test_zones_that_tile_any_scene_share_out_its_count_and_area(tmp_path, count, scene, kind):
    pixels, path = scene.pixels.copy(), tmp_path / "odd.tif"
    pixels[:, np.random.default_rng(0).random((330, 420)) < np.linspace(-0.3, 0.3, 420)] = 0
    corners = [(0, 0), (420, 0), (0, 330), (420, 330)]
    control = [GroundControlPoint(row, col, *on_map((col, row))[0]) for col, row in corners]
    options = {
        "turned": {"transform": moved(Affine.rotation(30))},
        "south up": {"transform": moved(Affine(1, 0, 0, 0, -1, 330))},
        "finer": {"transform": moved(Affine.scale(0.8))},
        "control points": {"transform": None, "gcps": control},
        "no CRS": {"crs": None},
    }
    save(path, pixels, nodata=0, **options[kind])
    zones = zone_layer((-900, -900, 150, 900), (150, -900, 900, 120), (150, 120, 900, 900))
    (zones if kind == "no CRS" else zones.to_crs("EPSG:3857")).to_file("zones.gpkg")
    result = count(path, "p.gpkg", zones="zones.gpkg", gsd=0.5)
    again = rscount.summarize("p.gpkg", "zones.gpkg", scenes=path, gsd=0.5)
    for rows in result.zones.rows(), again.zones.rows():
        assert sum(zone["count"] for zone in rows) == result.count > 0
        assert sum(zone["area_km2"] for zone in rows) == pytest.approx(result.area_km2, rel=0.001)


@pytest.mark.parametrize("seed", range(8))
def test_the_area_of_a_mask_in_polygons_is_that_of_its_pixels(seed):
    rng = np.random.default_rng(seed)
    rect, mask = Rect(100, 50, 140, 80), rng.random((30, 40)) < 0.6
    tangles = shapely.polygons(rng.uniform(rect[:2], rect[2:], (5, 7, 2)))
    ring = shapely.box(*rect) - shapely.box(110.5, 60.25, 120, 70)
    shapes = np.array([*shapely.make_valid(tangles), ring])
    rows, cols = np.nonzero(mask)
    pixels = shapely.union_all(shapely.box(cols + 100, rows + 50, cols + 101, rows + 51))
    expected = shapely.area(shapely.intersection(shapes, pixels))
    assert pixels_inside(mask, rect, shapes) == pytest.approx(expected, abs=1.5)


@pytest.mark.parametrize("share", [0.001, 0.02, 0.5, 0.999])
def test_the_outline_of_a_ragged_mask_is_light_and_holds_it_all(share):
    mask = np.random.default_rng(0).random((301, 503)) < share
    mask[:, 400:] = False
    outline = outline_of(mask, Rect(10, 20, 513, 321))
    rows, cols = np.nonzero(mask)
    assert outline.is_valid
    assert shapely.contains_xy(outline, cols + 10.5, rows + 20.5).all()
    assert shapely.get_num_coordinates(outline) < 1000
    assert outline.bounds[2] <= 410 + 16


@pytest.fixture
def ragged(tmp_path):
    """Two blocks, in which nodata goes from none in the west to most pixels in the east."""
    pixels = draw(2300, 200, scatter(2300, 200))
    valid = np.random.default_rng(1).random((200, 2300)) > np.linspace(0, 0.8, 2300)
    return save(tmp_path / "ragged.tif", pixels * valid, nodata=0), valid


def test_ragged_nodata_is_left_out_of_each_zone_to_the_pixel(count, ragged):
    path, valid = ragged
    boxes = (0, 0, 700, 200), (700, 0, 2300, 90), (2000, 100, 2100, 130)
    zone_layer(*boxes).to_crs("EPSG:4326").to_file("zones.gpkg")
    result = count(path, "p.csv", zones="zones.gpkg", density="d.tif")
    again = rscount.summarize("p.csv", "zones.gpkg", scenes=path)
    assert again.count == result.count > 0
    for zones in result.zones, again.zones:
        for zone, box in zip(zones.rows(), boxes, strict=True):
            own = valid[Rect(*box).within(Rect(0, 0, 0, 0))]
            assert zone["coverage"] == pytest.approx(own.mean(), rel=0.001)
            assert zone["area_km2"] == pytest.approx(own.sum() * 0.25 / 0.9996**2 / 1e6, rel=0.001)
    with rasterio.open("d.tif") as density:
        assert density.read(1, masked=True).sum() == result.count


def test_a_later_scene_surveys_the_ragged_nodata_of_an_earlier(tmp_path, count, ragged):
    clean = save(tmp_path / "clean.tif", draw(1000, 200, []), transform=shifted(1300))
    zone_layer((0, 0, 2300, 200)).to_file("zones.gpkg")
    result = count([ragged[0], clean], overlap="merge", zones="zones.gpkg")
    pixels = ragged[1][:, :1300].sum() + 1000 * 200
    assert result.area_km2 == pytest.approx(pixels * 0.25 / 0.9996**2 / 1e6, rel=1e-4)
    assert result.zones.rows()[0]["area_km2"] == pytest.approx(result.area_km2, rel=1e-4)


def test_only_the_aoi_of_a_scene_is_read(monkeypatch, ragged):
    read, rects = Scene.read, []

    def noting(scene, rect, *others):
        rects.append(rect)
        return read(scene, rect, *others)

    monkeypatch.setattr(Scene, "read", noting)
    box = shapely.transform(shapely.box(100, 50, 200, 150), on_map)
    ground, _ = surveyed_ground(ragged[0], box.bounds, None)
    assert ground.shape.area == pytest.approx(box.area)
    assert 0 < sum(rect.width * rect.height for rect in rects) < 2300 * 200 / 4


@pytest.mark.parametrize("ending", [ending for ending in ENDINGS if ending != ".csv"])
def test_zones_keep_fields_whose_names_gdal_confuses(count, scene, ending):
    shapes = zone_layer(WEST, WHOLE).to_crs("EPSG:4326").geometry
    fields = {"OGC_FID": 7, "name": "lower", "NAME": "upper"}
    features = [
        {"type": "Feature", "properties": fields, "geometry": shape.__geo_interface__}
        for shape in shapes
    ]
    Path("z.geojson").write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    count(scene.path, zones="z.geojson", zones_out=f"out{ending}")
    table: pa.Table = pyogrio.read_arrow(f"out{ending}", layer=0)[1]
    own = {name.lower(): values for name, values in table.to_pydict().items()}
    assert (own["ogc_fid"], own["name"], own["name_2"]) == ([7, 7], ["lower"] * 2, ["upper"] * 2)


def test_resume_replaces_only_what_the_stopped_run_wrote(monkeypatch, count, scene):
    outputs = {"zones": "zones.gpkg", "zones_out": "z.csv", "density": "d.tif", "report": "r.html"}

    def fill_the_disk(*_):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr("rscount.api.outputs.write_points", fill_the_disk)
        with pytest.raises(OutputError, match="resume=True"):
            count(scene.path, "p.gpkg", **outputs)
    Path("z.csv").write_text("My notes")
    with pytest.raises(OutputError, match=r"z\.csv exists"):
        count(scene.path, "p.gpkg", resume=True, **outputs)
    Path("z.csv").unlink()
    assert count(scene.path, "p.gpkg", resume=True, **outputs).count == len(scene.points)
