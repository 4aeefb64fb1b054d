import tracemalloc

import numpy as np
import pytest
import torch
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import DataLoader

import xdyad
from xdyad import XdyadError
from xdyad.diagnostics.climatology import RunningClimatology
from xdyad.models.base import CONDITIONING_KINDS
from xdyad.record.standardize import as_record
from xdyad.training import sampling
from xdyad.training.batches import Batches, climatologies_of


def record(days=60, shape=(10, 12), step=0.25, south=30.0):
    """Sea level whose whole part is the day, in centimetres; its fraction names the cell."""
    cells = np.arange(shape[0] * shape[1]).reshape(shape) / (2 * shape[0] * shape[1])
    values = (np.arange(days)[:, None, None] + cells).astype("f4")
    coords = {
        "time": xr.date_range("2001-01-01", periods=days),
        "lat": south + step * np.arange(shape[0]),
        "lon": step * np.arange(shape[1]),
    }
    return xr.Dataset({"zos": (("time", "lat", "lon"), values / 100, {"units": "m"})}, coords)


def days_of(frames):
    return (frames[:, :, 0, 0, 0] * 100 + 0.01).floor()


def listed(batches):
    """(tile, start) of each window."""
    return [
        (task, int(start))
        for batch in batches
        for task, start in zip(
            batch.task.tolist(), days_of(batch.window.frames)[:, -1], strict=True
        )
    ]


def make(ds, climatology=False, **options):
    levels, usual = [as_record(ds)], {"history": 4, "steps": 2, "batch_size": 8, "size": 8}
    return Batches(
        levels, climatologies=climatologies_of(levels) if climatology else None, **usual | options
    )


@given(
    missing=st.sets(st.integers(1, 58), max_size=6),
    first=st.integers(0, 30),
    stop=st.integers(31, 60),
    fewest=st.integers(1, 4),
    lookback=st.integers(0, 9),
    block=st.sampled_from([3, 7, 256]),
    blank=st.booleans(),
)
def test_every_window_comes_once_and_none_crosses_a_gap_or_the_split(
    missing, first, stop, fewest, lookback, block, blank
):
    ds = record()
    kept = ds.drop_isel(time=np.array(sorted(missing), int))
    present = set(range(60)) - missing
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sampling, "BLOCK", block)
        patch.setattr(sampling, "POOL", 60)
        options = {"span": (first, stop), "fewest": fewest, "lookback": lookback}
        batches = make(kept.reindex_like(ds) if blank else kept, **options)
        found = list(batches)
    starts = [
        start
        for start in range(first - 1, stop - 2)
        if present.issuperset(range(start - fewest + 1, start + 3))
    ]
    assert len(found) == len(batches)
    assert sorted(listed(found)) == [(tile, start) for tile in range(4) for start in starts]
    for batch in found:
        for days in days_of(torch.cat([batch.window.frames, batch.targets], 1)).numpy():
            expected = np.arange(-lookback - 3, 3) + days[-3]
            absent = ~np.isin(expected, list(present))
            if absent[lookback:].any():
                absent[: np.flatnonzero(absent)[-1]] = True
            np.testing.assert_array_equal(days, np.where(absent, np.nan, expected))


@pytest.mark.parametrize("shape, step", [((70, 100), 0.25), ((20, 30), 0.25), ((8, 90), 4.0)])
def test_windows_hold_the_cells_of_their_tile(shape, step):
    ds = record(8, shape, step)
    ds["zos"][:, 60:, 30:] = np.nan
    tiles = ds.dyad.tiles().zos.values
    (batch,) = ds.dyad.batches(history=5, steps=3, shuffle=False)
    assert batch.task.tolist() == list(range(len(tiles)))
    np.testing.assert_array_equal(batch.window.frames[:, :, 0], tiles[:, :5])
    np.testing.assert_array_equal(batch.targets[:, :, 0], tiles[:, 5:])


def test_a_store_gives_the_batches_of_memory(tmp_path, monkeypatch):
    monkeypatch.setattr("xdyad.training.batches.SMALL_RECORD", 0)
    ds = record(300)
    ds.chunk(time=32, lat=4).to_zarr(tmp_path / "sea.zarr", consolidated=False)
    stored = xr.open_zarr(tmp_path / "sea.zarr", consolidated=False)
    for one, other in zip(make(ds, batch_size=200), make(stored, batch_size=200), strict=True):
        assert torch.equal(one.window.frames, other.window.frames)
        assert torch.equal(one.targets, other.targets)


