"""Dask: a scheduler of our own on loopback, or one that is already running."""

import logging
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack
from typing import Any

import dask
from distributed import Client, LocalCluster
from distributed.system import MEMORY_LIMIT
from threadpoolctl import threadpool_limits

from tomo4d.cluster import device
from tomo4d.cluster.executor import Resources
from tomo4d.errors import InputError
from tomo4d.kernels.arrays import thread_count

_LOOPBACK = "127.0.0.1"
_PATIENCE_SECONDS = 10


class DaskExecutor:
    def __init__(self, address: str, wanted_device: str) -> None:
        with ExitStack() as stack:
            start = self._start_local if address == "local" else self._join
            self._client, self.resources = start(stack, address, wanted_device)
            self._executor = self._client.get_executor(pure=False)
            self._stack = stack.pop_all()

    @staticmethod
    def _start_local(stack: ExitStack, _: str, wanted_device: str) -> tuple[Client, Resources]:
        """Threads, because the kernels release the GIL: one copy of torch, the plans and the GPU."""
        # Its sampling profiler would take the GIL a hundred times a second.
        stack.enter_context(dask.config.set({"distributed.worker.profile.enabled": False}))
        cluster = LocalCluster(
            n_workers=1, threads_per_worker=2 * thread_count(), processes=False, memory_limit=0,
            host=_LOOPBACK, protocol="tcp://", scheduler_port=0, silence_logs=logging.CRITICAL,
            dashboard_address=f"{_LOOPBACK}:0", worker_dashboard_address=f"{_LOOPBACK}:0",
            scheduler_kwargs={"dashboard": False},
        )  # fmt: skip
        client = stack.enter_context(Client(stack.enter_context(cluster), set_as_default=False))
        stack.enter_context(threadpool_limits(1, "blas"))
        return client, Resources(1, thread_count(), MEMORY_LIMIT, *device.resolve(wanted_device))

    @staticmethod
    def _join(stack: ExitStack, address: str, wanted_device: str) -> tuple[Client, Resources]:
        try:
            client = stack.enter_context(
                Client(address, timeout=_PATIENCE_SECONDS, set_as_default=False)
            )
            client.wait_for_workers(1, timeout=6 * _PATIENCE_SECONDS)
        except (OSError, ValueError) as error:
            raise InputError(
                f"--cluster {address} is not a Dask scheduler with workers: {error}"
            ) from None
        workers = client.scheduler_info(n_workers=-1)["workers"].values()
        threads = min(worker["nthreads"] for worker in workers)
        memory = min(worker["memory_limit"] or MEMORY_LIMIT for worker in workers)
        # "cpu" sorts first, so a GPU is used only if every worker has one.
        found = min(client.run(device.resolve, wanted_device).values())
        return client, Resources(len(workers), threads, memory, *found)

    def submit(self, work: Callable[[], Any]) -> Future[Any]:
        return self._executor.submit(work)

    def close(self) -> None:
        self._stack.close()
