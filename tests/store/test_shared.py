"""The guards that every writer shares."""

import traceback
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import xarray as xr

from xdyad import InputError, SourceError
from xdyad._dask import block_edges, refuse_too_large
from xdyad._files import refuse_overwrite, sources_of, with_sources
from xdyad.errors import passwords_hidden, redact


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("at https://me:hunter2@example.org/a.nc.", "at https://me:***@example.org/a.nc."),
        ("ftp://me@lab.org:p@ss@example.org:21/a", "ftp://me@lab.org:***@example.org:21/a"),
        ("s3://KEY:wJal/K7MD+ENG@bucket/runs.zarr", "s3://KEY:***@bucket/runs.zarr"),
        ("https://me:1234@example.org", "https://me:***@example.org"),
        ("https://t0ken@example.org/a", "https://***@example.org/a"),
        ("https://example.org/a?day=1&token=abc", "https://example.org/a?day=1&token=***"),
        ("http://example.org:8080/a@b.nc", None),
        ("abfs://runs@account.example.org/a", None),
        ("mailto:desk@example.org, tcp://127.0.0.1:8786", None),
    ],
)
def test_only_passwords_are_redacted(text, shown):
    assert redact(text) == (shown or text) == str(InputError(text))


def test_the_causes_of_a_refusal_show_no_password():
    url = "://".join(["memory", "me:hunter" + "2@host/a"])
    with pytest.raises(SourceError, match="unreadable") as caught, passwords_hidden(url):
        raise SourceError("unreadable") from FileNotFoundError(url.removeprefix("memory:/"))
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


def test_a_result_knows_its_sources_through_selections_and_sums(tmp_path):
    ds = xr.Dataset({"a": ("x", [1.0, 2.0])}, {"x": [0, 1]})
    ds.to_netcdf(tmp_path / "a.nc")
    result = with_sources(ds, xr.load_dataset(tmp_path / "a.nc"), tmp_path / "feed/*.nc", None)
    assert sources_of((result.a + 1)[:1]) == [str(tmp_path / "a.nc"), str(tmp_path / "feed/*.nc")]
    assert not sources_of(ds)
    result.to_netcdf(tmp_path / "b.nc")
    result.to_zarr(tmp_path / "b.zarr", zarr_format=2)
    assert sources_of(xr.open_zarr(tmp_path / "b.zarr")) == [str(tmp_path / "b.zarr")]


@pytest.mark.parametrize(
    ("source", "refused", "allowed"),
    [
        ("in [1]/a.nc", ["in [1]/a.nc", "link.nc", "in [1]"], ["in [1]/b.nc"]),
        ("in [1]", ["in [1]/new/b.NC", "link.nc"], ["in [1]/runs.zarr", "in [1]/a.html", "b.nc"]),
        ("in [1]/*.nc", ["in [1]/b.nc", "link.nc"], ["in [1]/new/b.nc", "in [1]/runs.zarr"]),
        ("l*.nc", ["in [1]/a.nc", "later.nc"], ["b.nc"]),
        ("20*", ["2031/b.nc", "2031.zarr"], ["1999/b.nc"]),
        ("a.zarr", ["a.zarr/page.html", "a.zarr/"], ["a.zarr2"]),
        ("memory://b/a.zarr", ["memory://b/a.zarr/", "memory://b/a.zarr/c"], ["memory://b/a.z"]),
    ],
)
def test_targets_among_the_inputs_are_refused(tmp_path, monkeypatch, source, refused, allowed):
    monkeypatch.chdir(tmp_path)
    for file in map(Path, ("in [1]/a.nc", "a.zarr/zarr.json")):
        file.parent.mkdir()
        file.touch()
    Path("link.nc").symlink_to("in [1]/a.nc")
    for target in refused:
        with pytest.raises(InputError, match="elsewhere"):
            refuse_overwrite(target, source)
    for target in allowed:
        refuse_overwrite(target, source)


def test_memory_is_limited_by_the_machine_and_the_container(tmp_path, monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=3e8))
    monkeypatch.setattr("xdyad._dask._CGROUP_LIMITS", [tmp_path / "memory.max"])
    refuse_too_large(2e8, "Ask for less.")
    with pytest.raises(InputError, match=r"0.40 GB .* 0.30 GB is free. Ask for less"):
        refuse_too_large(4e8, "Ask for less.")
    (tmp_path / "memory.max").write_text("100000000\n")
    with pytest.raises(InputError):
        refuse_too_large(2e8, "Ask for less.")


def test_blocks_join_small_chunks_and_split_none():
    assert block_edges(np.cumsum([2, 2, 2, 9, 1, 1]), 4, 0, 17) == [0, 4, 15, 17]
    assert block_edges(range(10), 4, 1, 9) == [1, 5, 9]
