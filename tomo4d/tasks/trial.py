"""Reading the few views of a scan that the checks try, and fitting them."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from tomo4d.io.scans.scan import Scan
from tomo4d.kernels import time_points
from tomo4d.kernels.angles import missing_wedge
from tomo4d.kernels.center import find_center
from tomo4d.kernels.consistency import Fit, Trial
from tomo4d.kernels.corrections.chain import Corrections
from tomo4d.kernels.corrections.flat_field import bin_pixels
from tomo4d.tasks.calibrate import Calibration, calibrate
from tomo4d.tasks.exposure import Source
from tomo4d.tasks.survey import bands

FEWEST_VIEWS, MOST_VIEWS = 12, 32
_POOLED = 24
_MOST_COLUMNS = 256


class TrialViews:
    """Some views among the `projections` of a scan, in the survey's rows."""

    def __init__(self, scan: Scan, projections: range) -> None:
        assert scan.angles is not None
        self.scan, self.projections, self.log = scan, projections, scan.angles
        self.indices = _scattered(projections)
        self.angles = self.log[self.indices]
        self.bin = -(-scan.projections.shape[1] // _MOST_COLUMNS)
        self.trial = Trial(self._read())

    def of(self, **changes: object) -> TrialViews:
        """The same views, if the scan were read otherwise."""
        return TrialViews(replace(self.scan, **changes), self.projections)  # type: ignore[arg-type]

    def with_angles(self, log: np.ndarray) -> TrialViews:
        """Views of the time point that would start here, if `log` held the scan's angles."""
        start = self.projections.start
        count = len(time_points.cut(log[start:]).frames[0])
        return TrialViews(
            replace(self.scan, angles=log), pooled(range(start, start + count), len(log))
        )

    def outdone_by(self, fit: Fit) -> bool:
        return fit.outdoes(self.fit) and fit.outdoes(self.best)

    def explains_more_than(self, rival: TrialViews) -> bool:
        return rival.outdone_by(self.best.scaled_to(rival.fit))

    def column(self, center: float) -> float:
        """On the detector, from one in the trial."""
        return center * self.bin + (self.bin - 1) / 2

    def center(self, column: float) -> float:
        return (column - (self.bin - 1) / 2) / self.bin

    @cached_property
    def found_center(self) -> float:
        return find_center(self.trial.sinograms, self.angles).center

    @cached_property
    def strict(self) -> Fit:
        """With no allowance for stripes."""
        return self.trial.fit(self.angles, self.found_center, stripes=False)

    @cached_property
    def fit(self) -> Fit:
        return self.trial.fit(self.angles, self.found_center)

    @cached_property
    def best(self) -> Fit:
        return self.at_best_center(self.fit, stripes=True)

    def at_best_center(self, fit: Fit, stripes: bool) -> Fit:
        """The benefit of the doubt, in case the axis was not found."""
        if fit.sound:
            return fit
        last = self.trial.sinograms.shape[2] - 1
        offset = self.trial.overhang and not missing_wedge(self.angles, 2 * np.pi)
        margin = self.trial.blur if offset else last / 4
        centers = np.arange(margin + self.trial.blur, last - margin, 2.5 * self.trial.blur)
        fit = min(fit, *(self.trial.fit(self.angles, c, stripes=stripes) for c in centers))
        return min(fit, self.trial.fit(self.angles, fit.center, stripes=stripes))

    def fit_with(self, log: np.ndarray, stripes: bool = True) -> Fit:
        """If `log` held the scan's angles."""
        angles = log[self.indices]
        center = find_center(self.trial.sinograms, angles).center
        return self.trial.fit(angles, center, stripes=stripes)

    def _read(self) -> np.ndarray:
        groups = bands(self.scan.projections.shape[0])
        rows = np.concatenate(groups)
        with TemporaryDirectory() as folder:
            views = quickly_calibrated(self.scan, Path(folder)).exposure(self.indices)
            recorded = views.read(rows)
        corrections = Corrections(logarithmic=views.calibration is None, stripes=False)
        sinograms = corrections.sinograms(corrections.clean(recorded, np)[0], rows, 0)
        by_band = np.split(sinograms, np.cumsum([len(group) for group in groups])[:-1])
        means = np.stack([band.mean(axis=0, dtype=float) for band in by_band])
        return bin_pixels(means.repeat(self.bin, axis=0), self.bin)


def quickly_calibrated(scan: Scan, folder: Path) -> Source:
    """With a few of its flats and darks, averaged into `folder`."""
    if scan.values == "attenuation":
        return Source(scan, "", None)
    result = calibrate(scan, folder, most_images=3).result
    return Source(scan, "", Calibration.stored(folder, scan, result))


def pooled(projections: range, count: int) -> range:
    """A very sparse time point, with enough of the scan's `count` projections that follow it."""
    return range(projections.start, max(projections.stop, min(projections.start + _POOLED, count)))


def _scattered(projections: range) -> np.ndarray:
    """The first, the last, and some between. An even stride could meet one angle again and again."""
    if len(projections) <= MOST_VIEWS:
        return np.array(projections)
    places = np.linspace(projections[0], projections[-1], MOST_VIEWS)
    if (stride := places[1] - places[0]) > 3:
        places[1:-1] += stride * np.random.default_rng(0).uniform(-0.25, 0.25, MOST_VIEWS - 2)
    return places.round().astype(int)
