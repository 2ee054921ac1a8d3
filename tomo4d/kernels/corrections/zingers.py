"""Zingers: spots where a stray X-ray hit the sensor in one projection."""

from tomo4d.kernels.arrays import Array, namespace

HALO = 2  # Neighbours are this far away, so spots up to 3 pixels across stand out.
_SMALLEST = 0.04  # in √transmission: 8% of the open beam
_SIGMAS = 6


def remove_zingers(transmission: Array) -> Array:
    """Replace, in place, pixels far brighter than their neighbours along all three axes.

    A crack or a phase fringe can be just as thin, but it continues in the next row or projection.
    Returns the flat indices of the replaced pixels.
    """
    xp = namespace(transmission)
    rows, count, columns = transmission.shape
    if columns <= 4 * HALO:
        return xp.zeros(0, xp.int64)
    # The square root gives photon noise the same size everywhere.
    sample = xp.sqrt(transmission[:, :: max(count // 8, 1)])
    noise = xp.median(abs(sample[..., HALO:] - sample[..., :-HALO]).reshape(rows, -1), axis=1)
    threshold = xp.maximum(_SIGMAS * 1.05 * noise, _SMALLEST)

    suspects = []
    step = rows if xp.__name__ == "cupy" else 1  # One row at a time stays in a CPU's cache.
    for first in range(0, rows, step):
        root = xp.sqrt(transmission[first : first + step])
        beside = xp.empty_like(root)
        xp.maximum(root[..., : -2 * HALO], root[..., 2 * HALO :], out=beside[..., HALO:-HALO])
        beside[..., :HALO] = root[..., HALO : 2 * HALO]
        beside[..., -HALO:] = root[..., -2 * HALO : -HALO]
        root -= beside
        found = xp.flatnonzero(root > threshold[first : first + step, None, None])
        suspects.append(found + first * count * columns)
    spots, values = xp.concatenate(suspects), transmission.reshape(-1)

    def neighbours(stride: int, length: int, reach: int) -> list[Array]:
        """One on each side. Past an end, the other side serves twice; failing that, the far end."""
        at = spots // stride % length
        furthest = xp.where(2 * at < length - 1, length - 1, 0)
        before = xp.where(
            at >= reach, at - reach, xp.where(at + reach < length, at + reach, furthest)
        )
        after = xp.where(at + reach < length, at + reach, before)
        return [values[spots + (to - at) * stride] for to in (before, after)] if length > 1 else []

    across = neighbours(1, columns, HALO)
    around = across + neighbours(columns, count, 1) + neighbours(count * columns, rows, HALO)
    excess = xp.sqrt(values[spots]) - xp.sqrt(xp.stack(around).max(axis=0))
    isolated = excess > threshold[spots // (count * columns)]
    if rows == 1:  # Nothing tells it from a crack, unless it is brighter than the open beam.
        isolated &= values[spots] > 1.2
    values[spots[isolated]] = ((across[0] + across[1]) / 2)[isolated]
    return spots[isolated]
