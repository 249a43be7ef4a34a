"""Vector layers as users really save them."""

import json
import os
import shutil
import struct
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import geopandas
import numpy as np
import pyarrow as pa
import pyogrio
import pytest
import shapely
from drawn import UTM, assert_refused, point_layer, run, run_json

from rscount.errors import LabelError
from rscount.vector import layers
from rscount.vector.layers import read_batches, read_layer

WEST, NORTH = 500_000, 6_650_000
SQUARE = shapely.box(WEST, NORTH - 100, WEST + 100, NORTH)


def polygons(*shapes, **fields):
    return geopandas.GeoDataFrame(fields, geometry=list(shapes), crs=UTM)


def counts_by_zone(model, scene, zones):
    summary = run_json("predict", scene.path, "--model", model, "--zones", zones)
    return {zone["zone"]: zone["count"] for zone in summary["zones"]}


def in_square(scene):
    return int((scene.points < 200).all(1).sum())


@pytest.mark.skipif(os.name != "posix", reason="Windows forbids most of these names")
@pytest.mark.parametrize("ending", [".gpkg", ".shp", ".geojson", ".fgb", ".tab"])
@pytest.mark.parametrize("name", ["!a", "a;b", "x!/a", "x.zip!a", "file:a", "a?", "a\\a", "\udce9"])
def test_the_file_that_is_named_is_the_one_that_is_read(name, ending):
    Path("made").mkdir()
    Path(name).parent.mkdir(exist_ok=True)
    polygons(SQUARE, name=["meant"]).to_file(f"made/a{ending}")
    for part in Path("made").iterdir():
        part.rename(name + part.suffix)
    polygons(SQUARE, name=["other"]).to_file(f"a{ending}")
    layer = read_layer(name + ending)
    assert layer.table["name"].to_pylist() == ["meant"]
    assert layer.crs is not None


def test_a_zipped_shapefile_and_a_folder_are_read_under_awkward_names():
    Path("made").mkdir()
    polygons(SQUARE).to_file("made/a.shp")
    os.rename(shutil.make_archive("a", "zip", "made"), "!a.zip")
    os.rename("made", "!made")
    assert all(read_layer(name).geometries[0].equals(SQUARE) for name in ("!a.zip", "!made"))


def test_reading_gml_leaves_nothing_beside_it():
    polygons(SQUARE).to_file("a.gml")
    os.remove("a.xsd")
    assert read_layer("a.gml").geometries[0].equals(SQUARE)
    assert os.listdir() == ["a.gml"]


