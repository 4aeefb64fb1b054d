"""Keep a process's sockets on loopback, and lead the Copernicus client to the stand-in.

Importing this is enough, so Dask workers take it as a preload.
"""

import os
import sys
from pathlib import Path
from urllib.parse import urlsplit

from copernicusmarine.core_functions import (
    credentials_utils,
    custom_open_zarr,
    marine_datastore_config,
)

BREACHES = "XDYAD_TEST_BREACHES"
"""Names the file that lists what was stopped. The guard is off while this is unset."""
_LOCAL = ("127.0.0.1", "::1", "localhost")


def _guard(event, arguments):
    if event in ("socket.connect", "socket.bind", "socket.sendto"):
        address = arguments[1]
        host = address[0] if isinstance(address, tuple) else "localhost"
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = arguments[0]
    else:
        return
    if host not in _LOCAL and BREACHES in os.environ:
        with Path(os.environ[BREACHES]).open("a") as log:
            print(event, repr(host), file=log)
        raise PermissionError(f"{event} {host!r} leaves loopback")


sys.addaudithook(_guard)


def redirect(url, patch=setattr):
    def keeping_the_port(address):
        _, bucket, path = urlsplit(address).path.split("/", 2)
        return url, bucket, path

    patch(marine_datastore_config, "MARINE_DATASTORE_CONFIG_URL_DIRECT", f"{url}/config")
    patch(marine_datastore_config, "MARINE_DATASTORE_CONFIG_URL_CDN", f"{url}/config")
    patch(credentials_utils, "COPERNICUS_MARINE_AUTH_SYSTEM_TOKEN_ENDPOINT", f"{url}/token")
    patch(credentials_utils, "COPERNICUS_MARINE_AUTH_SYSTEM_USERINFO_ENDPOINT", f"{url}/userinfo")
    patch(custom_open_zarr, "parse_access_dataset_url", keeping_the_port)
