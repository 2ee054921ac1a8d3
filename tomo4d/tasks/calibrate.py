"""The stage that averages each scan's darks and flats, and finds its slits and its ceiling."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tomo4d.errors import InputError
from tomo4d.io.files import write_array
from tomo4d.io.scans.scan import Images, Scan
from tomo4d.kernels.corrections import references, saturation
from tomo4d.kernels.corrections.chain import Recorded
from tomo4d.kernels.corrections.flat_field import flat_mixture, interpolate_over
from tomo4d.kernels.corrections.slits import Lit, lit_in_flat, lit_in_projections
from tomo4d.tasks.blocks import Done

VERSION = 3
MOST_IMAGES = 100  # of one group; more would lower the noise by little
_SAMPLED_VIEWS = 7
_BEAM_OFF = 0.25  # of the brightest group
_NO_CURRENT = 0.02  # of the monitor's usual reading
_OTHER_EXPOSURE = 1.2  # Darks must differ by this factor to tell current from offset.
_MOST_SATURATED = 0.02  # of a flat


class Usual(NamedTuple):
    """The exposure time and the monitor's reading that the stored dark and flats stand for."""

    exposure: float | None = None
    monitor: float | None = None

    def doses(
        self, exposures: np.ndarray | None, monitor: np.ndarray | None, picks: np.ndarray
    ) -> np.ndarray:
        """How many times the usual light these images received."""
        doses = np.ones(len(picks))
        if self.exposure and exposures is not None:
            doses *= exposures[picks] / self.exposure
        if self.monitor and monitor is not None:
            beam = monitor[picks] / self.monitor
            doses *= np.where(beam > _NO_CURRENT, beam, 1)  # Without beam, they must stay dark.
        return doses


@dataclass(frozen=True)
class Calibration:
    dark: Path | None
    dark_current: Path | None  # counts a second
    dark_level: float  # where there is no dark
    flats: tuple[Path, ...]
    places: tuple[float, ...]
    open_beam: float
    usual: Usual
    ceiling: float
    lit: Lit

    @classmethod
    def stored(cls, folder: Path, scan: Scan, result: dict) -> Calibration:
        dark, current = (
            folder / f"{name}.npy" if name in result["darks"] else None
            for name in ("dark", "dark-current")
        )
        return cls(
            dark,
            current,
            _dark_level(scan),
            tuple(folder / f"flat-{place}.npy" for place in result["places"]),
            tuple(result["places"]),
            scan.open_beam,
            Usual(*result["usual"]),
            result["ceiling"] or np.inf,
            stored_lit(result),
        )

    def around(
        self, recorded: Recorded, rows: np.ndarray, indices: np.ndarray, doses: np.ndarray,
        seconds: np.ndarray | None,
    ) -> Recorded:  # fmt: skip
        """`recorded`, which is these rows of the projections `indices`, with the flats it needs."""

        def field(path: Path | None, otherwise: float = 0) -> np.ndarray:
            if path is None:
                return np.full((len(rows), len(self.lit.columns)), otherwise, np.float32)
            return np.load(path, mmap_mode="r")[
                rows, self.lit.columns.start : self.lit.columns.stop
            ]

        if self.flats:
            mixture = flat_mixture(indices + 0.5, np.array(self.places))
            used = np.flatnonzero(mixture.any(axis=0))
            flats = np.stack([field(self.flats[group]) for group in used], axis=1)
            mixture = mixture[:, used]
        else:
            flats, mixture = field(None, self.open_beam)[:, None], np.ones((len(indices), 1))
        extra = None
        if self.dark_current and seconds is not None and (seconds != self.usual.exposure).any():
            longer = (seconds - self.usual.exposure).astype(np.float32)
            extra = longer[:, None, None] * field(self.dark_current)
        dark = field(self.dark, self.dark_level)
        return Recorded(*recorded[:2], dark, flats, mixture * doses[:, None], self.ceiling, extra)


def stored_lit(result: dict) -> Lit:
    return Lit(*(range(*ends) for ends in result["lit"]))


