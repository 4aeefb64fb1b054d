"""Scoring on Dask: the same numbers, each chunk once, in bounded memory."""

import tracemalloc
from collections import Counter

import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr

from tests.verify.cases import LEAD, QUICK, START, noisy, record
from xdyad.verify import scorer


def test_each_chunk_is_computed_once_and_chunks_change_nothing(truth, monkeypatch):
    runs, calls = noisy(truth, members=2), Counter()
    expected = runs.dyad.verify(truth, bootstrap=100)

    def model(first):
        calls[first] += 1
        return runs.isel({START: slice(first, first + 2)}).to_dataarray().values

    shape = (3, 2, 5, 2, 20, 30)
    blocks = [da.from_delayed(dask.delayed(model)(n), shape, "f4") for n in range(0, 14, 2)]
    lazy = runs.copy(data=dict(zip(runs, da.concatenate(blocks, axis=3), strict=True)))
    monkeypatch.setattr(scorer, "CHUNK_VALUES", 50_000)
    monkeypatch.setattr(scorer, "BATCH_VALUES", 1)
    scores = lazy.dyad.verify(truth.chunk(time=16), bootstrap=100)
    assert calls == dict.fromkeys(range(0, 14, 2), 1)
    xr.testing.assert_allclose(scores, expected, rtol=1e-3, atol=1e-6)


@pytest.mark.slow
def test_memory_does_not_grow_with_the_forecast(monkeypatch):
    truth = record(420, (48, 64))[["thetao"]]
    monkeypatch.setattr(scorer, "CHUNK_VALUES", 2**18)

    def peak(starts):
        runs = truth.chunk().dyad.hindcast(truth.time[9 : 9 + starts], 10, model="persistence")
        tracemalloc.start()
        with dask.config.set(scheduler="synchronous"):
            scores = runs.dyad.verify(truth, **QUICK)
        used = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert scores.starts.min() == starts
        return used

    assert peak(400) < 1.5 * peak(100)


@pytest.mark.slow
def test_on_distributed_workers(truth, tmp_path, monkeypatch):
    from distributed import Client

    truth.to_netcdf(tmp_path / "truth.nc")
    stored = xr.open_dataset(tmp_path / "truth.nc", chunks={"time": 8})
    runs = stored.dyad.hindcast(truth.time[20:60], 5, model="damped-persistence")
    expected = runs.compute().dyad.verify(truth)
    monkeypatch.setattr(scorer, "CHUNK_VALUES", 1)
    with Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None):
        scores = runs.dyad.verify(stored)
    assert scores.sizes[LEAD] == 5 and np.isfinite(scores.rmse).all()
    xr.testing.assert_allclose(scores, expected, rtol=1e-3, atol=1e-6)
