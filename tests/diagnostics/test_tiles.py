import dask
import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

from xdyad import XdyadError
from xdyad.diagnostics.tiles import cut_tile, tile_corners


def record(shape, step=0.25, days=3):
    values = np.random.default_rng(0).random((days, *shape), "f4")
    coords = {
        "time": xr.date_range("2001-01-01", periods=days),
        "lat": step * np.arange(shape[0]),
        "lon": step * np.arange(shape[1]) - 180,
    }
    return xr.Dataset({"zos": (("time", "lat", "lon"), values, {"units": "m"})}, coords)


@given(
    shape=st.tuples(st.integers(1, 2), st.integers(2, 70), st.integers(2, 70)),
    overlap=st.integers(0, 8),
    periodic=st.booleans(),
    water=st.sampled_from([0.002, 0.5]),
)
def test_tiles_cover_every_sea_cell_and_each_holds_one(shape, overlap, periodic, water):
    mask = np.random.default_rng(0).random(shape) < water
    numbers = np.where(mask, np.arange(mask.size).reshape(shape), np.nan)
    corners = tile_corners(mask, 16, overlap, periodic)
    held = [cut_tile(numbers[task], row, col, 16) for task, row, col in corners]
    assert all(np.isfinite(tile).any() for tile in held)
    assert {n for tile in held for n in tile[np.isfinite(tile)]} == set(numbers[mask])
    assert (corners[:, 1] <= max(shape[1] - 16, 0)).all()
    assert periodic or (corners[:, 2] <= max(shape[2] - 16, 0)).all()


@pytest.mark.parametrize("periodic", [False, True])
def test_neighbours_share_the_overlap_also_across_the_seam(periodic):
    cols = tile_corners(np.ones((1, 64, 256), bool), 64, 16, periodic)[:, 2]
    assert np.diff(cols, append=256 if periodic else cols[-1]).max() <= 48
    assert len(cols) == (6 if periodic else 5)


@pytest.mark.parametrize("shape, step", [((100, 150), 0.25), ((20, 70), 0.25), ((9, 90), 4.0)])
def test_a_tile_holds_the_values_at_its_coordinates(shape, step):
    ds = record(shape, step)
    tiles = ds.dyad.tiles()
    assert tiles.zos.dims == ("tile", "time", "y", "x")
    assert tiles.zos.shape[1:] == (3, 64, 64)
    for _, tile in tiles.compute().groupby("tile"):
        tile = tile.squeeze("tile")
        lat, lon = tile.latitude.dropna("y"), tile.longitude.dropna("x")
        expected = ds.zos.sel(lat=lat.values, lon=lon.values)
        np.testing.assert_array_equal(tile.zos[:, : len(lat), : len(lon)], expected)
        assert tile.zos.count() == expected.size


def test_each_task_drops_its_own_land():
    values = np.random.default_rng(0).random((2, 3, 8, 16), "f4")
    values[0, :, :, :8] = np.nan
    ds = xr.Dataset({"heat": (("task", "time", "y", "x"), values)}, {"task": ["a", "b"]})
    tiles = ds.dyad.tiles(8, variables="heat")
    assert tiles.task.values.tolist() == ["a", "b", "b"]
    np.testing.assert_array_equal(tiles.heat, [values[0, ..., 8:], *np.split(values[1], 2, -1)])


def test_tiles_read_only_enough_to_find_the_sea():
    ds, read = record((70, 70), days=400).chunk(time=10), set()

    def note(block, block_id=None):
        read.add(block_id[0])
        return block

    ds["zos"] = ds.zos.copy(data=ds.zos.data.map_blocks(note, meta=np.empty((0, 0, 0), "f4")))
    assert dask.is_dask_collection(ds.dyad.tiles().zos)
    assert len(read) <= 4


def test_a_real_coast_is_covered(data):
    (path,) = (data / "files" / "cmems_anfc_uv_north_atlantic").glob("*.nc")
    ds = xr.open_dataset(path)
    sea, tiles = ds.dyad.standardize().uo[-1].notnull().values, ds.dyad.tiles()
    covered = np.zeros_like(sea)
    for row, col in zip(tiles.row.values, tiles.column.values, strict=True):
        covered[row : row + 64, col : col + 64] = True
        assert sea[row : row + 64, col : col + 64].any()
    assert covered[sea].all()
    assert not covered.all()


@pytest.mark.parametrize("options", [{"size": 0}, {"size": 6.5}, {"overlap": 64}])
def test_an_impossible_size_is_refused(options):
    with pytest.raises(XdyadError, match="size="):
        record((8, 8)).dyad.tiles(**options)
