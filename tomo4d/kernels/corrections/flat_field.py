"""Flat and dark correction, and the repair of pixels that it leaves without a value."""

import numpy as np

from tomo4d.kernels.arrays import Array, namespace

_DEAD_RESPONSE = 0.02  # of the row's median response
_BLANK = 0.02  # of the usual brightest pixel of a line
_BRIGHTEST = 10.0  # No sample, fringe or change of beam multiplies the flat by this much.


def flat_mixture(times: np.ndarray, flat_times: np.ndarray) -> np.ndarray:
    """(projection, group): each projection's linear blend of the flats taken before and after it."""
    return np.stack(
        [np.interp(times, flat_times, unit) for unit in np.eye(len(flat_times))], axis=1
    )


def normalise(counts: Array, dark: Array, flats: Array, mixture: np.ndarray) -> Array:
    """Transmission. `dark` is (row, column), `flats` (row, group, column); dead pixels give NaN."""
    xp = namespace(counts)
    response = flats - dark[:, None]
    usual = xp.median(xp.nan_to_num(response), axis=2, keepdims=True)
    alive = (response > _DEAD_RESPONSE * xp.maximum(usual, 0)).all(axis=1, keepdims=True)
    response = xp.where(alive, response, xp.nan)
    if response.shape[1] > 1:
        response = xp.asarray(mixture, xp.float32) @ response
    elif (mixture != 1).any():
        response = xp.asarray(mixture, xp.float32) * response
    transmission = xp.subtract(counts, dark[:, None], out=xp.empty(counts.shape, xp.float32))
    transmission /= response
    return transmission


def repair(transmission: Array) -> Array:
    """Interpolate along the row over values that have no logarithm, in place. Returns where."""
    xp = namespace(transmission)
    bad = xp.flatnonzero(~((transmission > 0) & (transmission < _BRIGHTEST)))
    interpolate_over(transmission, bad, empty=1.0)
    return bad


def blank_lines(transmission: Array) -> Array:
    """(row, projection): where the beam was off or a frame was dropped."""
    xp = namespace(transmission)
    sample = xp.nan_to_num(transmission[..., :: max(transmission.shape[2] // 32, 1)])
    brightest = sample.max(axis=2)
    return brightest < _BLANK * xp.sort(brightest, axis=1)[:, [9 * brightest.shape[1] // 10]]


def fill_lines(transmission: Array, blank: Array) -> None:
    """Interpolate between the projections before and after, in place."""
    xp = namespace(transmission)
    for row in xp.flatnonzero(blank.any(axis=1)).tolist():
        columns = xp.ascontiguousarray(transmission[row].T)
        interpolate_over(columns, xp.flatnonzero(xp.broadcast_to(blank[row], columns.shape)), 1.0)
        transmission[row] = columns.T


def run_ends(holes: Array, columns: int) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    """For sorted flat indices: the nearest other pixel on each side, and whether the row has one."""
    xp = namespace(holes)
    # Adding the row number keeps a run from carrying on into the next row.
    run = holes + holes // columns - xp.arange(len(holes))
    left = holes[xp.searchsorted(run, run, side="left")] - 1
    right = holes[xp.searchsorted(run, run, side="right") - 1] + 1
    return (left, (left + 1) % columns > 0), (right, right % columns > 0)


def interpolate_over(stack: Array, holes: Array, empty: float) -> None:
    """Fill the sorted flat indices `holes` from their row's nearest other pixels, or with `empty`."""
    if not len(holes):
        return
    xp, columns, values = namespace(stack), stack.shape[-1], stack.reshape(-1)
    (left, has_left), (right, has_right) = run_ends(holes, columns)
    low, high = values[xp.maximum(left, 0)], values[xp.minimum(right, len(values) - 1)]
    low = xp.where(has_left, low, xp.where(has_right, high, empty))
    high = xp.where(has_right, high, low)
    values[holes] = low + (high - low) * ((holes - left) / (right - left))


def bin_pixels(stack: Array, factor: int) -> Array:
    """Means of factor×factor detector pixels. Leftover rows and columns at the far end are dropped."""
    if factor == 1:
        return stack
    rows, columns = len(stack) // factor, stack.shape[2] // factor
    total = stack[: rows * factor].reshape(rows, factor, *stack.shape[1:]).sum(axis=1)
    return sum(total[..., first : columns * factor : factor] for first in range(factor)) / factor**2
