"""The array functions that `tomo4d` exports: checks on the input, then the kernel.

Each takes NumPy or CuPy arrays and returns the same kind. Sinograms are line integrals,
(slice, angle, column) or one (angle, column); angles are radians; `center` is the 0-based column
of the rotation axis, and defaults to the detector's middle, (columns − 1) / 2. With
`device="cuda"`, a NumPy array of any length is passed through the GPU in batches.
"""

import warnings
from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from tomo4d.errors import InputError
from tomo4d.kernels import center as centering
from tomo4d.kernels import solvers
from tomo4d.kernels import viterbi as decoding
from tomo4d.kernels.arrays import Array, device_namespace, namespace, on_gpu, to_host
from tomo4d.kernels.corrections import broad_stripes, stripes
from tomo4d.kernels.corrections.flat_field import interpolate_over
from tomo4d.kernels.projector import Projector, projector_for
from tomo4d.kernels.transfers import through_gpu

MAX_COLUMNS = 32768
MAX_STATES = 256


def fbp(
    sinograms: Array, angles: ArrayLike, center: float | None = None, device: str | None = None
) -> Array:
    """Filtered backprojection: (slice, N, N) float32 attenuation per pixel, zero in the corners."""
    stack, radians = _sinograms(sinograms, angles)
    return _like(sinograms, _apply(Projector.fbp, stack, radians, center, device, stack.shape[2]))


def cgls(
    sinograms: Array,
    angles: ArrayLike,
    center: float | None = None,
    iterations: int = 20,
    device: str | None = None,
) -> Array:
    """Least-squares reconstruction, on the same grid and scale as `fbp`."""
    if iterations < 1:
        raise InputError(f"iterations must be at least 1, not {iterations}.")
    stack, radians = _sinograms(sinograms, angles)
    solve = partial(solvers.cgls, iterations=iterations)
    return _like(sinograms, _apply(solve, stack, radians, center, device, stack.shape[2]))


def project(
    volume: Array, angles: ArrayLike, center: float | None = None, device: str | None = None
) -> Array:
    """Line integrals (slice, angle, N) through a (slice, N, N) volume or one N×N slice."""
    stack, radians = _stack(volume, "volume"), _radians(angles)
    if stack.shape[1] != stack.shape[2]:
        raise InputError(f"Slices must be square, but these are {stack.shape[1]}×{stack.shape[2]}.")
    return _like(volume, _apply(Projector.project, stack, radians, center, device, len(radians)))


