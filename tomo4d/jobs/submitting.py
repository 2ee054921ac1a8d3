"""`submit`: any staged job as a SLURM batch script that carries on past its time limit."""

import shlex
import sys
from pathlib import Path
from typing import Any, NamedTuple

from rich.filesize import decimal

from tomo4d.cluster import slurm
from tomo4d.cluster.workers import require_engine
from tomo4d.errors import InputError
from tomo4d.io.config import read_site
from tomo4d.io.files import write_text
from tomo4d.io.workspace import Workspace
from tomo4d.jobs.catalogue import Job
from tomo4d.jobs.stages import absolute
from tomo4d.jobs.status import slurm_job
from tomo4d.settings.site import Site
from tomo4d.tasks.needs import Needs

_DRIVER = 1, 4 << 30, None  # cores, bytes and GPUs of a job whose workers are elsewhere
_NOTICE_SECONDS = 120  # SLURM looks at its time limits only every 30 s.
_SCRIPT = """\
#!/bin/bash
{header}
set -e
cd {folder}
export OMP_NUM_THREADS={cores}
# Shortly before the time limit, queue again. The next start keeps the finished blocks.
carry_on() {{
    trap '' TERM
    if [ "${{SLURM_RESTART_COUNT:-0}}" -lt {requeues} ]; then scontrol requeue "$SLURM_JOB_ID"; fi
}}
trap carry_on USR1
{setup}
{command} &
until wait $!; do
    code=$?
    kill -0 $! 2>/dev/null || exit $code
done
"""


class Submission(NamedTuple):
    script: str
    workspace: Workspace
    needs: Needs


def prepare(job: Job, settings: Any, prefect: bool | None) -> Submission:
    """Check what a login node can check, and write nothing."""
    require_engine(settings)
    site, workspace = (
        read_site(settings.site),
        Workspace(Path(settings.out).expanduser().absolute()),
    )
    workspace.manifest()
    needs = job.function("needs")(absolute(settings))
    has_gpus = site.gpus or site.options_ask_for_gpus
    if settings.device == "cuda" and not has_gpus and settings.cluster in ("local", "slurm"):
        raise InputError("--device cuda needs `gpus` in the --site file.")
    if 0 < site.job_memory < needs.block_memory:
        raise InputError(
            f"One block takes about {decimal(needs.block_memory)}, but the site file's memory is"
            f" {decimal(site.job_memory)}. Raise it, or ask for less with --bin or --roi."
        )
    memory = site.job_memory or needs.memory(site.cores)
    asked = (site.cores, memory, site.gpus) if settings.cluster == "local" else _DRIVER
    command = [sys.executable, "-m", "tomo4d", "start", job.name]
    command += [settings.model_dump_json(exclude_unset=True)]
    command += [] if prefect is None else ["--prefect" if prefect else "--no-prefect"]
    script = _SCRIPT.format(
        header="\n".join(_header(job, site, asked, needs)),
        folder=shlex.quote(str(Path.cwd())),
        cores=asked[0],
        setup="".join(f"{line}\n" for line in site.setup),
        requeues=site.requeues,
        command=shlex.join(command),
    )
    return Submission(script, workspace, needs)


def _header(job: Job, site: Site, asked: tuple[int, int, int | None], needs: Needs) -> list[str]:
    directives = [
        "--open-mode=append",
        "--requeue",
        f"--signal=B:USR1@{min(_NOTICE_SECONDS, site.seconds // 2)}",
        *slurm.directives(site, f"tomo4d-{job.name}", *asked),
    ]
    return [
        *(f"#SBATCH {directive}" for directive in directives),
        f"# Disk: about {decimal(needs.disk)} in {needs.files:,} files, and"
        f" {decimal(needs.scratch)} of scratch.",
        f"# Memory: about {decimal(needs.memory(1))} for one block at a time, and"
        f" {decimal(needs.memory(site.cores))} to keep every core busy.",
    ]


def send(submission: Submission) -> dict[str, str]:
    """Queue the script, and return the job's number and its log."""
    workspace, folder = submission.workspace, submission.workspace.slurm
    log = slurm.log_option(folder)
    slurm.call("sbatch", log, "--test-only", script=submission.script)
    if (earlier := slurm_job(workspace)) and earlier["state"]:
        raise InputError(f"SLURM job {earlier['id']} is already queued for {workspace.root}.")
    if workspace.in_use():
        raise InputError(f"Another run is using {workspace.root}.")
    write_text(folder / "job.sh", submission.script)
    here = slurm.own_cluster()  # `status` may be asked on another cluster that sees the same OUT.
    number, cluster = slurm.submit(log, script=submission.script)
    write_text(folder / "id", str(slurm.JobId(number, cluster or here)))
    return {"id": number, "log": str(folder / f"{number}.log")}
