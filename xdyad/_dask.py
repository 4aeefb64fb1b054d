"""Find a Dask cluster, or start a local one."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.machinery import ModuleSpec
from typing import Any

import dask
from dask.system import CPU_COUNT
from distributed import Client, LocalCluster, default_client
from distributed.comm import get_address_host_port

from xdyad._arguments import listed
from xdyad.errors import InputError

# Below this, starting worker processes takes longer than they save.
PROCESS_BYTES = 2**30
_MOST_WORKERS = 8
# A terminal interrupts every process. The caller then closes the workers, which prints nothing.
_OUTLAST_CTRL_C = "import signal\nsignal.signal(signal.SIGINT, signal.SIG_IGN)"


@contextmanager
def connected(
    client: Client | str | None, workers: int | None, memory_limit: str | None, size: int
) -> Iterator[Client]:
    """The caller's client, one for an address, the session's own, or a new local cluster."""
    if client is None and workers is None and memory_limit is None:
        with suppress(ValueError):
            client = default_client()
    if isinstance(client, Client):
        yield client
    elif client is not None:
        with _client_for(client) as remote:
            yield remote
    else:
        with (
            _without_rerunning_main(),
            # A paused worker has nothing to spill here, and would wait for ever.
            dask.config.set({"distributed.worker.memory.pause": False}),
            _local_cluster(workers, memory_limit, size) as cluster,
            _client_for(cluster) as local,
        ):
            yield local


def _client_for(address: Any) -> Client:
    try:
        if isinstance(address, str):
            get_address_host_port(address)  # A client that fails on this takes a minute to close.
        return Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"No Dask scheduler answers at {address} ({error}). Give its address, such as "
            "tcp://127.0.0.1:8786, or none for a local cluster."
        ) from error


def _local_cluster(workers: int | None, memory_limit: str | None, size: int) -> LocalCluster:
    processes = workers is not None or memory_limit is not None or size > PROCESS_BYTES
    cores = min(CPU_COUNT, _MOST_WORKERS)
    preloads = listed(dask.config.get("distributed.worker.preload"))
    return LocalCluster(
        n_workers=(workers or cores) if processes else 1,
        threads_per_worker=1 if processes else cores,
        processes=processes,
        memory_limit=(memory_limit or "auto") if processes else None,
        host="127.0.0.1",
        protocol="tcp://",
        dashboard_address=None,
        # The scheduler serves a few status pages even without a dashboard, by default on port 8787.
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        silence_logs=logging.CRITICAL,
        preload=[*preloads, _OUTLAST_CTRL_C] if processes else None,
    )


@contextmanager
def _without_rerunning_main() -> Iterator[None]:
    """A spawned process runs the calling script again, unless that is named `__main__`.

    Without this, a script that lacks the usual guard would call `prepare` in every worker.
    """
    main = sys.modules["__main__"]
    spec = getattr(main, "__spec__", None)
    main.__spec__ = ModuleSpec("__main__", None)
    try:
        yield
    finally:
        main.__spec__ = spec
