"""A sample as a beamline would record it: a rotating series, and a dense reference scan."""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import tifffile

from tomo4d.io.files import replacing, write_json
from tomo4d.io.nxtomo_writer import write_nxtomo
from tomo4d.io.scans.hdf5_parts import DARK, FLAT, PROJECTION
from tomo4d.kernels.arrays import batches
from tomo4d.settings.tomography import SimulateSettings
from tomo4d.simulate import painting
from tomo4d.simulate.pin import Pin
from tomo4d.simulate.rock import Rock
from tomo4d.simulate.sample import Sample, State

SERIES, REFERENCE, LABELS, TRUTH, FACTS = (
    "series.nxs",
    "reference.nxs",
    "labels.tif",
    "true_labels.tif",
    "simulation.json",
)
SLICES, SCRIBBLES = "three_slices.tif", "scribbles.tif"
SAMPLES = {"pin": Pin, "rock": Rock}
_DARKS, _FLATS, _DARK_LEVEL = 10, 20, 100
_EXPOSURE_SECONDS = 0.25
_START = datetime(2020, 1, 1, tzinfo=UTC)


def states_of(settings: SimulateSettings) -> tuple[list[State], State]:
    """The sample at each time point, and in the reference."""
    times = np.linspace(0, 1, settings.frames) if settings.frames > 1 else np.ones(1)
    series = [State(time, tuple(t * np.array(settings.drift))) for t, time in enumerate(times)]
    time, shift = series[0 if settings.reference_time == "before" else -1]
    return series, State(time, tuple(np.add(shift, settings.reference_shift)))


def write_experiment(
    folder: Path, settings: SimulateSettings, sample: Sample | None = None
) -> None:
    sample = sample or SAMPLES[settings.sample](settings.columns, settings.rows, settings.seed)
    random, (series, reference) = np.random.default_rng([settings.seed, 1]), states_of(settings)
    center = (sample.columns - 1) / 2 + random.uniform(-0.015, 0.015) * sample.columns
    profile = 1 - 0.15 * np.linspace(-1, 1, sample.columns) ** 2
    beam = settings.photons * profile * random.normal(1, 0.02, (sample.rows, sample.columns))

    def record(name: str, states: list[State], count: int, start: datetime) -> None:
        """Half a turn of `count` projections for each of the sample's `states`."""
        angles = np.arange(len(states) * count) * np.pi / count

        def transmissions() -> Iterator[np.ndarray]:
            yield np.zeros((_DARKS, 1, 1))
            yield np.ones((_FLATS, 1, 1))
            for state, turn in zip(states, angles.reshape(-1, count), strict=True):
                for part in batches(count, max((1 << 24) // beam.size, 1)):
                    yield np.exp(-sample.sinograms(state, turn[part], center)).swapaxes(0, 1)

        images = (
            random.poisson(beam * light + _DARK_LEVEL).astype(np.uint16)
            for light in transmissions()
        )
        keys = np.repeat([DARK, FLAT, PROJECTION], [_DARKS, _FLATS, len(angles)])
        degrees = np.pad(np.degrees(angles), (_DARKS + _FLATS, 0))
        seconds = np.arange(len(keys)) * _EXPOSURE_SECONDS
        write_nxtomo(
            folder / name,
            f"simulated {settings.sample}",
            images,
            keys,
            degrees,
            start,
            seconds,
            sample.pixel_size_mm,
        )

    write_json(
        folder / FACTS,
        settings.model_dump(exclude={"out"}) | {"center": center, "classes": sample.class_names},
    )
    record(SERIES, series, settings.projections, _START)
    days = timedelta(days=-30 if settings.reference_time == "before" else 30)
    record(REFERENCE, [reference], settings.reference_projections, _START + days)

    labels = sample.labels(reference)
    painted = painting.painted_slices(labels)
    blank = np.zeros_like(labels[0])
    _write_labels(folder / LABELS, labels, labels.shape)
    slices = (plane if z in painted else blank for z, plane in enumerate(labels))
    _write_labels(folder / SLICES, slices, labels.shape)
    # As a painting program saves them: 0 is unpainted, and the classes count from 1.
    strokes = (
        painting.scribbled(plane, random) + 1 if z in painted else blank
        for z, plane in enumerate(labels)
    )
    _write_labels(folder / SCRIBBLES, strokes, labels.shape)
    planes = (plane for state in series for plane in sample.labels(state))
    _write_labels(folder / TRUTH, planes, (len(series), *labels.shape))


def _write_labels(path: Path, planes: Iterable[np.ndarray], shape: tuple[int, ...]) -> None:
    with replacing(path) as partial:
        tifffile.imwrite(
            partial,
            iter(planes),
            shape=shape,
            dtype=np.uint8,
            photometric="minisblack",
            compression="zlib",
        )
