"""The pin as a beamline would record it: a rotating series, then a dense reference scan."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import tifffile

from tomo4d.io.files import replacing, write_json
from tomo4d.io.nxtomo_writer import write_nxtomo
from tomo4d.io.scans.hdf5_parts import DARK, FLAT, PROJECTION
from tomo4d.kernels.arrays import batches
from tomo4d.settings.tomography import SimulateSettings
from tomo4d.simulate.pin import CLASS_NAMES, Pin

SERIES, REFERENCE, LABELS, TRUTH, FACTS = (
    "series.nxs",
    "reference.nxs",
    "labels.tif",
    "true_labels.tif",
    "simulation.json",
)
_DARKS, _FLATS, _DARK_LEVEL = 10, 20, 100
_EXPOSURE_SECONDS = 0.25
_START = datetime(2020, 1, 1, tzinfo=UTC)


def write_experiment(folder: Path, settings: SimulateSettings) -> None:
    pin, random = (
        Pin(settings.columns, settings.rows, settings.seed),
        np.random.default_rng([settings.seed, 1]),
    )
    times = np.linspace(0, 1, settings.frames) if settings.frames > 1 else np.ones(1)
    center = (pin.columns - 1) / 2 + random.uniform(-0.015, 0.015) * pin.columns
    profile = 1 - 0.15 * np.linspace(-1, 1, pin.columns) ** 2
    beam = settings.photons * profile * random.normal(1, 0.02, (pin.rows, pin.columns))

    def record(name: str, states: np.ndarray, count: int, start: datetime) -> None:
        """Half a turn of `count` projections for each of the pin's `states`."""
        angles = np.arange(len(states) * count) * np.pi / count

        def transmissions() -> Iterator[np.ndarray]:
            yield np.zeros((_DARKS, 1, 1))
            yield np.ones((_FLATS, 1, 1))
            for state, turn in zip(states, angles.reshape(-1, count), strict=True):
                for part in batches(count, max((1 << 24) // beam.size, 1)):
                    yield np.exp(-pin.sinograms(state, turn[part], center)).swapaxes(0, 1)

        images = (
            random.poisson(beam * light + _DARK_LEVEL).astype(np.uint16)
            for light in transmissions()
        )
        keys = np.repeat([DARK, FLAT, PROJECTION], [_DARKS, _FLATS, len(angles)])
        degrees = np.pad(np.degrees(angles), (_DARKS + _FLATS, 0))
        seconds = np.arange(len(keys)) * _EXPOSURE_SECONDS
        write_nxtomo(
            folder / name, "simulated pin", images, keys, degrees, start, seconds, pin.pixel_size_mm
        )

    write_json(
        folder / FACTS,
        settings.model_dump(exclude={"out"}) | {"center": center, "classes": CLASS_NAMES},
    )
    record(SERIES, times, settings.projections, _START)
    record(REFERENCE, times[-1:], settings.reference_projections, _START + timedelta(days=30))
    for name, states in (LABELS, times[-1:]), (TRUTH, times):
        shape = (len(states), pin.rows, pin.columns, pin.columns)[name == LABELS :]
        planes = (plane for state in states for plane in pin.labels(state))
        with replacing(folder / name) as partial:
            tifffile.imwrite(
                partial,
                planes,
                shape=shape,
                dtype=np.uint8,
                photometric="minisblack",
                compression="zlib",
            )