def test_an_epoch_repeats_resumes_and_differs_from_the_next(monkeypatch):
    monkeypatch.setattr(sampling, "POOL", 130)
    batches = make(record())
    order = listed(batches.epoch(0))
    assert order == listed(make(record())) != listed(make(record(), seed=1))
    assert listed(batches.epoch(0, skip=19)) == order[19 * 8 :]
    assert listed(batches) == order != listed(batches)


def test_a_data_loader_gives_the_same_epoch():
    assert listed(DataLoader(make(record()), batch_size=None)) == listed(make(record()))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:This DataLoader will create")
@pytest.mark.parametrize("store, start", [("zarr", "fork"), ("nc", "fork"), ("zarr", "spawn")])
def test_a_data_loaders_workers_share_each_epoch_and_shuffle_it_anew(
    store, start, tmp_path, monkeypatch
):
    monkeypatch.setattr("xdyad.training.batches.SMALL_RECORD", 0)
    path, ds = tmp_path / f"sea.{store}", record()
    ds.chunk(time=16).to_zarr(path, consolidated=False) if store == "zarr" else ds.to_netcdf(path)
    batches = xdyad.open_dataset(path).dyad.batches(4, 2, batch_size=8, size=8)
    every = sorted(listed(batches))
    workers = {"num_workers": 2, "persistent_workers": start == "spawn", "timeout": 120}
    loader = DataLoader(batches, batch_size=None, multiprocessing_context=start, **workers)
    first, second = list(loader), list(loader)
    assert len(first) == len(loader)
    assert sorted(listed(first)) == sorted(listed(second)) == every
    assert listed(first) != listed(second)


def test_a_batch_mixes_tiles_and_has_several_windows_of_each():
    counts = [batch.task.unique(return_counts=True)[1] for batch in make(record(), batch_size=16)]
    assert np.mean([len(count) for count in counts]) > 2
    assert min(count.max() for count in counts) >= 2


def test_ranks_share_the_windows_and_keep_in_step():
    ds = record()
    ds["thetao"] = (ds.zos + 0).assign_attrs(units="degC")
    ranks = [list(make(ds).sharded(rank, 3)) for rank in range(3)]
    kinds = [[int(batch.window.kind[0]) for batch in rank] for rank in ranks]
    assert kinds[0] == kinds[1] == kinds[2]
    assert {CONDITIONING_KINDS[kind] for kind in kinds[0]} == {"temperature", "sea_level"}
    seen = [window for rank in ranks for window in listed(rank)]
    assert set(seen) == set(listed(make(ds)))
    assert len(seen) <= 2 * (4 * 55 + 2 * 8)


@pytest.mark.parametrize("garbage", [np.nan, 30.0])
def test_garbage_in_the_validation_period_changes_no_statistic_label_or_window(garbage):
    rng = np.random.default_rng(0)
    ds = record(90, (16, 16)).drop_vars("zos")
    for name, units in {"thetao": "degC", "uo": "m s-1", "vo": "m s-1"}.items():
        ds[name] = ("time", "lat", "lon"), rng.random((90, 16, 16), "f4"), {"units": units}
    spoiled = ds.copy(deep=True)
    for name in ds:
        spoiled[name][40:, :8] = garbage * rng.random((50, 8, 16)) / 10
    clean, dirty = (make(each, span=(0, 40), climatology=True) for each in (ds, spoiled))
    np.testing.assert_equal(clean.statistics, dirty.statistics)
    np.testing.assert_equal(clean.label_statistics, dirty.label_statistics)
    for one, other in zip(clean, dirty, strict=True):
        torch.testing.assert_close(one[:4], other[:4], rtol=0, atol=0, equal_nan=True)


def test_statistics_and_labels_are_those_of_the_span(monkeypatch):
    monkeypatch.setattr("xdyad.record.record.VALUES", 500)
    ds = record(shape=(21, 12)).rename(zos="thetao")
    ds.thetao.attrs["units"] = "degC"
    ds["thetao"][:, :3, :5] = np.nan
    batches, own = make(ds, span=(20, 50)), ds.isel(time=slice(20, 50))
    (moments,) = batches.statistics.values()
    np.testing.assert_allclose(np.ravel(moments), [own.thetao.mean(), own.thetao.std()], rtol=1e-5)
    batch, expected = next(iter(batches)), own.dyad.labels(size=8).mean_temperature.values
    assert batches.label_names == ("log_vorticity", "mean_temperature")
    assert batch.labels[:, 0].isnan().all()
    np.testing.assert_allclose(batch.labels[:, 1], expected[batch.task], rtol=1e-6)


