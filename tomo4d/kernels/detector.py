"""Filtering and shifting sinograms along the detector."""

from types import ModuleType

import numpy as np
import scipy.fft

from tomo4d.kernels.arrays import Array, namespace


def fft_of(xp: ModuleType) -> ModuleType:
    """NumPy's is several times slower than SciPy's on stacks of float32."""
    return scipy.fft if xp is np else xp.fft


def padded_length(columns: int) -> int:
    """Even, quick to transform, and with room for a filter's tails."""
    return 2 * scipy.fft.next_fast_len(3 * columns // 4 + 1, real=True)


def filtered(sinograms: Array, response: Array, columns: int | None = None) -> Array:
    """`response` has the frequencies of a real transform of even length, for each angle or for all."""
    fft, length = fft_of(namespace(sinograms)), 2 * (response.shape[-1] - 1)
    spectra = fft.rfft(sinograms, length)
    spectra *= response
    return fft.irfft(spectra, length)[..., : columns or sinograms.shape[-1]]


def ramp(length: int) -> np.ndarray:
    """The ramp filter, built in real space: sampling |f| instead would bias the mean."""
    distance = np.minimum(np.arange(length), length - np.arange(length))
    kernel = np.where(distance % 2, -1 / (np.pi * np.maximum(distance, 1)) ** 2, 0)
    kernel[0] = 0.25
    return np.fft.rfft(kernel).real


def gaussian(columns: int, sigma: float) -> np.ndarray:
    """The response that blurs by `sigma` columns."""
    length = padded_length(columns)
    bell = np.exp(-0.5 * (np.fft.fftfreq(length, 1 / length) / sigma) ** 2)
    return np.fft.rfft(bell / bell.sum()).real


def blurred(sinograms: Array, sigma: float) -> Array:
    """At the ends it averages what there is."""
    xp, columns = namespace(sinograms), sinograms.shape[-1]
    response = xp.asarray(gaussian(columns, sigma), xp.float32)
    return filtered(sinograms, response) / filtered(xp.ones(columns, xp.float32), response)


def windows(sinograms: Array, first: np.ndarray, columns: int) -> Array:
    """`columns` of each projection, from its `first` one, which need not be whole. Beyond, zeros."""
    xp = namespace(sinograms)
    length = padded_length(max(sinograms.shape[-1], columns) + int(np.ptp(first)))
    turns = xp.outer(xp.asarray(first), xp.asarray(np.fft.rfftfreq(length)))
    return filtered(sinograms, xp.exp(2j * np.pi * turns).astype(xp.complex64), columns)
