"""Stripes too broad and faint to stand out in the sinogram, which reconstruct as soft rings.

A ray is measured by one column, and half a turn later by the opposite column. What the two disagree by
shows whether there are such stripes, and how strong they are; a concentric sample has no part in it.
Only then are they fitted to the rings of a coarse slice. Both steps see a few binned rows, on the host.
"""

import numpy as np

from tomo4d.kernels.angles import missing_wedge
from tomo4d.kernels.arrays import Array, namespace, run_threaded, to_host
from tomo4d.kernels.corrections import opposed_columns, ring_fit

_FEWEST_BINS, _MOST_BINS = 16, 72  # on each side of the axis
_FEWEST_DIRECTIONS = 24
_VIEWS, _MOST_AVERAGED = 64, 5  # for the coarse slice
_EVIDENCE = 6.0  # Removal begins here, and is complete at twice as much.


def remove_broad_stripes(sinograms: Array, center: float, angles: np.ndarray) -> None:
    """Correct line integrals in place."""
    xp, columns = namespace(sinograms), sinograms.shape[2]
    reach = min(center, columns - 1 - center)  # Only columns that have an opposite can be judged.
    bins, turned = min(int(reach / 2.5), _MOST_BINS), _from_start(angles)
    directions = len(np.unique((turned % np.pi).round(3)))
    if bins < _FEWEST_BINS or directions < _FEWEST_DIRECTIONS or missing_wedge(angles):
        return
    places = center + reach / (bins + 1) * (np.arange(2 * bins) - bins + 0.5)
    binning, full_turn = xp.asarray(_bells(places, columns)), bool(turned.max() > 1.5 * np.pi)
    weights = xp.asarray(opposed_columns.weights(turned, full_turn), xp.float32)
    profiles = to_host(weights @ sinograms @ binning).astype(float)
    mismatches = opposed_columns.compare(profiles, full_turn)
    gains = np.clip([each.evidence / _EVIDENCE - 1 for each in mismatches], 0, 1)
    if not (striped := np.flatnonzero(gains).tolist()):
        return

    groups = _groups(turned, full_turn)
    members = xp.asarray(groups)
    views = {z: to_host(sinograms[z][members].mean(axis=1) @ binning) for z in striped}
    offsets = np.zeros((len(sinograms), 1, columns), np.float32)

    def estimate(z: int) -> None:
        found = ring_fit.offsets(views[z], turned[groups].mean(axis=1), full_turn, mismatches[z])
        offsets[z] = gains[z] * np.interp(np.arange(columns), places, found)

    run_threaded(estimate, striped)
    sinograms -= xp.asarray(offsets)


def _from_start(angles: np.ndarray) -> np.ndarray:
    """Each angle from the beginning of the arc that they cover."""
    ring = np.sort(angles % (2 * np.pi))
    start = ring[np.diff(ring, prepend=ring[-1] - 2 * np.pi).argmax()]
    return (angles % (2 * np.pi) - start) % (2 * np.pi)


def _groups(turned: np.ndarray, full_turn: bool) -> np.ndarray:
    """Rows of neighbouring projections, spread over the full turn or over the first half."""
    order = np.argsort(turned)
    order = order[full_turn | (turned[order] < np.pi)]
    size = np.clip(len(order) // _VIEWS, 1, _MOST_AVERAGED)
    starts = np.linspace(0, len(order) - size, min(len(order) // size, 2 * _VIEWS)).astype(int)
    return order[starts[:, None] + np.arange(size)]


def _bells(places: np.ndarray, columns: int) -> np.ndarray:
    """(column, bin). Under these, a sharp edge gives the same wherever in a bin it falls."""
    distances = (np.arange(columns)[:, None] - places) / (2 * (places[1] - places[0]))
    bells = np.square(np.square((1 - np.square(distances, dtype=np.float32)).clip(0)))
    return bells / bells.sum(axis=0)
