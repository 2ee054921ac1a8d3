"""How far a sample has moved, and moving a volume by that much.

A shift is (z, y, x) in voxels, along the array's indices.
"""

from typing import NamedTuple

import numpy as np
import scipy.fft

from tomo4d.kernels.arrays import Array, namespace
from tomo4d.kernels.noise import projection_noise
from tomo4d.kernels.projector import projector_for
from tomo4d.kernels.pyramid import halve

Shift = tuple[float, float, float]
REACH = 2  # Interpolation reads this many voxels on each side.
_NEGLIGIBLE = (0.15, 0.06, 0.06)  # voxels; a changing sample biases the fit by about as much
_FITTED_ANGLES = 32
_NOISE_SHARE, _FEWEST_COLUMNS = 0.05, 64
_DISTURBED_SHARE, _SQUARE = 0.4, 24


class Match(NamedTuple):
    shift: Shift
    correlation: float  # of the edges in the projections


def moved(volume: Array, shift: float, axis: int) -> Array:
    """`volume` with its content moved up one axis, by cubic interpolation. The ends repeat."""
    if not shift:
        return volume
    xp, length = namespace(volume), volume.shape[axis]
    whole = int(np.floor(-shift))
    f = float(-shift - whole)
    padded = volume.take(xp.asarray((np.arange(-1, length + 2) + whole).clip(0, length - 1)), axis)
    weights = [-f * (1 - f) ** 2, 2 - 5 * f**2 + 3 * f**3, f + 4 * f**2 - 3 * f**3, f**3 - f**2]
    before = (slice(None),) * axis
    return sum(w / 2 * padded[*before, tap : tap + length] for tap, w in enumerate(weights) if w)


def disturbed(volume: Array, random: np.random.Generator) -> Array:
    """A copy in which some squares show what lies a little, or a long way, beside them."""
    side = volume.shape[1]
    source = np.arange(side * side).reshape(side, side)
    for _ in range(max(round(_DISTURBED_SHARE * (side / _SQUARE) ** 2), 1)):
        corner = random.integers(-_SQUARE // 2, side - _SQUARE // 2, 2)
        y, x = (np.arange(max(at, 0), min(at + _SQUARE, side)) for at in corner)
        dy, dx = random.normal(0, random.choice([1.5, 4, 12]), 2).round().astype(int)
        source[np.ix_(y, x)] = (y + dy).clip(0, side - 1)[:, None] * side + (x + dx).clip(
            0, side - 1
        )
    return volume.reshape(len(volume), -1).take(namespace(volume).asarray(source), axis=1)


def fitted_angles(count: int) -> np.ndarray:
    return np.unique(np.linspace(0, count - 1, _FITTED_ANGLES).round().astype(int))


def match_projections(
    measured: np.ndarray, predicted: np.ndarray, first: int, angles: np.ndarray
) -> Match:
    """The shift that takes the `predicted` sinograms' sample to the `measured` one.

    `predicted` has more rows, and its row `first` is level with the first measured one.
    """
    shift = _whole_shift(_edges(measured), _edges(predicted), first, angles)
    # A sample that moves along y and x slides along the detector by these, for each angle.
    slides = np.stack([-np.sin(angles), np.cos(angles)])
    for _ in range(6):
        rows = np.arange(len(measured)) + first
        seen = (rows - shift[0] > -0.5) & (rows - shift[0] < len(predicted) - 0.5)
        model = moved(predicted, shift[0], 0)[rows]
        for view, slide in enumerate(shift[1:] @ slides):
            model[:, view] = moved(model[:, view], slide, 1)
        along_z = np.gradient(model, axis=0) if len(model) > 2 else np.zeros_like(model)
        across = np.gradient(model, axis=2)
        slopes = [along_z, *(across * slide[:, None].astype(np.float32) for slide in slides)]
        # Fitted to edges, and robustly: what has really changed must not count as movement.
        terms = np.stack([_edges(slope[seen]).ravel() for slope in slopes])
        residual = _edges((model - measured)[seen]).ravel()
        weighted = terms / (1 + (residual / (3 * np.median(abs(residual)) + 1e-20)) ** 2)
        normal = (weighted @ terms.T).astype(float)
        change = np.linalg.lstsq(normal, weighted @ residual, rcond=1e-4)[0].clip(-0.5, 0.5)
        shift += change
        if abs(change).max() < 0.01:
            break
    z, y, x = np.where(abs(shift - shift.round()) < _NEGLIGIBLE, shift.round(), shift.round(2)) + 0
    correlation = _correlation(measured[seen], model[seen], angles)
    return Match((float(z), float(y), float(x)), round(correlation, 3))


def _correlation(measured: np.ndarray, model: np.ndarray, angles: np.ndarray) -> float:
    """Of the edges, at the finest scale at which noise does not rule them.

    The more columns a sample spans, the less it changes from one to the next, while the noise stays.
    """
    noise = 4 * projection_noise(measured, angles) ** 2  # An edge sums four pixels.
    while measured.shape[2] >= 2 * _FEWEST_COLUMNS:
        if noise < _NOISE_SHARE * np.square(_edges(measured)).mean():
            break
        measured, model, noise = halve(measured, (1, 1, 2)), halve(model, (1, 1, 2)), noise / 2
    ours, theirs = (_edges(part).astype(float).ravel() for part in (measured, model))
    return float(ours @ theirs / np.sqrt((ours @ ours) * (theirs @ theirs) + 1e-60))


def _edges(sinograms: np.ndarray) -> np.ndarray:
    """Differences along the detector, over a few columns so that noise does not rule them."""
    pairs = sinograms[..., 1:] + sinograms[..., :-1]
    return pairs[..., 2:] - pairs[..., :-2]


def _whole_shift(
    measured: np.ndarray, predicted: np.ndarray, first: int, angles: np.ndarray
) -> np.ndarray:
    """Correlate each projection, then backproject: that sums over the angles for every shift."""
    (depth, _, columns), total = measured.shape, len(predicted)
    reach = max(columns // 4, 4)
    lengths = [scipy.fft.next_fast_len(n, True) for n in (depth + total, columns + 2 * reach)]
    spectra = [scipy.fft.rfftn(part, lengths, axes=(0, 2)) for part in (measured, predicted)]
    products = scipy.fft.irfftn(spectra[0] * spectra[1].conj(), lengths, axes=(0, 2))
    # Measured row i lies on predicted row i − lag. At least half of them must.
    lags = np.arange(-total, depth)
    lags = lags[2 * (np.minimum(lags + total, depth) - lags.clip(0)) >= depth]
    slides = np.arange(-2 * reach, 2 * reach + 1)
    summing = projector_for(np, angles, len(slides), 2 * reach, 2 * reach + 1)
    scores = summing.backproject(products[lags].take(slides, axis=2))
    energies = [np.append(0, np.cumsum(np.square(p).sum((1, 2)))) for p in (measured, predicted)]
    start, stop = lags.clip(0), (lags + total).clip(None, depth)
    ours, theirs = energies[0][stop] - energies[0][start], energies[1][stop - lags]
    scores /= np.sqrt(ours * (theirs - energies[1][start - lags]) + 1e-30)[:, None, None]
    # A sample that is the same at every height has not moved.
    scores *= 1 - 0.002 * np.log1p(abs(lags + first))[:, None, None]
    z, y, x = np.unravel_index(scores.argmax(), scores.shape)
    return np.array([lags[z] + first, y - reach, x - reach], float)
