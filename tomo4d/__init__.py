"""Time-resolved tomography: raw scans to clean volumes and labels that are consistent in time."""

from importlib import import_module
from typing import Any

__version__ = "0.5.0"

# Imported on first use: the command line starts at once, and a bare GPU node needs no scheduler.
_HOMES = {
    "cgls": "kernels.verbs",
    "fbp": "kernels.verbs",
    "project": "kernels.verbs",
    "viterbi": "kernels.verbs",
    "find_center": "kernels.verbs",
    "remove_stripes": "kernels.verbs",
    "reconstruct": "jobs.tomography",
    "run": "jobs.tomography",
    "train": "jobs.volumes",
    "segment": "jobs.volumes",
    "refine": "jobs.volumes",
    "measure": "jobs.results",
    "mesh": "jobs.results",
    "report": "jobs.results",
    "export": "jobs.results",
    "surface": "jobs.surface",
    "view": "jobs.viewing",
    "evaluate": "jobs.evaluation",
    "inspect": "jobs.looking",
    "preview": "jobs.looking",
    "demo": "jobs.simulation",
    "open": "io.result",
    "status": "jobs.status",
    "InputError": "errors",
    "RunError": "errors",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'tomo4d' has no attribute {name!r}")
    return getattr(import_module(f"tomo4d.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
