"""Dask workers that are SLURM jobs, replaced as they end."""

import asyncio
import logging
import math
import shlex
import shutil
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from dask_jobqueue import SLURMCluster
from dask_jobqueue.slurm import SLURMJob
from distributed.core import Status
from distributed.security import Security
from psutil import net_if_addrs

from tomo4d.cluster import slurm
from tomo4d.cluster.dask_executor import ANY_LOOPBACK_PORT, DaskExecutor, preloads
from tomo4d.errors import InputError, RunError
from tomo4d.settings.compute import LOOPBACK
from tomo4d.settings.site import Site

log = logging.getLogger("tomo4d")
_DEFAULT_MEMORY_PER_CORE = 4 << 30
_QUEUE_SECONDS = 5  # Asking more often is a burden on a busy controller.
_FALSE_STARTS = 3


class _WorkerJob(SLURMJob):
    """With the directives that `submit` uses too, and a log whose path stays text."""

    def __init__(self, *args: Any, folder: Path, header: list[str], **options: Any) -> None:
        super().__init__(*args, **options)
        self.job_header = "\n".join(f"#SBATCH {directive}" for directive in header)
        self._folder = folder
        self.queued: slurm.JobId | None = None

    async def _submit_job(self, script: str) -> str:
        """Unlike dask-jobqueue's, it notes which cluster took the job."""
        self.queued = await asyncio.to_thread(slurm.submit, slurm.log_option(self._folder), script)
        return self.queued.number

    async def close(self) -> None:
        if self.queued:
            with suppress(RunError):  # It may have ended.
                slurm.cancel(self.queued)
        self.status = Status.closed  # A closing cluster insists on it, and dask-jobqueue forgets.


class SlurmExecutor(DaskExecutor):
    patience = math.inf  # A queue may take days. Jobs that cannot start are counted instead.

    def __init__(self, site: Site) -> None:
        self._site = site
        self._joined: set[str] = set()
        self._false_starts, self._asked = 0, -math.inf
        super().__init__("slurm")

    def _start(self, stack: ExitStack, security: Security, gpus: int) -> Any:
        site = self._site
        self._threads = site.cores
        memory = site.job_memory or site.cores * _DEFAULT_MEMORY_PER_CORE
        header = slurm.directives(site, "tomo4d-worker", site.cores, memory, min(site.gpus, 1))
        header += ["--no-requeue"]
        logs = Path(site.logs).expanduser().absolute()
        slurm.call("sbatch", "--test-only", *header, slurm.log_option(logs), "--wrap=true")
        _check_network(site)
        logs.mkdir(parents=True, exist_ok=True)
        self._folder = Path(tempfile.mkdtemp(prefix=time.strftime("%Y%m%d-%H%M%S-"), dir=logs))
        listening = {"interface": site.interface} if site.interface else {"host": LOOPBACK}
        keys = _write_keys(security, self._folder / "keys")
        stack.callback(shutil.rmtree, self._folder / "keys")
        arguments = [f"--{name}={value}" for name, value in listening.items()]
        arguments += ["--memory-limit=0", "--no-dashboard"]
        arguments += [f"--dashboard-address={ANY_LOOPBACK_PORT}"]
        arguments += [f"--preload={shlex.quote(name)}" for name in preloads("worker")]
        arguments += [f"--preload-nanny={shlex.quote(name)}" for name in preloads("nanny")]
        arguments += [f"--tls-{name}={shlex.quote(str(path))}" for name, path in keys.items()]
        cluster = _Cluster(
            job_cls=_WorkerJob,  # type: ignore[arg-type]
            folder=self._folder,
            header=header,
            cores=2 * site.cores,
            memory=memory,
            processes=1,
            python=shlex.quote(sys.executable),
            worker_extra_args=arguments,
            job_script_prologue=["set -e", *site.setup],
            protocol="tls://",
            security=security,
            scheduler_options=listening
            | {"dashboard": False, "dashboard_address": ANY_LOOPBACK_PORT}
            | {"preload": preloads("scheduler")},
            silence_logs=logging.CRITICAL,
        )
        self._cluster = stack.enter_context(cluster)
        return cluster

    def _workers(self) -> dict[str, dict[str, Any]]:
        workers = super()._workers()
        present = {worker["name"] for worker in workers.values()}
        if present - self._joined:
            self._joined, self._false_starts = self._joined | present, 0
        if len(present) < self._site.workers and time.monotonic() > self._asked + _QUEUE_SECONDS:
            self._asked = time.monotonic()
            self._replace_ended(present)
        return workers

    def _replace_ended(self, present: set[str]) -> None:
        cluster = self._cluster
        absent = {
            name: job.queued for name, job in list(cluster.workers.items()) if name not in present
        }
        try:
            queued = slurm.states(list(absent.values()))
        except RunError:  # A controller that is too busy to answer is asked again.
            return
        ended = {name: job.number for name, job in absent.items() if job not in queued}
        for name in ended.keys() - self._joined:
            self._count_false_start(ended[name])
        cluster.sync(cluster.scale_down, list(ended))
        if not self._joined and not self._false_starts and not cluster.worker_spec:
            log.info("Waiting for SLURM workers. Their logs are in %s.", self._folder)
        cluster.sync(cluster.fill, self._site.workers)

    def _count_false_start(self, job: str) -> None:
        self._false_starts += 1
        if self._false_starts >= _FALSE_STARTS:
            said = self._folder / f"{job}.log"
            ending = said.read_text(errors="replace")[-500:].strip() if said.exists() else ""
            raise RunError(
                f"{_FALSE_STARTS} SLURM workers in a row ended before they connected. Check `setup`"
                f" and `interface` in the site file. {said} ends with:\n{ending}"
            )


class _Cluster(SLURMCluster):
    def _get_worker_security(self, security: Any) -> None:
        """The workers are given the keys' paths in quotes, which dask-jobqueue leaves out."""

    async def fill(self, count: int) -> None:
        """`scale`, but it waits for sbatch and raises its refusal."""
        while len(self.worker_spec) < count:
            self.worker_spec.update(self.new_worker_spec())
        try:
            await self._correct_state()
        except InputError as error:
            raise RunError(f"A worker cannot be queued. {error}") from None


def _check_network(site: Site) -> None:
    if site.interface and site.interface not in net_if_addrs():
        raise InputError(
            f"This machine has no network interface {site.interface}. It has"
            f" {', '.join(net_if_addrs())}."
        )
    nodes = set(slurm.call("sinfo", "--all", "--noheader", "--Node", "--format=%N").split())
    if not site.interface and (len(nodes) > 1 or site.option_value("--clusters")):
        raise InputError(
            "Workers on other nodes cannot reach this one over loopback. Name the cluster's"
            " network in the --site file, as in `interface: ib0`."
        )


def _write_keys(made: Any, folder: Path) -> dict[str, Path]:
    folder.mkdir(0o700)
    texts = {"ca-file": made.tls_ca_file, "cert": made.tls_worker_cert, "key": made.tls_worker_key}
    for name, text in texts.items():
        (folder / name).touch(0o600)
        (folder / name).write_text(text)
    return {name: folder / name for name in texts}
