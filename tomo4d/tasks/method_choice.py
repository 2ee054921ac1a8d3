"""Which method and upsampling a run uses, and whether its scans allow them."""

from importlib.util import find_spec

import numpy as np

from tomo4d.errors import InputError
from tomo4d.kernels.methods import SMOOTHING_METHODS
from tomo4d.kernels.upsample import UDNN_WINDOW
from tomo4d.settings.tomography import ReconstructSettings
from tomo4d.tasks.plan import Plan

_SPARSE = 0.5  # projections per column, at and below which plain FBP can be bettered
_UPSAMPLED, _MOST_UPSAMPLING = 0.75, 16


def _sparse(plan: Plan) -> bool:
    return plan.series.projections <= _SPARSE * plan.grid.size


def with_method[SomeSettings: ReconstructSettings](
    settings: SomeSettings, plan: Plan
) -> SomeSettings:
    """The settings with `auto` decided."""
    method = settings.method
    interpolates = (settings.upsample or 0) > 1 or settings.interpolation != "linear"
    if method == "auto" and not interpolates and plan.references:
        method = "guided"
    elif method == "auto":
        method = "tv" if _sparse(plan) and not interpolates else "fbp"
    if method == "guided" and not plan.references:
        raise InputError("--method guided needs --reference SCAN. Without one, use --method tv.")
    if method.startswith("tomopy:") and not find_spec("tomopy"):
        raise InputError(
            f"--method {method} needs TomoPy, which only conda-forge has. In the environment that"
            " holds tomo4d: conda install -c conda-forge tomopy"
        )
    if method in SMOOTHING_METHODS and interpolates:
        raise InputError(
            f"--method {method} fits the measured projections, so it takes no --upsample or"
            " --interpolation. They are for fbp, sirt and cgls."
        )
    settings = settings.model_copy(update={"method": method})
    if settings.interpolation.startswith("udnn"):
        _check_udnn(plan, upsampling(settings, plan))
    return settings


def upsampling(settings: ReconstructSettings, plan: Plan) -> int:
    """Interpolation gives cleaner pictures of a sparse scan, but labels are better without it."""
    if settings.upsample is not None:
        return settings.upsample
    if settings.interpolation.startswith("udnn"):
        return 2
    unasked = settings.interpolation == "linear"
    if unasked and (plan.references or settings.method != "fbp" or not _sparse(plan)):
        return 1
    wanted = round(_UPSAMPLED * plan.grid.size / plan.series.projections)
    return min(max(wanted, 2), _MOST_UPSAMPLING)


def angle_steps(angles: np.ndarray) -> np.ndarray:
    return np.diff(np.unique(np.unwrap(angles).round(6)))


def reference_steps_per_gap(plan: Plan) -> float:
    assert plan.references
    sparse, dense = (angle_steps(part.angles(0)) for part in (plan.series, plan.references))
    return round(float(sparse.mean() / dense.mean()), 3)


def _check_udnn(plan: Plan, factor: int) -> None:
    if not plan.references:
        raise InputError("udnn is trained on the reference scan. Give --reference SCAN.")
    sparse, dense = (angle_steps(part.angles(0)) for part in (plan.series, plan.references))
    if any(np.ptp(steps) > 0.2 * steps.mean() for steps in (sparse, dense)):
        raise InputError("udnn needs evenly spaced angles. Use --interpolation linear.")
    gap = reference_steps_per_gap(plan)
    if len(sparse) < UDNN_WINDOW or len(dense) <= gap * (UDNN_WINDOW - 1):
        raise InputError(
            f"udnn needs over {UDNN_WINDOW} projections in a time point, and a reference that"
            " spans as many of their gaps."
        )
    if not 2 <= factor <= gap + 0.01:
        raise InputError(
            f"The reference is {gap:.3g} times as dense as the series, so udnn cannot learn"
            f" --upsample {factor}. It must be from 2 up to that."
        )
