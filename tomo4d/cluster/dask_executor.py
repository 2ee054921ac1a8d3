"""Dask: a scheduler of our own on loopback, or one that is already running."""

import logging
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack
from typing import Any

import dask
from distributed import Client, KilledWorker, LocalCluster
from distributed.system import MEMORY_LIMIT

from tomo4d.cluster.executor import Capacity, Executor, allotted
from tomo4d.errors import InputError, RunError
from tomo4d.kernels.arrays import thread_count
from tomo4d.settings.compute import LOOPBACK

_CONNECT_SECONDS = 10
# Dask serves HTTP even without a dashboard, and on every interface unless it is told where.
ANY_LOOPBACK_PORT = f"{LOOPBACK}:0"


class DaskExecutor(Executor):
    losses = (KilledWorker,)

    def __init__(self, address: str, gpus: int = 0) -> None:
        """With several `gpus`, a local cluster has a worker for each."""
        self._each: Capacity | None = None  # Known only for workers that we start.
        with ExitStack() as stack:
            cluster = self._start(stack, gpus) if address in ("local", "slurm") else address
            try:
                client = Client(cluster, timeout=_CONNECT_SECONDS, set_as_default=False)
            except (OSError, ValueError) as error:
                raise InputError(f"--cluster {address} is not a Dask scheduler: {error}") from None
            self._client = stack.enter_context(client)
            self._stack = stack.pop_all()

    def _start(self, stack: ExitStack, gpus: int) -> Any:
        # Its sampling profiler would take the GIL a hundred times a second.
        stack.enter_context(dask.config.set({"distributed.worker.profile.enabled": False}))
        shares = max(gpus, 1)
        self._each = Capacity(max(thread_count() // shares, 1), allotted(MEMORY_LIMIT) // shares)
        options = {
            "threads_per_worker": 2 * self._each.threads,
            "memory_limit": 0,  # Blocks are counted out to fit, and a paused worker never resumes.
            "host": LOOPBACK,
            "protocol": "tcp://",
            "scheduler_port": 0,
            "dashboard_address": ANY_LOOPBACK_PORT,
            "worker_dashboard_address": ANY_LOOPBACK_PORT,
            "scheduler_kwargs": {"dashboard": False},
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
            address: self._each or Capacity(has["nthreads"], has["memory_limit"] or MEMORY_LIMIT)
            for address, has in self._workers().items()
        }

    def submit(self, work: Callable[[], Any], worker: str) -> Future[Any]:
        return self._client.get_executor(pure=False, workers=[worker]).submit(work)

    def close(self) -> None:
        self._stack.close()
