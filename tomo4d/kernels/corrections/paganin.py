"""Single-distance phase retrieval (Paganin et al. 2002, J. Microsc. 206, 33)."""

import numpy as np
import scipy.fft

from tomo4d.kernels.arrays import Array, namespace, on_gpu

_WAVELENGTH_MM_KEV = 1.239841984e-6
_DECAY_LENGTHS = 8


def blur_length_px(
    energy_kev: float, distance_mm: float, delta_beta: float, pixel_size_mm: float
) -> float:
    """L in the filter 1 / (1 + (2πLf)²), which is 1 / (1 + πλz(δ/β)f²)."""
    wavelength_mm = _WAVELENGTH_MM_KEV / energy_kev
    return float(np.sqrt(wavelength_mm * distance_mm * delta_beta / (4 * np.pi)) / pixel_size_mm)


def paganin(transmission: Array, length_px: float) -> Array:
    """Filter whole projections of a (row, projection, column) stack. The result is transmission."""
    xp = namespace(transmission)
    fft = xp.fft if on_gpu(transmission) else scipy.fft
    rows, _, columns = transmission.shape
    margins = [min(int(_DECAY_LENGTHS * length_px) + 1, side) for side in (rows, columns)]
    sides = zip((rows, columns), margins, strict=True)
    shape = [scipy.fft.next_fast_len(side + 2 * margin, real=True) for side, margin in sides]
    padding = [
        (margins[0], shape[0] - rows - margins[0]),
        (margins[1], shape[1] - columns - margins[1]),
    ]
    squared = np.fft.fftfreq(shape[0])[:, None] ** 2 + np.fft.rfftfreq(shape[1]) ** 2
    gain = xp.asarray(1 / (1 + (2 * np.pi * length_px) ** 2 * squared), xp.float32)
    result = xp.empty_like(transmission)
    for index in range(transmission.shape[1]):
        spectrum = fft.rfft2(xp.pad(transmission[:, index], padding, mode="edge")) * gain
        result[:, index] = fft.irfft2(spectrum, shape)[margins[0] :, margins[1] :][:rows, :columns]
    # The sampled filter rings a little, which could take an opaque region below zero.
    return xp.maximum(result, 1e-6, out=result)
