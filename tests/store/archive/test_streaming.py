import weakref

import numpy as np
import pytest
import xarray as xr
from distributed import Client

from xdyad import StoreError, open_archive
from xdyad.cf.names import START
from xdyad.forecast.job import Job
from xdyad.store import archive


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr("xdyad.forecast.computing._MOST_STARTS_A_GROUP", 3)
    monkeypatch.setattr(archive, "BLOCK_STARTS", 2)


@pytest.fixture
def computed(monkeypatch):
    """The starts that forecasts have been computed for."""
    starts, run = [], Job.run
    monkeypatch.setattr(
        Job, "run", lambda job, some, *tried: starts.extend(some) or run(job, some, *tried)
    )
    return starts


def hindcast(sst, first, stop, model="persistence", lazy=True):
    return sst.dyad.hindcast(sst.time[first:stop], 2, model=model, lazy=lazy)


def test_each_start_is_computed_once_and_a_rerun_resumes(sst, store, small_blocks, computed):
    assert hindcast(sst, 26, 35).dyad.to_archive(store) == (9, 0, 0)
    assert sorted(computed) == list(range(26, 35))
    computed.clear()
    assert hindcast(sst, 23, 40).dyad.to_archive(store) == (8, 0, 9)
    assert sorted(computed) == [23, 24, 25, 35, 36, 37, 38, 39]
    xr.testing.assert_allclose(open_archive(store), hindcast(sst, 23, 40, lazy=False))


def test_a_failed_computation_keeps_the_starts_before_it(sst, store, small_blocks, monkeypatch):
    run = Job.run
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Job, "run", lambda job, starts: 1 / 0 if 30 in starts else run(job, starts))
        hindcast(sst, 24, 36).dyad.to_archive(store)
    assert hindcast(sst, 24, 36).dyad.to_archive(store) == (6, 0, 6)


def test_a_conflict_is_found_without_computing(sst, store, computed):
    hindcast(sst, 30, 32).dyad.to_archive(store)
    computed.clear()
    for different in (hindcast(sst, 24, 36, "climatology"), hindcast(sst + 1, 24, 36)):
        with pytest.raises(StoreError, match="overwrite"):
            different.dyad.to_archive(store)
    assert not computed


def test_only_a_few_blocks_are_held_at_once(sst, small_blocks, computed):
    held = []
    for count, block in enumerate(archive.computed_blocks(hindcast(sst, 20, 56), np.arange(36)), 1):
        held.append(weakref.ref(block))
        assert len(computed) <= 3 * (count + 2)
        assert sum(ref() is not None for ref in held) <= 2
    assert len(held) == 12


@pytest.mark.slow
def test_dask_workers_compute_and_need_no_access_to_the_archive(sst, small_blocks, tmp_path):
    url = f"memory://{tmp_path.name}/runs.zarr"  # only this process can see it
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": "127.0.0.1:0"}
    with Client(**options) as client:
        assert hindcast(sst.chunk(time=8), 24, 48).dyad.to_archive(url) == (24, 0, 0)
        assert all(client.run(lambda dask_worker: dask_worker.state.executed_count).values())
    stored = open_archive(url)
    xr.testing.assert_allclose(stored, hindcast(sst, 24, 48, lazy=False))
    assert stored.sizes[START] == 24