class _Dark(NamedTuple):
    """A dark is mostly the camera's offset. Only darks of two exposures show what grows with time."""

    image: np.ndarray  # at the `exposure`
    exposure: float | None = None
    current: np.ndarray | None = None

    def at(self, exposure: float | None) -> np.ndarray:
        if self.current is None or not (exposure and self.exposure):
            return self.image
        return self.image + np.float32(exposure - self.exposure) * self.current


@dataclass
class _Averaging:
    scan: Scan
    most_images: int
    usual: Usual
    warnings: list[str]

    def read(self, images: Images, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        numbers = numbers[:: -(-len(numbers) // self.most_images)]
        return numbers, images.select(numbers).read(np.arange(images.shape[0]))

    def leave_out(self, kind: str, numbers: np.ndarray) -> None:
        if numbers.size:
            self.warnings.append(
                f"{self.scan.path.name}: left out {kind}: number {', '.join(map(str, numbers))},"
                " counting from 0."
            )

    def dark(self, open_beam: float) -> _Dark:
        scan, by_exposure = self.scan, {}
        seconds = np.zeros(len(scan.darks)) if scan.dark_exposures is None else scan.dark_exposures
        remaining = np.arange(len(scan.darks))
        while remaining.size:
            alike = seconds[remaining] <= _OTHER_EXPOSURE * seconds[remaining].min()
            (numbers, stack), remaining = self.read(scan.darks, remaining[alike]), remaining[~alike]
            levels = np.array([references.level(image) for image in stack])
            # Against the brightest dark as well as a flat, in case that flat had no beam.
            good = references.good_darks(levels, max(open_beam, 2 * levels.min(), levels.max()))
            self.leave_out("darks that are not dark", numbers[~good])
            by_exposure[float(seconds[numbers].mean())] = _mean(stack, good)
        if not any(image.any() for image in by_exposure.values()):
            return _Dark(np.full(scan.projections.shape, _dark_level(scan), np.float32))
        shortest, longest = min(by_exposure), max(by_exposure)
        nearest = min(by_exposure, key=lambda time: abs(time - (self.usual.exposure or 0)))
        if shortest == longest or not self.usual.exposure:
            return _Dark(by_exposure[nearest])
        current = (by_exposure[longest] - by_exposure[shortest]) / np.float32(longest - shortest)
        image = _Dark(by_exposure[nearest], nearest, current).at(self.usual.exposure)
        return _Dark(image, self.usual.exposure, current)

    def response(
        self, members: np.ndarray, place: int, dark: _Dark, ceiling: float
    ) -> np.ndarray | None:
        """What one group of flats adds to the dark at the usual dose; None if it is saturated."""
        scan = self.scan
        numbers, stack = self.read(scan.flats, members)
        doses = self.usual.doses(scan.flat_exposures, scan.flat_monitor, numbers)
        if scan.flat_monitor is None:  # The beam was then as for the projection beside them.
            doses *= self.usual.doses(None, scan.monitor, np.array([_beside(scan, place)]))
        clipped = np.zeros(len(stack))
        if stack.max() >= ceiling:
            clipped[:] = [
                0 if saturation.are_defects(image, ceiling) else np.mean(image >= ceiling)
                for image in stack
            ]
        good = clipped <= _MOST_SATURATED
        self.leave_out("saturated flats", numbers[~good])
        if not good.any():
            return None
        beams = np.array([references.level(i) for i in stack]) - references.level(dark.image)
        bright = references.good_flats((beams / doses)[good], 0)
        self.leave_out("flats with too little beam", numbers[good][~bright])
        good[good] = bright
        flat = _mean(stack, good)
        holes = np.flatnonzero(flat >= 0.998 * ceiling)
        if clipped[good].any():
            interpolate_over(flat, holes, empty=ceiling)
        else:  # They are stuck, and so are dead pixels.
            flat.flat[holes] = np.nan
        seconds = None if scan.flat_exposures is None else scan.flat_exposures[numbers[good]].mean()
        return (flat - dark.at(seconds)) / np.float32(doses[good].mean())


def calibrate(scan: Scan, folder: Path, most_images: int = MOST_IMAGES) -> Done:
    usual = Usual(
        *(
            next((float(np.median(log)) for log in logs if log is not None and len(log)), None)
            for logs in ((scan.exposures, scan.flat_exposures), (scan.monitor,))
        )
    )
    averaging, count = _Averaging(scan, most_images, usual, []), len(scan.projections)
    # At uneven steps, so that the views differ however many turns the scan makes.
    picks = np.unique((np.arange(min(_SAMPLED_VIEWS, most_images)) * 0.382 % 1 * count).astype(int))
    views = averaging.read(scan.projections, picks)[1]
    flat = averaging.read(scan.flats, np.array([0]))[1] if scan.flats else None
    ceiling = _ceiling(scan, views, flat)
    dark = averaging.dark(scan.open_beam if flat is None else references.level(flat[0]))
    darks = {"dark": dark.image} if scan.darks else {}
    darks |= {} if dark.current is None else {"dark-current": dark.current}
    files = [write_array(folder / f"{name}.npy", image) for name, image in darks.items()]

    places = np.zeros(len(scan.flats), int) if scan.flat_places is None else scan.flat_places
    beams: dict[int, float] = {}
    brightest = None
    for place in np.unique(places).tolist():
        response = averaging.response(np.flatnonzero(places == place), place, dark, ceiling)
        if response is not None:
            files.append(write_array(folder / f"flat-{place}.npy", dark.image + response))
            beams[place] = references.level(response)
            brightest = response if beams[place] >= max(beams.values()) else brightest
    kept = _flats_with_beam(averaging, beams, references.level(dark.image), ceiling)
    lit = _lit(scan, views - dark.image, brightest)
    result = {"places": kept, "darks": list(darks), "usual": usual, "warnings": averaging.warnings}
    result["lit"] = [[side.start, side.stop] for side in lit]
    return Done(result | {"ceiling": ceiling if ceiling < np.inf else None}, files)


def _dark_level(scan: Scan) -> float:
    return (scan.dark_level or 0.0) if scan.values == "counts" else 0.0


def _beside(scan: Scan, place: int) -> int:
    return min(place, len(scan.projections) - 1)


def _mean(stack: np.ndarray, good: np.ndarray) -> np.ndarray:
    return references.average(stack if good.all() else stack[good])


def _ceiling(scan: Scan, views: np.ndarray, flat: np.ndarray | None) -> float:
    if scan.values != "counts":
        return np.inf
    if flat is None:
        return saturation.find_ceiling(views, noisy=False)
    # A ceiling holds for both, so it is sought where the counts are higher.
    brighter = max(views, flat, key=lambda images: np.fmax.reduce(images, axis=None))
    uneven = saturation.is_noisy(flat[0]) or saturation.is_level_where_flat_is_not(views, flat[0])
    return saturation.find_ceiling(brighter, uneven)


def _flats_with_beam(
    averaging: _Averaging, beams: dict[int, float], dark_level: float, ceiling: float
) -> list[int]:
    scan = averaging.scan
    if scan.flats and not beams:
        raise InputError(
            f"The flats of {scan.path} are saturated: over {_MOST_SATURATED:.0%} of their pixels"
            f" read {ceiling:g}, so the open beam is unknown there. Give others with --flats."
        )
    if beams and max(beams.values()) <= 0.02 * abs(dark_level):
        raise InputError(
            f"The flats of {scan.path} are no brighter than its darks. Give others with --flats and"
            " --darks."
        )
    kept = [place for place, beam in beams.items() if beam > _BEAM_OFF * max(beams.values())]
    averaging.warnings += [
        f"{scan.path.name}: left out the flats at projection {p}, which have no beam."
        for p in beams
        if p not in kept
    ]
    return kept


def _lit(scan: Scan, views: np.ndarray, response: np.ndarray | None) -> Lit:
    """The projections are asked as well as the flats, since slits may close after those."""
    if response is None:
        return lit_in_projections(views, scan.values)
    lit = lit_in_flat(response)
    response = lit.crop(response)
    transmission = lit.crop(views) / np.where(response > 0, response, np.nan)
    return lit.narrowed(lit_in_projections(transmission, "transmission"))
