"""The stage that averages each scan's darks, and each of its groups of flats."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tomo4d.errors import InputError
from tomo4d.io.files import write_array
from tomo4d.io.scans.scan import Images, Scan
from tomo4d.kernels.corrections import references
from tomo4d.kernels.corrections.chain import Recorded
from tomo4d.kernels.corrections.flat_field import flat_mixture
from tomo4d.tasks.blocks import Done

VERSION = 1
MOST_IMAGES = 100  # of one group; more would lower the noise by little
_BEAM_OFF = 0.25  # of the brightest group


@dataclass(frozen=True)
class Calibration:
    dark: Path | None = None
    flats: tuple[Path, ...] = ()
    places: tuple[float, ...] = ()
    open_beam: float = 1.0

    @classmethod
    def stored(cls, folder: Path, scan: Scan, result: dict) -> Calibration:
        flats = tuple(folder / f"flat-{place}.npy" for place in result["places"])
        return cls(
            folder / "dark.npy" if scan.darks else None,
            flats,
            tuple(result["places"]),
            scan.open_beam,
        )

    def around(
        self, values: np.ndarray, indices: np.ndarray, rows: np.ndarray, keep: slice
    ) -> Recorded:
        """`values`, which are these rows of the projections `indices`, with the flats they need."""
        shape = len(rows), values.shape[2]
        dark = np.load(self.dark, mmap_mode="r")[rows] if self.dark else np.zeros(shape, np.float32)
        if not self.flats:
            flat = np.full((shape[0], 1, shape[1]), self.open_beam, np.float32)
            return Recorded(values, keep, dark, flat, np.ones((len(indices), 1)))
        mixture = flat_mixture(indices + 0.5, np.array(self.places))
        used = np.flatnonzero(mixture.any(axis=0))
        flats = np.stack(
            [np.load(self.flats[group], mmap_mode="r")[rows] for group in used], axis=1
        )
        return Recorded(values, keep, dark, flats, mixture[:, used])


def calibrate(scan: Scan, folder: Path, most_images: int = MOST_IMAGES) -> Done:
    places = np.zeros(len(scan.flats), int) if scan.flat_places is None else scan.flat_places
    groups = {int(place): np.flatnonzero(places == place) for place in np.unique(places)}
    rows, files, warnings = np.arange(scan.projections.shape[0]), [], []

    def read(images: Images, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        numbers = numbers[:: -(-len(numbers) // most_images)]
        stack = images.select(numbers).read(rows)
        return numbers, stack, np.array([references.level(image) for image in stack])

    def average(
        name: str, kind: str, numbers: np.ndarray, stack: np.ndarray, good: np.ndarray
    ) -> None:
        files.append(
            write_array(
                folder / f"{name}.npy", references.average(stack if good.all() else stack[good])
            )
        )
        if not good.all():
            bad = ", ".join(map(str, numbers[~good]))
            warnings.append(f"{scan.path.name}: left out {kind}: number {bad}, counting from 0.")

    dark_level, beams, saturated = 0.0, {}, 0.0
    if scan.darks:
        numbers, stack, levels = read(scan.darks, np.arange(len(scan.darks)))
        # Against the brightest dark as well as a flat, in case that flat had no beam.
        lit = (
            references.level(scan.flats.select([0]).read(rows)[0]) if scan.flats else scan.open_beam
        )
        good = references.good_darks(levels, max(lit, 2 * levels.min(), levels.max()))
        average("dark", "darks that are not dark", numbers, stack, good)
        dark_level = levels[good].mean()
    for place, members in groups.items():
        numbers, stack, levels = read(scan.flats, members)
        good = references.good_flats(levels, dark_level)
        average(f"flat-{place}", "flats with too little beam", numbers, stack, good)
        saturated = max(saturated, references.saturated_share(stack[good.argmax()]))
        beams[place] = levels[good].mean() - dark_level
    if beams and max(beams.values()) <= 0.02 * abs(dark_level):
        raise InputError(
            f"The flats of {scan.path} are no brighter than its darks. Give others with --flats and"
            " --darks."
        )
    if saturated > 0.01:
        warnings.append(
            f"{scan.path.name}: {saturated:.0%} of each flat is saturated, which spoils the values."
        )
    kept = [place for place, beam in beams.items() if beam > _BEAM_OFF * max(beams.values())]
    warnings += [
        f"{scan.path.name}: left out the flats at projection {p}, which have no beam."
        for p in beams
        if p not in kept
    ]
    return Done({"places": kept, "warnings": warnings}, files)
