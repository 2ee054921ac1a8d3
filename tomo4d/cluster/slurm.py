"""SLURM's own commands, and the directives that a site asks for."""

import shutil
import subprocess
from pathlib import Path

from tomo4d.errors import InputError, RunError
from tomo4d.settings.site import Site


def call(*line: str, script: str = "") -> str:
    if not shutil.which(line[0]):
        raise InputError(f"SLURM's {line[0]} is not on this machine. Run this on a login node.")
    done = subprocess.run(line, input=script, capture_output=True, text=True)
    if done.returncode:
        kind = InputError if line[0] == "sbatch" else RunError
        raise kind(f"SLURM refused: {' '.join(done.stderr.split())}")
    return done.stdout


def queue() -> dict[str, str]:
    """The state of each of this user's jobs that has not ended, by its number."""
    lines = call("squeue", "--me", "--noheader", "--format=%i %T").splitlines()
    return dict(line.split() for line in lines)


def log_option(folder: Path) -> str:
    """For sbatch's command line, where a path needs no quoting, though % and \\ are still special."""
    if "\\" in str(folder):
        raise InputError(f"SLURM cannot write a log in {folder}, whose name has a backslash.")
    return f"--output={str(folder).replace('%', '%%')}/%j.log"


def directives(site: Site, name: str, cores: int, memory: int, gpus: int) -> list[str]:
    asked = {
        "job-name": name,
        "partition": site.partition,
        "account": site.account,
        "time": site.time,
        "nodes": 1,
        "ntasks": 1,
        "cpus-per-task": cores,
        "mem": f"{-(-memory // (1 << 20))}M",
        "gres": gpus and f"gpu:{gpus}",
    }
    return [f"--{key}={value}" for key, value in asked.items() if value] + site.options
