"""Stations from an archive on disk, with its files counted as they are read."""

from collections import Counter

import numpy as np
import pytest
import xarray as xr
from zarr.storage import LocalStore

import xdyad


@pytest.mark.slow
def test_a_thousand_stations_read_only_their_chunks_of_a_year(tmp_path, monkeypatch):
    monkeypatch.setattr("xdyad.store.archive_format.CHUNK_SIDE", 16)
    random, axis = np.random.default_rng(0), np.arange(32) / 4
    coords = {"time": xr.date_range("2020-01-01", periods=365), "lat": 40 + axis, "lon": axis}
    values = 15 + random.random((365, 32, 32), np.float32)
    sea = xr.DataArray(values, coords, name="sst", attrs={"units": "degC"})
    store = tmp_path / "runs.zarr"
    sea.dyad.hindcast("2020", 2, model="persistence").dyad.to_archive(store)
    # All of them lie in the south-west quarter, which is one chunk of four.
    places = {f"s{n}": (x, 40 + y) for n, (x, y) in enumerate(random.uniform(0, 3.7, (1000, 2)))}

    keys, get = Counter(), LocalStore.get

    def noted(self, key, *arguments, **options):
        keys[key] += 1
        return get(self, key, *arguments, **options)

    monkeypatch.setattr(LocalStore, "get", noted)
    series = xdyad.open_archive(store).dyad.at(places).load()
    assert series.sst.notnull().all() and series.sizes["station"] == 1000
    chunks = {key for key in keys if key.startswith("sst/c.")}
    assert chunks == {f"sst/c.0.{start}.0.0" for start in range(365)}
    # The last run is also looked at beforehand, to tell sea from land.
    assert [key for key in chunks if keys[key] > 1] == ["sst/c.0.364.0.0"]
