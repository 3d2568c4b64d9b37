"""Starting a private Ray on this machine, or joining a cluster."""

import logging
import os
import secrets
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from typing import Any
from unittest.mock import patch

from hijack_audit.errors import InputError

LOCAL = "local"
OBJECT_STORE_BYTES = 2**29  # Ray would reserve 30% of memory; only requests and results pass through it.
_TOKEN = secrets.token_hex(32)  # One for the process, since Ray caches the first that it reads.


@contextmanager
def connect(address: str) -> Iterator[None]:
    """Stay connected to Ray for the block. `address` is "local", or that of a running cluster."""
    if find_spec("ray") is None:
        raise InputError("--ray needs Ray. Install hijack-audit with its `ray` extra.")
    with ExitStack() as stack:
        # Ray reads these as it is imported, and its processes inherit them.
        stack.enter_context(patch.dict(os.environ, _environment(address)))
        import ray

        if ray.is_initialized():
            raise InputError("This process is already connected to Ray. Call ray.shutdown() first.")
        stack.callback(ray.shutdown)
        options = _private_options(stack) if address == LOCAL else {}
        try:
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **options)
        except (ConnectionError, ValueError) as error:
            raise InputError(
                f"Cannot reach Ray at {address!r}. Give 'local', or a running cluster's address. "
                f"Ray says: {error}"
            ) from error
        yield


def _environment(address: str) -> dict[str, str]:
    # Under `uv run`, Ray would otherwise upload the working folder, runs and all, to every worker.
    settings = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0"}
    if address == LOCAL or address.rpartition(":")[0] in ("127.0.0.1", "localhost", "[::1]"):
        # Despite its name this holds on Linux too. Without it Ray swaps 127.0.0.1 for the outward address,
        # which it finds by pointing a socket at a public DNS server, and listens on every interface.
        settings["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    if address == LOCAL:
        # Other users of this machine can reach loopback, and Ray runs whatever code it is sent.
        settings |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": _TOKEN}
    return settings


def _private_options(stack: ExitStack) -> dict[str, Any]:
    """Switch off what has no setting. If Ray renames any of it, `patch` raises before Ray starts."""
    import torch
    from ray._private.accelerators import get_all_accelerator_resource_names

    stack.enter_context(patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False))
    # With the dashboard and the usage statistics both off, Ray still starts this process, and it still asks
    # the metadata services of Azure, Google and AWS which cloud it is in.
    stack.enter_context(patch("ray._private.node.Node.start_api_server"))
    return {
        "include_dashboard": False,
        "object_store_memory": OBJECT_STORE_BYTES,
        # Stated counts stop autodetection, which on a TPU host queries Google's metadata service.
        "num_gpus": torch.cuda.device_count(),
        "resources": dict.fromkeys(get_all_accelerator_resource_names() - {"GPU"}, 0),
    }
