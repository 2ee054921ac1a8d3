"""`status`: how far the run in an OUT is."""

import shutil
from pathlib import Path
from typing import Any

from tomo4d.cluster import slurm
from tomo4d.errors import RunError
from tomo4d.io.workspace import Workspace
from tomo4d.report.wording import counted

_ADVICE = {
    "failed": "Repeat its command to continue, once the cause is gone.",
    "stopped": "Repeat its command to continue.",
}


def slurm_job(workspace: Workspace) -> dict[str, Any] | None:
    """The job last submitted for this OUT. It has no state once it has left the queue."""
    if not (workspace.slurm / "id").exists():
        return None
    job = slurm.JobId.parse((workspace.slurm / "id").read_text())
    log, ended = workspace.slurm / f"{job.number}.log", workspace.progress().get("ended")
    state = None
    # Only the queue can tell a job that waits from one that has stopped.
    if shutil.which("squeue"):
        try:
            state = slurm.states([job]).get(job)
        except RunError:
            if not (log.exists() and ended):
                raise
    elif not (ended or workspace.in_use()):
        raise RunError(
            f"SLURM job {job.number} may still be waiting, and this machine has no squeue. Ask on a"
            " login node."
        )
    return {"id": job.number, "state": state, "log": str(log)}


def status(out: str | Path) -> dict[str, Any]:
    workspace = Workspace(Path(out).expanduser().absolute())
    workspace.require_run()
    running, job = workspace.in_use(), slurm_job(workspace)
    manifest, progress = workspace.manifest(), workspace.progress()
    if running:
        state = "running"
    elif job and job["state"] and job["state"] != "COMPLETING":
        state = "running" if job["state"] == "RUNNING" else "queued"
    elif "error" in progress:
        state = "failed"
    else:
        state = (
            "complete" if manifest.get("complete") and progress.get("ended", True) else "stopped"
        )
    return {
        "out": str(workspace.root),
        "state": state,
        "job": manifest.get("job"),
        "stage": None if state == "complete" else progress.get("stage"),
        "stages": progress["stages"],
        "error": progress.get("error") if state == "failed" else None,
        "warnings": manifest.get("warnings", []),
        "slurm": job,
    }


def in_words(found: dict[str, Any]) -> str:
    lines = [f"{found['out']}: {found['state']}. {_ADVICE.get(found['state'], '')}".strip()]
    lines += [
        f"  {name:<14}{stage['done'] / stage['blocks']:>5.0%} of {counted(stage['blocks'], 'block')}"
        for name, stage in found["stages"].items()
    ]
    if job := found["slurm"]:
        lines.append(f"SLURM job {job['id']}: {job['state'] or 'not in the queue'}. {job['log']}")
    lines += [f"Warning: {warning}" for warning in found["warnings"]]
    return "\n".join(lines + [f"It failed with: {found['error']}"] * bool(found["error"]))
