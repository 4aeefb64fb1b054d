import numpy as np
import pandas as pd
import pytest

import xdyad
from tests.sources.stand_in import waves
from xdyad.sources.catalog import load_catalog

OWN = """
datasets:
  our-model:
    credit: Our institute
    files: output/*.nc
regions:
  bay: {west: 010, east: 20, south: 0, north: 4, time: [2020-01-02, 2020-01-03]}
"""


def test_the_papers_region_is_25_tiles_of_glorys_over_2018_to_2020(service):
    latitude, longitude = np.arange(-601, -239) / 12, np.arange(-1801, -1439) / 12
    days = pd.to_datetime(["2017-12-31", "2018-01-01", "2020-12-31", "2021-01-01"])
    (name,) = load_catalog().datasets["glorys12"].copernicus
    service.publish(name, waves(["zos"], days, latitude, longitude), maps=(1, 362, 362))
    with pytest.warns(UserWarning, match="lacks 2018-01-02"):
        ds = xdyad.open_dataset("glorys12", region="paper-pacific", variables="zos")
    assert ds.zos.shape == (2, 320, 320)
    assert ds.dyad.tiles().sizes["tile"] == 25
    assert list(ds.indexes["time"]) == list(days[1:3])


@pytest.mark.parametrize("way", ["keyword", "environment", "configuration folder"])
def test_a_users_catalog_adds_data_sets_and_regions(tmp_path, monkeypatch, way):
    folder = tmp_path / "xdyad/catalogs"
    (folder / "output").mkdir(parents=True)
    waves(["zos"], pd.date_range("2020-01-01", periods=4)).to_netcdf(folder / "output/a.nc")
    (folder / "own.yml").write_text(OWN)
    if way == "environment":
        monkeypatch.setenv("XDYAD_CATALOGS", str(folder))
    if way == "configuration folder":
        monkeypatch.setattr("platformdirs.user_config_path", lambda name: tmp_path / name)
    catalog = folder / "own.yml" if way == "keyword" else None
    ds = xdyad.open_dataset("our-model", region="bay", catalog=catalog)
    assert ds.zos.shape == (2, 3, 6)
    assert ds.longitude[0] == 10
    assert ds.attrs["credit"] == "Our institute"
    assert "glorys12" in load_catalog(catalog).datasets


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("files:", "file:", "datasets.our-model.file"),
        ("files: output/*.nc", "", "either `copernicus` or `files`"),
        ("north: 4", "north: 4N", "regions.bay.north"),
        ("north: 4", "north: -4", "no box"),
        ("2020-01-02", "02/01/2020", "year first"),
        ("east: 20", "west: 20", "west is repeated.*line 7"),
        ("    credit", "\tcredit", "line 4"),
    ],
)
def test_a_faulty_catalog_is_refused_with_the_place(tmp_path, right, wrong, message):
    (tmp_path / "own.yaml").write_text(OWN.replace(right, wrong))
    with pytest.raises(xdyad.InputError, match=message) as caught:
        load_catalog(tmp_path)
    assert "own.yaml" in str(caught.value)