@pytest.mark.parametrize("part", ["shp", "dbf", "shx", "fgb", "gpkg", "geojson", "geojsonl"])
def test_a_layer_that_is_cut_short_is_refused(part):
    name = "a.shp" if part in ("dbf", "shx") else f"a.{part}"
    point_layer(np.arange(2000).reshape(-1, 2), n=range(1000)).to_file(name)
    os.truncate(f"a.{part}", os.path.getsize(f"a.{part}") * 4 // 5)
    with pytest.raises(LabelError):
        read_layer(name)


def test_batches_make_up_the_layer(monkeypatch):
    monkeypatch.setattr(layers, "_BATCH_ROWS", 4)
    points = point_layer(np.arange(20).reshape(10, 2), n=range(10), other=range(10))
    points.to_file("a.gpkg", layer_metadata={"key": "value"})
    points[:0].to_file("none.gpkg")
    batches = list(read_batches("a.gpkg", lambda name: name == "n"))
    assert [len(batch.geometries) for batch in batches] == [4, 4, 2]
    assert (batches[2].table.to_pydict(), batches[2].metadata) == ({"n": [8, 9]}, {"key": "value"})
    assert list(read_layer("a.gpkg").geometries) == list(points.geometry)
    points[["geometry"]].to_file("bare.gpkg")
    assert len(read_layer("bare.gpkg").table) == 10
    assert [len(batch.table) for batch in read_batches("none.gpkg")] == [0]


def test_curved_zones_are_counted(model, scene, monkeypatch):
    monkeypatch.setattr(layers, "_BATCH_ROWS", 1)
    x, y = WEST + 100, NORTH - 80
    circle = struct.pack("<BII6d", 1, 8, 3, x - 50, y, x + 50, y, x - 50, y)
    multi_surface = struct.pack("<BII", 1, 12, 1)
    shapes = [multi_surface + SQUARE.wkb, multi_surface + struct.pack("<BII", 1, 10, 1) + circle]
    table = pa.table({"name": ["square", "circle"], "geom": shapes})
    pyogrio.write_arrow(table, "z.gpkg", geometry_name="geom", geometry_type="Unknown", crs=UTM)
    in_circle = int((np.hypot(*(scene.points - (200, 160)).T) < 100).sum())
    expected = {"square": in_square(scene), "circle": in_circle}
    assert counts_by_zone(model, scene, "z.gpkg") == pytest.approx(expected, abs=1)
    assert read_layer("z.gpkg").geometries[1].area == pytest.approx(np.pi * 50**2, rel=0.002)


@pytest.mark.parametrize("ending", [".gpkg", ".shp", ".geojson"])
def test_parts_that_overlap_mean_their_union(model, scene, count, ending):
    halves = [shapely.box(WEST + left, NORTH - 100, WEST + left + 80, NORTH) for left in (0, 20)]
    polygons(shapely.MultiPolygon(halves)).to_file("z" + ending)
    assert counts_by_zone(model, scene, "z" + ending) == {"1": in_square(scene)}
    assert count(scene.path, aoi="z" + ending).count == in_square(scene)


def test_both_halves_of_a_bow_tie_are_kept():
    polygons(shapely.Polygon([(0, 0), (2, 2), (2, 0), (0, 2)])).to_file("z.gpkg")
    assert read_layer("z.gpkg").geometries[0].area == 2


@pytest.mark.parametrize("field", ["name", "Región"])
@pytest.mark.parametrize("encoding", ["latin1", "utf-8"])
def test_a_shapefile_with_no_cpg_keeps_its_accents(caplog, encoding, field):
    polygons(SQUARE, **{field: ["Peñalolén"]}).to_file("z.shp", encoding=encoding)
    os.remove("z.cpg")
    layer = read_layer("z.shp")
    assert layer.table.to_pydict() == {field: ["Peñalolén"]}
    assert len(layer.notes) == (encoding == "latin1")
    assert ("Windows-1252" in caplog.text) == (encoding == "latin1")


def test_the_options_of_a_qgis_layer_source_are_followed():
    polygons(SQUARE, SQUARE.centroid, SQUARE.centroid, n=[0, 1, 2]).to_file("a.gpkg", layer="mixed")
    polygons(SQUARE, n=[3]).to_file("a.gpkg", layer="other")
    for options, expected in {
        "layername=mixed|geometrytype=Point": [1, 2],
        "layername=mixed|geometrytype=MultiPolygon25D": [0],
        'layername=mixed|subset="n" > 1': [2],
        "layerid=1": [3],
    }.items():
        assert read_layer(f"a.gpkg|{options}").table["n"].to_pylist() == expected


@pytest.fixture
def server(monkeypatch):
    """A URL on this machine, and the paths that were asked of it."""
    asked = []

    class Recorder(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_error(404)

        do_HEAD = do_GET

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Recorder) as http:
        threading.Thread(target=http.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{http.server_port}", asked
        http.shutdown()


def test_a_linked_crs_is_not_fetched(model, scene, server):
    url, asked = server
    link = {"type": "link", "properties": {"href": f"{url}/crs.wkt", "type": "ogcwkt"}}
    Path("z.geojson").write_text(json.dumps(json.loads(polygons(SQUARE).to_json()) | {"crs": link}))
    for name in ("z.geojson", shutil.make_archive("z", "zip", base_dir="z.geojson")):
        assert counts_by_zone(model, scene, name) == {"0": in_square(scene)}
    assert "not fetched" in read_layer("z.geojson").notes[0]
    link["properties"]["href"] = f"{url}/ref/epsg/32634/ogcwkt/"
    elsewhere = json.loads(polygons(SQUARE).to_crs(32634).to_json())
    Path("z.geojson").write_text(json.dumps(elsewhere | {"crs": link}))
    assert counts_by_zone(model, scene, "z.geojson") == {"0": in_square(scene)}
    assert not asked
    with pytest.raises(pyogrio.errors.DataSourceError):
        pyogrio.read_info(f"{url}/own.gpkg")
    assert asked, "the host program's own reads must still work"


VRT = """<OGRVRTDataSource><OGRVRTLayer name="z">
<SrcDataSource>{}</SrcDataSource></OGRVRTLayer></OGRVRTDataSource>"""


@pytest.mark.parametrize(
    "text",
    [
        VRT.format("{}/z.geojson"),
        VRT.format("/vsicurl/{}/z.gpkg"),
        VRT.format("/vsizip//vsicurl/{}/z.zip"),
        VRT.format("WFS:{}/wfs"),
        "<OGRWFSDataSource><URL>{}/wfs</URL></OGRWFSDataSource>",
    ],
)
def test_a_layer_that_points_to_a_server_fetches_nothing(server, text):
    url, asked = server
    Path("z.vrt").write_text(text.format(url))
    with pytest.raises(LabelError):
        read_layer("z.vrt")
    assert not asked


@pytest.mark.parametrize("option", ["--zones", "--aoi", "--labels"])
@pytest.mark.parametrize("prefix", ["", "/vsicurl/"])
def test_a_layers_url_is_refused_without_its_secrets(model, scene, server, option, prefix):
    url = prefix + server[0].replace("//", "//me:PASSW0RD@") + "/z.gpkg?sig=T0KEN"
    command = ["train", "--data"] if option == "--labels" else ["predict", "--model", model]
    result = run(*command, scene.path, option, url)
    assert_refused(result, "z.gpkg", "Download")
    assert "PASSW0RD" not in result.output
    assert "T0KEN" not in result.output
    assert not server[1]
