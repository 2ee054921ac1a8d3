"""Ray: one of our own on loopback, or a running cluster. A worker is an actor with threads."""

import logging
import os
import secrets
import socket
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir
from typing import Any, NamedTuple
from unittest import mock
from urllib.parse import urlsplit

import ray
from ray._private import ray_constants
from ray._raylet import AuthenticationTokenLoader, Config  # type: ignore[attr-defined]
from ray.exceptions import ActorUnschedulableError, OutOfMemoryError, RayActorError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy
from threadpoolctl import threadpool_limits

from tomo4d.cluster.executor import Capacity, Executor
from tomo4d.errors import InputError
from tomo4d.kernels.arrays import thread_count
from tomo4d.settings.compute import LOOPBACK

_CONNECT_SECONDS = 10
_OBJECT_STORE_BYTES = 100 << 20  # Only paths and indices pass through it.
_LONGEST_TMPDIR = 30  # bytes. A socket's path has at most 107, and the rest of Ray's take up to 77.


class _Actor:
    def __init__(self, environment: dict[str, str]) -> None:
        os.environ.update(environment)
        threadpool_limits(1, "blas")

    def call(self, work: Callable[[], Any]) -> Any:
        return work()


class _Worker(NamedTuple):
    actor: Any
    started: Future[Any]
    capacity: Capacity
    node: str


class RayExecutor(Executor):
    losses = (RayActorError, ActorUnschedulableError, OutOfMemoryError)

    def __init__(self, address: str, wanted_device: str) -> None:
        self._numbers = count()
        self._workers: dict[str, _Worker] = {}
        self._dead: set[str] = set()
        self._environment = {"HOME": str(Path.home())} if address == "local" else {}
        with ExitStack() as stack:
            if not ray.is_initialized():  # A Python caller's own session is used as it is.
                _connect(stack, address)
            stack.callback(self._dismiss)
            # A node without a GPU, as a head node often is, has no part in a run on GPUs.
            self._gpus_each = int(wanted_device != "cpu" and any(map(_gpus, _nodes().values())))
            self._stack = stack.pop_all()

    def _hire(self, node: str, capacity: Capacity) -> None:
        kind: Any = ray.remote(_Actor)
        actor = kind.options(
            num_cpus=capacity.threads,
            num_gpus=self._gpus_each,
            max_concurrency=2 * capacity.threads,
            scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=False),
        ).remote(self._environment)
        started = actor.call.remote(os.getpid).future()
        self._workers[f"actor {next(self._numbers)}"] = _Worker(actor, started, capacity, node)

    def ready(self) -> dict[str, Capacity]:
        for name, worker in list(self._workers.items()):
            if name in self._dead or (worker.started.done() and worker.started.exception()):
                ray.kill(self._workers.pop(name).actor)
        hired = Counter(worker.node for worker in self._workers.values())
        for node, has in _nodes().items():
            shares = _gpus(has) if self._gpus_each else 1
            for _ in range(shares - hired[node]):
                self._hire(node, Capacity(int(has["CPU"]) // shares, int(has["memory"]) // shares))
        return {name: w.capacity for name, w in self._workers.items() if w.started.done()}

    def submit(self, work: Callable[[], Any], worker: str) -> Future[Any]:
        def note_death(ended: Future[Any]) -> None:
            if not ended.cancelled() and isinstance(ended.exception(), self.losses):
                self._dead.add(worker)

        future = self._workers[worker].actor.call.remote(work).future()
        future.set_running_or_notify_cancel()  # Ray resolves it even after it was cancelled.
        future.add_done_callback(note_death)
        return future

    def _dismiss(self) -> None:
        for worker in self._workers.values():
            ray.kill(worker.actor)

    def close(self) -> None:
        self._stack.close()


def _nodes() -> dict[str, dict[str, float]]:
    """The resources of each live node that has cores to offer."""
    alive = (node for node in ray.nodes() if node["Alive"])
    return {
        node["NodeID"]: node["Resources"] for node in alive if node["Resources"].get("CPU", 0) >= 1
    }


def _gpus(has: dict[str, float]) -> int:
    return int(min(has.get("GPU", 0), has["CPU"]))


def _connect(stack: ExitStack, address: str) -> None:
    options: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}
    environment = {"RAY_USAGE_STATS_ENABLED": "0"}
    on_loopback = address == "local" or _reached_at(address).startswith("127.")
    if on_loopback:  # Despite its name, this keeps Ray on loopback on Linux too.
        environment["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    if address == "local":
        short = gettempdir() if len(os.fsencode(gettempdir())) <= _LONGEST_TMPDIR else "/tmp"
        home = stack.enter_context(
            TemporaryDirectory("", "ray-", short, ignore_cleanup_errors=True)
        )
        # Without this file, Ray asks three clouds' metadata services where it is running.
        (Path(home) / "ray_bootstrap_config.yaml").write_text("{}")
        (token := Path(home) / "token").touch(0o600)
        token.write_text(secrets.token_hex())
        environment |= {"HOME": home, "RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN_PATH": str(token)}
        options |= {
            "num_cpus": thread_count(),
            "include_dashboard": False,
            "object_store_memory": _OBJECT_STORE_BYTES,
            "_temp_dir": home,
            "_node_ip_address": LOOPBACK,
        }
    # Ray read these on import. Under `uv run` it would copy the current folder, scans and all.
    constants = {"ENABLE_RAY_CLUSTER": not on_loopback, "RAY_ENABLE_UV_RUN_RUNTIME_ENV": False}
    stack.enter_context(mock.patch.multiple(ray_constants, **constants))  # type: ignore[call-overload]
    stack.callback(ray.shutdown)
    try:
        with mock.patch.dict(os.environ, environment):
            if address == "local":  # What the user has set is for other clusters.
                for name in "RAY_AUTH_TOKEN", "RAY_AUTH_SKIP_METRICS":
                    os.environ.pop(name, None)
            # Ray keeps the mode that it read on import, and an earlier run's token.
            Config.initialize("")
            AuthenticationTokenLoader.instance().reset_cache()
            ray.init(address, **options)
    except ConnectionError as error:
        raise InputError(f"--cluster {address} cannot be joined: {error}") from None


def _reached_at(address: str) -> str:
    """The head node's IP address. Ray itself would keep trying a wrong one for many minutes."""
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        with socket.create_connection((parts.hostname, parts.port or 0), _CONNECT_SECONDS) as link:
            return str(link.getpeername()[0])
    except (OSError, ValueError) as error:
        raise InputError(f"--cluster {address} is not a Ray cluster: {error}") from None