def find_center(sinogram: Array, angles: ArrayLike) -> float:
    """The column of the rotation axis. Several rows are pooled. Warns if the answer is unsure."""
    stack, radians = _sinograms(sinogram, angles)
    estimate = centering.find_center(to_host(stack[:: -(-len(stack) // 32)]), radians)
    if not estimate.sure:
        message = (
            f"The centre {estimate.center:.2f} is unsure: its error is {estimate.error:.1f}"
            " columns."
        )
        warnings.warn(message, stacklevel=2)
    return estimate.center


def remove_stripes(
    sinograms: Array, center: float | None = None, angles: ArrayLike | None = None
) -> Array:
    """A copy without the stripes that become rings.

    Features concentric with the axis are kept. Broad, faint stripes are removed only if `angles` are
    given. With neither them nor `center`, the projections are taken as an even half or full turn.
    """
    stack = _stack(sinograms, "sinograms").copy()
    xp = namespace(stack)
    interpolate_over(stack, xp.flatnonzero(~xp.isfinite(stack)), empty=0.0)
    radians = None if angles is None else _sinograms(stack, angles)[1]
    if center is None and radians is not None and len(stack):
        center = find_center(stack, radians)
    if center is None and len(stack):
        rows, half_turn = (
            to_host(stack[:: -(-len(stack) // 8)]),
            np.linspace(0, np.pi, stack.shape[1], endpoint=False),
        )
        found = centering.find_center(rows, half_turn)
        center = (
            found
            if found.sure
            else min(found, centering.find_center(rows, 2 * half_turn), key=lambda e: e.error)
        ).center
    if center is not None and len(stack):
        stripes.remove_stripes(stack, np.full(len(stack), center))
        if radians is not None:
            broad_stripes.remove_broad_stripes(stack, center, radians)
    return _like(sinograms, stack)


def viterbi(
    observations: Array, start: ArrayLike, transition: ArrayLike, emission: ArrayLike
) -> Array:
    """The likeliest state of every chain in `observations`, (t, ...) integers, as uint8.

    The tables hold probabilities: `start[state]`, `transition[from, to]`, `emission[state, symbol]`.
    """
    xp = namespace(observations)
    observations = xp.asarray(observations)
    start, transition, emission = (to_host(t).astype(float) for t in (start, transition, emission))
    states = start.size
    if start.ndim != 1 or transition.shape != (states, states) or emission.shape[:-1] != (states,):
        raise InputError(
            "The tables must have shapes (states,), (states, states) and (states, symbols), "
            f"not {start.shape}, {transition.shape} and {emission.shape}."
        )
    if max(emission.shape) > MAX_STATES:
        raise InputError(f"At most {MAX_STATES} states and {MAX_STATES} symbols are supported.")
    if not all(
        ((table >= 0) & (table <= 1 + 1e-6)).all() for table in (start, transition, emission)
    ):
        raise InputError(
            "The tables must hold probabilities between 0 and 1, not their logarithms."
        )
    if observations.dtype.kind not in "biu" or observations.ndim == 0:
        raise InputError("Observations must be an array of integers with time as its first axis.")
    if not observations.size:
        return xp.empty(observations.shape, xp.uint8)
    negative = observations.dtype.kind == "i" and observations.min() < 0
    if negative or int(observations.max()) >= emission.shape[1]:
        raise InputError(f"Observations must lie between 0 and {emission.shape[1] - 1}.")
    symbols = observations.reshape(len(observations), -1).astype(xp.uint8, copy=False)
    return decoding.decode(symbols, start, transition, emission).reshape(observations.shape)


def _stack(array: Array, name: str) -> Array:
    xp = namespace(array)
    array = xp.asarray(array, xp.float32)
    if array.ndim not in (2, 3) or 0 in array.shape[-2:]:
        raise InputError(
            f"The {name} must have 2 or 3 axes and some pixels, not shape {array.shape}."
        )
    if array.shape[-1] > MAX_COLUMNS:
        raise InputError(f"At most {MAX_COLUMNS} columns are supported, not {array.shape[-1]}.")
    return array[None] if array.ndim == 2 else array


def _like(given: Array, result: Array) -> Array:
    return result[0] if np.ndim(given) == 2 else result


def _radians(angles: ArrayLike) -> np.ndarray:
    radians = to_host(angles).astype(float)
    if radians.ndim != 1 or not radians.size or not np.isfinite(radians).all():
        raise InputError("Angles must be a list of finite numbers, in radians.")
    covered = np.ptp(radians) * len(radians) / max(len(radians) - 1, 1)
    if np.isclose([[np.ptp(radians)], [covered]], [180, 360], rtol=0.005).any():
        message = f"The angles span {np.ptp(radians):.1f}, as degrees would. They must be radians."
        warnings.warn(message, stacklevel=4)
    return radians


def _sinograms(sinograms: Array, angles: ArrayLike) -> tuple[Array, np.ndarray]:
    stack, radians = _stack(sinograms, "sinograms"), _radians(angles)
    if stack.shape[1] != len(radians):
        raise InputError(
            f"There are {len(radians)} angles but {stack.shape[1]} projections. "
            "Sinograms are ordered (slice, angle, column)."
        )
    return stack, radians


def _apply(
    operation: Callable[[Projector, Array], Array],
    stack: Array,
    radians: np.ndarray,
    center: float | None,
    device: str | None,
    result_rows: int,
) -> Array:
    columns = stack.shape[2]
    center = (columns - 1) / 2 if center is None else center
    if not 0 <= center <= columns - 1:
        raise InputError(f"The centre {center} is off the detector's columns, 0 to {columns - 1}.")
    if device not in (None, "cuda"):
        raise InputError(f"device must be 'cuda', or None for the array's own, not {device!r}.")
    xp = device_namespace(device) if device else namespace(stack)
    work = partial(operation, projector_for(xp, radians, columns, center))
    return (
        through_gpu(work, stack, (result_rows, columns))
        if device and not on_gpu(stack)
        else work(stack)
    )
