"""What the grey values at a boundary say about where, within its voxels, it lies."""

import numpy as np

_FEWEST_CORES, _MOST_CORES = 20, 20_000
# Cores for each boundary voxel. A thinner class's level is blurred, and would put its boundary too far out.
_THIN, _THICK = 0.3, 0.6
_DISTINCT = 2.0  # Two levels must differ by this many times the sum of their deviations.


def _over_cubes(pick: np.ufunc, padded: np.ndarray) -> np.ndarray:
    """The least or the greatest of each 3×3×3 voxels."""
    part = pick(pick(padded[:-2], padded[1:-1]), padded[2:])
    part = pick(pick(part[:, :-2], part[:, 1:-1]), part[:, 2:])
    return pick(pick(part[..., :-2], part[..., 1:-1]), part[..., 2:])


def gains(codes: np.ndarray, grey: np.ndarray, count: int) -> np.ndarray:
    """The voxels that each of `count` codes gains when boundary voxels are shared by grey value.

    `codes` has one more plane than `grey` on each side. A voxel shares with the neighbour whose level
    is nearest its own. Shares are not clipped, so that noise cancels. The code `count` marks what
    was not scanned, which shares with nothing.
    """
    padded, own = np.pad(codes, [(0, 0), (1, 1), (1, 1)], "edge"), codes[1:-1].ravel()
    core = (_over_cubes(np.minimum, padded) == _over_cubes(np.maximum, padded)).ravel()
    edge, values = np.flatnonzero(~core), grey.ravel()
    giver, (levels, deviations) = own[edge], np.full((2, count + 1), np.nan)
    edges, trust = np.bincount(giver), np.zeros(count)
    for code in np.flatnonzero(edges[:count]).tolist():
        if len(cores := values[core & (own == code)]) >= _FEWEST_CORES:
            trust[code] = np.interp(len(cores) / edges[code], (_THIN, _THICK), (0, 1))
            cores = cores[:: -(-len(cores) // _MOST_CORES)]
            levels[code], deviations[code] = np.median(cores), cores.std()
    contrasts = levels - levels[:, None]
    taker, least = giver.copy(), np.full(len(edge), np.inf)
    for code in np.flatnonzero(~np.isnan(levels)).tolist():
        gap = abs(contrasts[giver, code])
        nearer = (
            _over_cubes(np.maximum, padded == code).ravel()[edge] & (giver != code) & (gap < least)
        )
        taker[nearer], least[nearer] = code, gap[nearer]
    usable = (abs(contrasts) > _DISTINCT * (deviations + deviations[:, None]))[giver, taker]
    giver, taker = giver[usable], taker[usable]
    shares = (values[edge[usable]] - levels[giver]) / contrasts[giver, taker]
    shares *= np.minimum(trust[giver], trust[taker])
    return np.bincount(taker, shares, count) - np.bincount(giver, shares, count)
