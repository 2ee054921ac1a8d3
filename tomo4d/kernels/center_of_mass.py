"""The rotation axis from the path of the sample's centre of mass, which texture does not disturb."""

import numpy as np

_FEWEST_VIEWS = 6
_AIR = 0.03  # of the width, on each side
_STEADY = 0.02  # of the sample's shadow: how far its total, and the air's, may vary between views
_LEAST_ERROR = 0.1  # columns. Stripes and beam hardening shift the path without roughening it.


def center_of_mass_axis(sinograms: np.ndarray, angles: np.ndarray) -> tuple[float, float] | None:
    """The axis's column and its standard error. It needs air on both sides of every view."""
    views, columns = np.nan_to_num(sinograms, posinf=0, neginf=0).mean(axis=0), sinograms.shape[2]
    place, edge = np.arange(columns), max(round(_AIR * columns), 2)
    left, right = views[:, :edge].mean(axis=1), views[:, -edge:].mean(axis=1)
    shadows = views - ((left + right) / 2)[:, None]
    shadows -= np.mean(right - left) * (place - place.mean()) / (columns - edge)
    masses = shadows.sum(axis=1)
    unsteady = max(masses.std(), np.sqrt(np.mean((right - left) ** 2)) * columns / 4)
    if len(angles) < _FEWEST_VIEWS or not unsteady < _STEADY * masses.mean():
        return None
    circle = np.stack([np.ones_like(angles), np.cos(angles), np.sin(angles)], axis=1)
    path, solver = shadows @ place / masses, np.linalg.pinv(circle)
    scatter = np.sum((path - circle @ solver @ path) ** 2) / (len(angles) - 3)
    error = np.sqrt(scatter * solver[0] @ solver[0])
    return float(solver[0] @ path), float(np.hypot(error, _LEAST_ERROR))
