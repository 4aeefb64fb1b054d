"""prepare on worker processes: Copernicus to forecast, kills, memory, scripts and the command."""

import os
import subprocess
import sys
import threading
import time

import dask.array
import numpy as np
import pandas as pd
import psutil
import pytest
import xarray as xr

import xdyad
from tests.sources.stand_in import PASSWORD, USERNAME, waves
from xdyad._dask import connected
from xdyad.sources.catalog import load_catalog

pytestmark = pytest.mark.slow

(GLORYS,) = load_catalog().datasets["glorys12"].copernicus
PACIFIC = (150, -150, -20, 20)


@pytest.fixture
def truth(service):
    ds = waves(["thetao"], pd.date_range("2020-01-01", periods=128))
    service.publish(GLORYS, ds, maps=(1, 24, 90))
    box = ds.thetao.isel(elevation=-1).sel(latitude=slice(-20, 20))
    return box.sel(longitude=(np.arange(150, 211, 2) + 180) % 360 - 180)


def open_pacific():
    return xdyad.open_dataset("glorys12", region=PACIFIC, variables="thetao")


def once(path, action):
    """A fault that strikes the first request for a path."""
    first = threading.Lock()
    return lambda asked: asked.endswith(path) and first.acquire(False) and action()


@pytest.mark.filterwarnings("ignore:The model .* was trained on a cell size")
def test_copernicus_to_forecast_through_a_403_passing_503s_and_a_killed_worker(
    service, truth, tmp_path, capfd
):
    store = tmp_path / "pacific.zarr"
    with connected(None, workers=2, memory_limit=None, size=0) as client:
        workers = client.run(os.getpid)
        assert len(set(workers.values()) - {os.getpid()}) == 2
        assert all(client.run(lambda: "tests.sources.loopback" in sys.modules).values())
        for process in (psutil.Process(), *map(psutil.Process, workers.values())):
            listening = {c.laddr for c in process.net_connections() if c.status == "LISTEN"}
            assert {address.ip for address in listening} == {"127.0.0.1"}

        service.fault = lambda path: path.endswith("thetao/70.1.0.1") and 403
        with pytest.raises(xdyad.SourceError, match=r"no thetao .* 2020-03-11"):
            xdyad.prepare(open_pacific(), store, client=client)
        assert not store.exists()

        def kill():
            for pid in workers.values():
                psutil.Process(pid).kill()

        faults = [once(f"thetao/{day}.1.0.0", lambda: 503) for day in (66, 90)]
        faults.append(once("thetao/80.1.0.1", kill))
        service.fault = lambda path: next(filter(None, (fault(path) for fault in faults)), None)
        service.hits.clear()
        stored = xdyad.prepare(open_pacific(), store, client=client.scheduler.address)
        client.wait_for_workers(2)
        assert not set(client.run(os.getpid).values()) & set(workers.values())

    np.testing.assert_array_equal(stored.thetao, truth)
    np.testing.assert_array_equal(stored.longitude, np.arange(150, 211, 2))
    hits = service.chunk_hits("thetao")
    assert min(hits[66, 1, 0, 0], hits[80, 1, 0, 1], hits[90, 1, 0, 0]) >= 2
    assert not {chunk[0] for chunk in hits} & set(range(8, 63))

    forecast = stored.dyad.forecast(steps=2)
    assert forecast.indexes["time"][0] == pd.Timestamp("2020-05-08")
    assert float(abs(forecast.thetao - stored.thetao[-1]).max(skipna=False)) < 2

    written = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    told = "".join(capfd.readouterr()) + str(stored.attrs) + written.decode("latin-1")
    assert USERNAME not in told
    assert PASSWORD not in told


