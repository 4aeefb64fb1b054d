"""Archives and prepared stores on a real S3 server, MinIO, which the tests start on loopback."""

import multiprocessing
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
import urllib.request
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import fsspec
import numpy as np
import pytest
import xarray as xr

import xdyad
from tests.conftest import missing
from tests.sources.conftest import breaches, own_home  # noqa: F401
from xdyad.cf.names import START
from xdyad.store import backends
from xdyad.store.prepare_format import LOCK, SCRATCH

pytestmark = pytest.mark.slow
KEY, SECRET = "test-key", "test-secret"


@pytest.fixture(scope="module")
def options(needs, tmp_path_factory):
    """The `storage_options` of a server that lives as long as these tests."""
    needs("s3fs")
    program = shutil.which("minio", path=f"{Path(sys.executable).parent}{os.pathsep}{os.defpath}")
    if not program:
        missing("minio is not installed; `make setup` installs it from conda-forge")
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    home = tmp_path_factory.mktemp("minio")
    settings = {"ROOT_USER": KEY, "ROOT_PASSWORD": SECRET, "UPDATE": "off", "BROWSER": "off"}
    server = subprocess.Popen(
        [program, "server", home / "data", "--address", address, "--quiet"],
        env={"HOME": str(home), "PATH": os.defpath}
        | {f"MINIO_{k}": v for k, v in settings.items()},
    )
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        while server.poll() is None:
            with suppress(OSError), direct.open(f"http://{address}/minio/health/cluster"):
                break
            time.sleep(0.1)
        assert server.poll() is None
        yield {"key": KEY, "secret": SECRET, "endpoint_url": f"http://{address}"}
    finally:
        server.kill()
        server.wait()


@pytest.fixture
def url(options, breaches, monkeypatch):  # noqa: F811
    monkeypatch.setattr(backends, "LEASE_SECONDS", 3.0)
    bucket = uuid.uuid4().hex
    fsspec.filesystem("s3", **options).mkdir(bucket)
    return f"s3://{bucket}/sea.zarr"


@pytest.fixture(scope="module")
def sst():
    return xdyad.samples.ocean(days=70, shape=(16, 20))[["thetao"]]


def killed_holding_the_lock(runs, url, options):
    import tests.sources.loopback  # noqa: F401

    write = backends.Bucket.write

    def half(backend, changes):
        write(backend, dict(list(changes.items())[: len(changes) // 2]))
        os.kill(os.getpid(), signal.SIGKILL)

    backends.Bucket.write = half
    runs.dyad.to_archive(url, storage_options=options)


def test_writers_take_turns_and_outwait_one_that_was_killed(sst, url, options):
    runs = sst.dyad.hindcast(sst.time[30:34], 2, model="persistence")
    each = [runs.isel({START: [start]}) for start in range(4)]
    each[0].dyad.to_archive(url, storage_options=options)
    killed = multiprocessing.get_context("spawn").Process(
        target=killed_holding_the_lock, args=(each[1], url, options)
    )
    killed.start()
    killed.join()
    assert killed.exitcode == -signal.SIGKILL
    assert fsspec.filesystem("s3", **options).cat_file(f"{url}/complete/.lock")
    xr.testing.assert_equal(xdyad.open_archive(url, storage_options=options), each[0])
    each[1].dyad.to_archive(url, storage_options=options)
    with ThreadPoolExecutor(3) as pool:
        written = pool.map(lambda run: run.dyad.to_archive(url, storage_options=options), each[1:])
        assert [counts.added for counts in written] == [0, 1, 1]
    xr.testing.assert_equal(xdyad.open_archive(url, storage_options=options), runs)


def test_prepare_resumes_revises_and_replaces(sst, url, options, tmp_path):
    def prepare(ds, **more):
        stored = xdyad.prepare(ds, url, storage_options=options, progress=False, **more)
        np.testing.assert_array_equal(stored[next(iter(ds))], ds[next(iter(ds))])
        labels = ds.dyad.labels().mean_temperature
        np.testing.assert_allclose(stored.mean_temperature, labels, rtol=1e-5)

    outage, log = tmp_path / "outage", tmp_path / "reads"

    def read(chunk, block_info):
        first = block_info[0]["array-location"][0][0]
        if first == 40 and outage.exists():
            raise xdyad.SourceError("the line went down")
        with log.open("a") as file:
            print(first, file=file)
        return chunk

    early = sst.drop_isel(time=[3, 69]).chunk(time=4)
    early.thetao.data = early.thetao.data.map_blocks(read, meta=early.thetao.data)
    outage.touch()
    with pytest.raises(xdyad.SourceError):
        prepare(early)
    with pytest.raises(FileNotFoundError):
        xr.open_zarr(url, storage_options=options)
    outage.unlink()
    log.write_text("")
    xdyad.prepare(early, url, storage_options=options, progress=False)
    assert "40" in log.read_text().split() and not {"20", "24"} & set(log.read_text().split())
    prepare(early)
    prepare(sst)
    prepare(sst.isel(time=slice(5)).rename(thetao="sst"), overwrite=True)
    held = {Path(path).name for path in fsspec.filesystem("s3", **options).ls(url, refresh=True)}
    assert "sst" in held and not held & {"thetao", ".journal", LOCK}


def test_prepare_leaves_a_living_writer_and_other_data_alone(sst, url, options):
    other = backends.locate(url, options, SCRATCH)
    with other.locked(LOCK), pytest.raises(xdyad.StoreError, match="Another prepare"):
        xdyad.prepare(sst, url, storage_options=options)
    other.write({"thesis.tex": b"years of work"})
    with pytest.raises(xdyad.StoreError, match="not a prepared store"):
        xdyad.prepare(sst, url, storage_options=options, overwrite=True)
    assert other.names() == {"thesis.tex"}
