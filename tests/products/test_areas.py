import json

import numpy as np
import pytest
import shapely
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from tests.products.seas import MEMBER, as_run, gridded, plane, slope
from xdyad import InputError

LAT, LON = np.arange(-85, 90, 10.0), np.arange(5, 360, 10.0)
VALUES = np.random.default_rng(0).uniform(10, 20, (len(LAT), len(LON)))
GLOBE = as_run(gridded(VALUES, slope(2).time, LAT, LON), 1)


def sampled(polygon):
    """The mean of the globe's cells under points 0.05 degrees apart."""
    west, south, east, north = polygon.bounds
    x, y = np.meshgrid(np.arange(west + 0.025, east, 0.05), np.arange(south + 0.025, north, 0.05))
    values = VALUES[((y + 90) // 10).astype(int), (x % 360 // 10).astype(int)]
    return np.average(values, weights=np.cos(np.radians(y)) * shapely.contains_xy(polygon, x, y))


@given(st.integers(-190, 190), st.integers(-60, 50), st.integers(4, 25))
def test_cells_count_by_the_area_that_is_covered(west, south, size):
    ring = [(west, south), (west + size, south + 2), (west + 3, south + size)]
    polygon = shapely.Polygon(ring).difference(shapely.Point(west + 2, south + 2).buffer(0.5))
    assert_allclose(GLOBE.dyad.area_mean(polygon).sst.item(), sampled(polygon), atol=0.02)


def test_every_way_to_cross_180_degrees_agrees(tmp_path):
    halves = shapely.box(172, -23, 180, -12) | shapely.box(-180, -23, -174, -12)
    feature = {
        "type": "Feature",
        "properties": {"Name": "own"},
        "geometry": halves.__geo_interface__,
    }
    collection = {"type": "FeatureCollection", "features": [feature]}
    (tmp_path / "fiji.geojson").write_text(json.dumps(collection), "utf-8-sig")
    regions = {
        "box": (172, -174, -23, -12),
        "named": "fiji",
        "past": shapely.box(172, -23, 186, -12),
        "jumping": shapely.Polygon([(172, -23), (-174, -23), (-174, -12), (172, -12)]),
        "file": tmp_path / "fiji.geojson",
    }
    means = GLOBE.dyad.area_mean(regions)
    assert means.region.values.tolist() == list(regions)
    assert_allclose(means.sst, sampled(regions["past"]), atol=1e-3)
    assert_allclose(means.coverage, 1)
    assert GLOBE.dyad.area_mean(tmp_path / "fiji.geojson").region == "own"


def test_the_whole_globe_and_a_polar_cap():
    cap = shapely.Polygon([(x, 70) for x in range(-170, 180, 20)])
    means = GLOBE.dyad.area_mean([shapely.box(-180, -90, 180, 90), cap]).sst[:, 0]
    rows, area = VALUES.mean(1), np.cos(np.radians(LAT))
    expected = np.average(rows, weights=area), np.average(rows[-2:], weights=area[-2:])
    assert_allclose(means, expected, rtol=1e-5)


def test_land_is_left_out_and_a_region_s_reach_is_reported():
    means = slope().chunk(lon=7).dyad.area_mean({"coast": (-2.55, 0.45, 40.95, 41.05)})
    assert means.sst.chunks and means.sst.units == "degC"
    assert_allclose(means.sst[0], plane(np.arange(12), -2.3, 41), atol=1e-4)
    assert_allclose(means.coverage, 0.5)


@pytest.mark.parametrize(("shape", "expected"), [((1, 1), 1), ((30, 40), 0.1)])
def test_the_spread_of_a_mean_depends_on_how_errors_go_together(shape, expected):
    run = as_run(slope(), 11)
    noise = np.random.default_rng(0).normal(size=(400, 1, *shape))
    ensemble = run.expand_dims({MEMBER: 400}).copy(data={"sst": run.sst.values + noise})
    ensemble["sst_spread"] = xr.ones_like(run.sst)
    hundred_cells = (-4.05, -3.05, 40.95, 41.95)
    assert_allclose(ensemble.dyad.area_mean(hundred_cells).sst_spread, expected, rtol=0.1)
    assert "sst_spread" not in ensemble.mean(MEMBER).dyad.area_mean(hundred_cells)


@pytest.mark.parametrize(
    ("region", "message"),
    [
        ((10, 20, 40, 42), "outside the data"),
        ((-1.8, -1.3, 40, 42), "only land"),
        (shapely.Point(-4, 41), "no area"),
        (shapely.box(4e5, 4e6, 5e5, 5e6), "WGS 84"),
        (shapely.box(-100, 0, 100, 50), "either way round"),
        ("atlantis", "No region is named"),
        ("absent.geojson", "cannot be read"),
        (7, "is no region"),
    ],
)
def test_refusals(region, message):
    with pytest.raises(InputError, match=message):
        slope().dyad.area_mean({"it": region})