def test_the_command_resumes_after_a_kill_without_fetching_again(service, truth, tmp_path):
    store = tmp_path / "pacific.zarr"
    program = f"from tests.sources import loopback; loopback.redirect({service.url!r}); "
    command = [sys.executable, "-c", program + "from xdyad.cli import main; main()"]
    command += ["prepare", "glorys12", "--region", "150,-150,-20,20", "-o", store]
    (tmp_path / "own.yaml").write_text(
        f"datasets: {{glorys12: {{copernicus: {{{GLORYS}: [thetao]}}}}}}"
    )
    environment = os.environ | {"XDYAD_CATALOGS": str(tmp_path / "own.yaml")}

    def kill_once_two_shards_are_kept():
        while len(list(tmp_path.rglob("*.sums.npy"))) < 2 and first.poll() is None:
            time.sleep(0.02)
        first.kill()

    service.fault = once("thetao/90.1.0.0", kill_once_two_shards_are_kept)
    first = subprocess.Popen(command, env=environment)
    assert first.wait() == -9
    with pytest.raises(xdyad.StoreError, match="unfinished"):
        xdyad.open_dataset(store)
    kept = [path.name.split("-")[:2] for path in tmp_path.rglob("*.sums.npy")]
    fetched = {day for start, stop in kept for day in range(int(start), int(stop))}

    service.hits.clear()
    second = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    assert second.stderr.startswith("Preparing 128 frames of thetao on 21 x 31 cells")
    assert len(second.stderr.splitlines()) == 1 and '"frames": 128' in second.stdout
    np.testing.assert_array_equal(xdyad.open_dataset(store).thetao, truth)
    # Recognising the source again takes its first chunk of 8 days, and its last 32 frames.
    again = {chunk[0] for chunk in service.chunk_hits("thetao")}
    assert len(fetched) >= 64
    assert not again & fetched & set(range(8, 96))


def test_a_script_without_a_main_guard(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import tests.sources.loopback, xdyad\n"
        "print('began')\n"
        "ds = xdyad.samples.ocean(days=3)\n"
        "print(xdyad.prepare(ds, 'sea.zarr', workers=1, progress=False).sizes['time'])\n"
    )
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(sys.path),
        "DASK_DISTRIBUTED__WORKER__PRELOAD": "['tests.sources.loopback']",
    }
    run = subprocess.run(
        [sys.executable, script], cwd=tmp_path, env=environment, capture_output=True, timeout=300
    )
    assert (run.stdout.split(), run.stderr) == ([b"began", b"3"], b"")


def peak_of_workers(days, store, limit):
    """Bytes, at the most, that either of two workers held while preparing 1 MiB a day."""
    frame = np.add.outer(np.linspace(10, 15, 512, dtype="f4"), np.linspace(0, 5, 512, dtype="f4"))
    warming = dask.array.arange(days, chunks=8, dtype="f4")[:, None, None] / 1000
    ds = xr.Dataset(
        {"sst": (("time", "lat", "lon"), warming + frame, {"units": "degC"})},
        {"time": pd.date_range("2000", periods=days)}
        | {axis: np.arange(512) / 12 for axis in ("lat", "lon")},
    )
    with connected(None, workers=2, memory_limit=str(limit), size=0) as client:
        before = client.run(os.getpid)
        stored = xdyad.prepare(ds, store, client=client, progress=False)
        assert client.run(os.getpid) == before
        statuses = client.run(lambda: open("/proc/self/status").read())  # noqa: PTH123, SIM115
    np.testing.assert_array_equal(stored.sst[-1], ds.sst[-1])
    return max(1024 * int(text.split("VmHWM:")[1].split()[0]) for text in statuses.values())


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
def test_memory_stays_within_the_limit_and_does_not_grow_with_the_days(tmp_path):
    limit = 550 * 2**20
    short, long = (peak_of_workers(n, tmp_path / f"{n}.zarr", limit) for n in (120, 1200))
    print(f"peak of a worker: {short / 2**20:.0f} MiB, then {long / 2**20:.0f} MiB")
    assert long < limit
    assert long < 2 * short
