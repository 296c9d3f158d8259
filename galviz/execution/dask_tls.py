"""TLS for a local Dask cluster. Without it, any user of the machine could run code on it."""

import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import dask
from distributed import Nanny, Security

# Dask's default makes glibc return every freed array to the system, and fault its pages in again.
_ALLOCATOR_SETTINGS = {
    "MALLOC_TRIM_THRESHOLD_": 1 << 28,
    "MALLOC_MMAP_THRESHOLD_": 1 << 25,
    "MALLOC_ARENA_MAX": 1,
}
MONITORING_CONFIG = {
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.system-monitor.interval": "10s",
}
"""Only a dashboard shows these measurements, and by default they wake each process every 20 ms."""


@contextmanager
def create_tls_files() -> Iterator[dict[str, Any]]:
    """Yield the arguments of ``IsolatedSecurity``: paths, since a command line is public."""
    temporary_security = Security.temporary()
    with TemporaryDirectory() as directory:
        key, certificate = Path(directory, "key.pem"), Path(directory, "certificate.pem")
        key.write_text(temporary_security.tls_client_key)
        certificate.write_text(temporary_security.tls_client_cert)
        keys = {"require_encryption": True, "tls_ca_file": str(certificate)}
        for role in ("client", "scheduler", "worker"):
            keys |= {f"tls_{role}_key": str(key), f"tls_{role}_cert": str(certificate)}
        yield keys


class IsolatedSecurity(Security):
    """TLS settings under which a broken connection does not affect the others."""

    def get_connection_args(self, role: str) -> dict[str, Any]:
        return _use_isolated_sockets(super().get_connection_args(role))

    def get_listen_args(self, role: str) -> dict[str, Any]:
        return _use_isolated_sockets(super().get_listen_args(role))


class TlsNanny(Nanny):
    """A nanny that takes its TLS files as a command-line option."""

    def __init__(self, scheduler: str, keys: dict[str, Any], **options: Any) -> None:
        key = "distributed.nanny.pre-spawn-environ"
        with dask.config.set({key: dask.config.get(key) | _ALLOCATOR_SETTINGS} | MONITORING_CONFIG):
            config = deepcopy(dask.config.config)  # the worker starts after this context has ended
            super().__init__(scheduler, security=IsolatedSecurity(**keys), config=config, **options)


class _IsolatedSocket(ssl.SSLSocket):
    """Python leaves a broken pipe in OpenSSL's queue of errors, which a thread's sockets share.

    Each then fails with it (https://github.com/python/cpython/issues/148594).
    """

    def close(self) -> None:
        super().close()
        # A new TLS object is the one public way to empty the queue.
        self.context.wrap_bio(ssl.MemoryBIO(), ssl.MemoryBIO(), server_side=self.server_side)


def _use_isolated_sockets(arguments: dict[str, Any]) -> dict[str, Any]:
    arguments["ssl_context"].sslsocket_class = _IsolatedSocket
    return arguments