def test_each_window_has_the_normals_and_facts_of_its_own_start():
    sea = as_record(record(south=-61))
    normals = RunningClimatology(sea, sea.fields[0])
    options = {"history": 4, "steps": 2, "batch_size": 99, "size": 16, "shuffle": False}
    (batch,) = Batches([sea], climatologies=climatologies_of([sea]), **options)
    window = batch.window
    for index, start in enumerate(range(3, 58)):
        expected = normals.at(start, start + np.arange(3))[0]
        np.testing.assert_array_equal(window.normal[index, ..., :10, :12], expected)
        assert window.record[index] == normals.days(start) <= start + 1
    np.testing.assert_allclose(window.year, (np.arange(3, 58) + 0.5) / 365, rtol=1e-6)
    np.testing.assert_allclose(window.cell[0], [27.8, 14.0], rtol=0.01)
    assert (batch.season == 2).all()  # January and February are summer in the south
    (bare,) = Batches([sea], **options)
    assert bare.window.normal.shape == window.normal.shape
    assert bare.window.normal.untyped_storage().nbytes() == 4


def test_tasks_carry_their_own_labels():
    values = np.random.default_rng(0).random((3, 9, 8, 8), "f4") + np.arange(3)[:, None, None, None]
    dims = ("task", "time", "y", "x")
    ds = xr.Dataset({"u": (dims, values), "v": (dims, -values), "heat": ("task", [5, 6, 7])})
    batches = ds.dyad.batches(4, 2, size=8, labels="heat")
    (batch,) = batches
    assert batches.label_names == ("heat",)
    assert torch.equal(batch.labels[:, 0], batch.window.frames[:, 0, 0, 0, 0].floor() + 5)
    assert (batch.season == -1).all()


def test_dates_choose_the_targets():
    batches = record().dyad.batches(4, 2, since="2001-01-21", until="2001-01-31", stride=3)
    assert sorted(listed(batches)) == [(0, 19), (0, 22), (0, 25), (0, 28)]


@pytest.mark.parametrize(
    "options, cause",
    [
        ({"history": 59}, "59 \\+ 10 frames"),
        ({"steps": 0}, "steps=0"),
        ({"labels": "x"}, "'x'"),
        ({"size": 10**6}, "GB of memory"),
    ],
)
def test_refusals_name_the_cause(options, cause):
    with pytest.raises(XdyadError, match=cause):
        record().dyad.batches(**options)


@pytest.mark.slow
def test_memory_does_not_grow_with_the_record():
    import dask.array as da

    def peak(days):
        values = da.random.default_rng(0).random((days, 64, 64), dtype="f4", chunks=(128, 64, 64))
        ds = record(1, (64, 64)).drop_vars("zos").assign(time=xr.date_range("1980", periods=days))
        ds["zos"] = ("time", "lat", "lon"), values, {"units": "m"}
        tracemalloc.start()
        windows = sum(len(batch.task) for batch in ds.dyad.batches(4, 2))
        used = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert windows == days - 5
        return used

    assert peak(20_000) < 1.3 * peak(5_000)


def test_levels_are_further_tasks_each_with_its_own_sea_floor():
    top = record(12).zos.assign_attrs(units="degC")
    levels = [top + 20, (top + 10).where(top.lon < 1), top * np.nan]
    deep = xr.concat(levels, xr.Variable("depth", [0.5, 50, 500], {"units": "m"}))
    ds = record(12).assign(thetao=deep.assign_attrs(units="degC"))
    warmth, height = ds.dyad.batches(4, 2, 99, depth="all", shuffle=False)
    assert warmth.task.tolist() == [0] * 7 + [1] * 7 and height.task.tolist() == [0] * 7
    assert warmth.window.frames[[0, 7], 0, 0].isfinite().sum((1, 2)).tolist() == [120, 40]
    np.testing.assert_allclose(warmth.labels[[0, 7], 1], [20.06, 10.06], atol=0.01)
    (alone,) = ds.thetao.dyad.batches(4, 2, 99, depth=[50], shuffle=False)
    torch.testing.assert_close(alone.targets, warmth.targets[7:], equal_nan=True)
