"""Dask: a scheduler of our own, which only this run can use, or one that is already running."""

import logging
import sys
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack
from typing import Any

import dask
from distributed import Client, KilledWorker, LocalCluster, Security

from tomo4d.cluster import dask_preload
from tomo4d.cluster.executor import Capacity, Executor
from tomo4d.errors import InputError, RunError
from tomo4d.kernels.arrays import thread_count
from tomo4d.settings.compute import LOOPBACK

_CONNECT_SECONDS = 10
# Dask serves HTTP even without a dashboard, and on every interface unless it is told where.
ANY_LOOPBACK_PORT = f"{LOOPBACK}:0"
_CONFIGURATION: dict[str, Any] = {
    "distributed.worker.profile.enabled": False,  # It would take the GIL a hundred times a second.
    # Nothing is served in the moment before the HTTP servers are stopped.
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
}


def preloads(role: str) -> list[str]:
    """Ours, after any that the user has configured for a scheduler, a worker or a nanny."""
    return [*dask.config.get(f"distributed.{role}.preload"), dask_preload.__name__]


class DaskExecutor(Executor):
    losses = (KilledWorker,)

    def __init__(self, address: str, gpus: int = 0) -> None:
        """With several `gpus`, a local cluster has a worker for each."""
        self._threads = 0  # Known only for workers that we start.
        with ExitStack() as stack:
            cluster = address
            if address in ("local", "slurm"):
                stack.enter_context(dask.config.set(_CONFIGURATION))
                # Whoever reaches a scheduler or a worker can run code as this user, so only
                # holders of this run's key may.
                cluster = self._start(stack, Security.temporary(), gpus)
            try:
                client = Client(cluster, timeout=_CONNECT_SECONDS, set_as_default=False)
            except (OSError, ValueError) as error:
                raise InputError(f"--cluster {address} is not a Dask scheduler: {error}") from None
            self._client = stack.enter_context(client)
            self._stack = stack.pop_all()

    def _start(self, stack: ExitStack, security: Security, gpus: int) -> Any:
        self._threads = max(thread_count() // max(gpus, 1), 1)
        options = {
            "threads_per_worker": 2 * self._threads,
            "memory_limit": 0,  # Blocks are counted out to fit, and a paused worker never resumes.
            "host": LOOPBACK,
            "protocol": "tls://",
            "security": security,
            "scheduler_port": 0,
            "dashboard_address": ANY_LOOPBACK_PORT,
            "worker_dashboard_address": ANY_LOOPBACK_PORT,
            "scheduler_kwargs": {"dashboard": False, "preload": preloads("scheduler")},
            "preload": preloads("worker"),
            "silence_logs": logging.CRITICAL,
        }
        if gpus > 1:
            from dask_cuda import LocalCUDACluster

            return stack.enter_context(LocalCUDACluster(n_workers=gpus, **options))
        # Threads, because the kernels release the GIL: one copy of torch, the plans and the GPU.
        return stack.enter_context(LocalCluster(n_workers=1, processes=False, **options))

    def _workers(self) -> dict[str, dict[str, Any]]:
        scheduler = self._client.scheduler
        try:
            if scheduler:  # `scheduler_info` would answer from its cache after the scheduler died.
                return self._client.sync(scheduler.identity, n_workers=-1)["workers"]
        except OSError:
            pass
        raise RunError("The Dask scheduler has gone. Repeat the command to continue.")

    def ready(self) -> dict[str, Capacity]:
        return {
            address: Capacity(self._threads or has["nthreads"], has["memory_limit"] or sys.maxsize)
            for address, has in self._workers().items()
        }

    def submit(self, work: Callable[[], Any], worker: str) -> Future[Any]:
        return self._client.get_executor(pure=False, workers=[worker]).submit(work)

    def close(self) -> None:
        self._stack.close()
