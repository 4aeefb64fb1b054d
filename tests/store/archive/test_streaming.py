import weakref

import dask
import numpy as np
import pytest
import xarray as xr
from distributed import Client

from xdyad import StoreError, open_archive
from xdyad.cf.names import PROVENANCE, START
from xdyad.store import archive
from xdyad.store.commit import Slots


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(archive, "BLOCK_STARTS", 2)


@pytest.fixture
def computed():
    """The days of the record from which forecasts have been computed."""
    return []


@pytest.fixture
def hindcast(sst, computed):
    """Lazy runs in chunks of three starts, which note when they are computed."""

    def make(first, stop, model="persistence", record=sst, failing=None):
        runs = record.dyad.hindcast(record.time[first:stop], 2, model=model)
        lazy = runs.thetao.variable.chunk({START: 3})

        def noting(block, block_info):
            days = range(first, stop)[slice(*block_info[0]["array-location"][1])]
            if failing in days:
                raise ZeroDivisionError
            computed.extend(days)
            return block

        for item in runs.data_vars.values():
            item.encoding[PROVENANCE] = True  # as a lazy hindcast is marked
        runs.thetao.data = lazy.data.map_blocks(noting, meta=lazy.data._meta)
        return runs

    return make


def test_each_start_is_computed_once_and_a_rerun_resumes(store, small_blocks, hindcast, computed):
    assert hindcast(26, 35).dyad.to_archive(store) == (9, 0, 0)
    assert sorted(computed) == list(range(26, 35))
    computed.clear()
    assert hindcast(23, 40).dyad.to_archive(store) == (8, 0, 9)
    assert sorted(computed) == [23, 24, 25, 35, 36, 37, 38, 39]
    xr.testing.assert_allclose(open_archive(store), hindcast(23, 40))


def test_a_failed_computation_keeps_the_starts_before_it(store, small_blocks, hindcast):
    with pytest.raises(ZeroDivisionError):
        hindcast(24, 36, failing=30).dyad.to_archive(store)
    assert hindcast(24, 36).dyad.to_archive(store) == (6, 0, 6)


def test_a_conflict_is_found_without_computing(sst, store, hindcast, computed):
    hindcast(30, 32).dyad.to_archive(store)
    computed.clear()
    for different in (hindcast(24, 36, "climatology"), hindcast(24, 36, record=sst + 1)):
        with pytest.raises(StoreError, match="overwrite"):
            different.dyad.to_archive(store)
    assert not computed


def test_a_longer_history_or_an_edit_is_not_called_unchanged(sst, store):
    def lazy(record):
        return record.dyad.hindcast(sst.time[-2:], 2, model="damped-persistence", lazy=True)

    lazy(sst.isel(time=slice(-30, None))).dyad.to_archive(store)
    with pytest.raises(StoreError, match="other input data"):
        lazy(sst).dyad.to_archive(store)
    again = lazy(sst.isel(time=slice(-30, None)))
    assert again.dyad.to_archive(store) == (0, 0, 2)
    with pytest.raises(StoreError, match="but other values"):
        again.assign(thetao=(again.thetao + 1).assign_attrs(again.thetao.attrs)).dyad.to_archive(
            store
        )


def test_only_a_few_blocks_are_held_at_once(small_blocks, hindcast, computed):
    held = []
    for count, block in enumerate(archive.computed_blocks(hindcast(20, 56), np.arange(36)), 1):
        held.append(weakref.ref(block))
        assert len(computed) <= 3 * (count + 2)
        assert sum(ref() is not None for ref in held) <= 2
    assert len(held) == 12


@pytest.mark.slow
def test_dask_workers_compute_and_need_no_access_to_the_archive(sst, small_blocks, tmp_path):
    url = f"memory://{tmp_path.name}/runs.zarr"  # only this process can see it
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": "127.0.0.1:0"}
    with Client(**options) as client:
        runs = sst.chunk(time=8).dyad.hindcast(sst.time[24:48], 2, model="persistence", lazy=True)
        assert runs.dyad.to_archive(url) == (24, 0, 0)
        assert any(client.run(lambda dask_worker: dask_worker.state.executed_count).values())
    stored = open_archive(url)
    xr.testing.assert_allclose(stored, sst.dyad.hindcast(sst.time[24:48], 2, model="persistence"))
    assert stored.sizes[START] == 24


@pytest.mark.slow
def test_a_large_run_comes_from_the_cluster_a_frame_at_a_time(sst, monkeypatch, tmp_path):
    depth = xr.DataArray([1.0, 50, 90], dims="depth", attrs={"units": "m", "positive": "down"})
    ds = sst.expand_dims(depth=3, axis=1).assign_coords(depth=depth)
    options, flushed, flush = {"model": "persistence", "depth": "all"}, [], Slots._flush

    def noted(slots):
        flushed.append([key for key in slots._staged.changes if key.startswith("thetao/")])
        flush(slots)

    monkeypatch.setattr(Slots, "_flush", noted)
    monkeypatch.setattr("xdyad.store.archive_format.CHUNK_VALUES", 1)
    monkeypatch.setattr(archive, "GATHERED_BYTES", 2**10)
    local = {"processes": False, "n_workers": 2, "dashboard_address": None}
    # As the commands connect: their client is not the default one.
    with Client(set_as_default=False, **local) as client, dask.config.set(scheduler=client):
        run = ds.chunk(depth=1).dyad.forecast(lazy=True, **options)
        assert run.dyad.to_archive(tmp_path / "runs.zarr") == (1, 0, 0)
        assert run.dyad.to_archive(tmp_path / "runs.zarr") == (0, 0, 1)
    assert len([keys for keys in flushed if keys]) == 3 * 10
    stored = open_archive(tmp_path / "runs.zarr").thetao.isel({START: 0})
    np.testing.assert_array_equal(stored, ds.dyad.forecast(**options).thetao)
