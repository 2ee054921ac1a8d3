"""Reading the few views of a scan that the checks try, and fitting them."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from tomo4d.io.scans.scan import Scan
from tomo4d.kernels import time_points
from tomo4d.kernels.angles import missing_wedge
from tomo4d.kernels.center import find_center, views_needed
from tomo4d.kernels.consistency import Fit, Trial
from tomo4d.kernels.corrections.chain import Corrections
from tomo4d.kernels.corrections.flat_field import bin_pixels
from tomo4d.tasks.calibrate import calibrate
from tomo4d.tasks.exposure import Source
from tomo4d.tasks.survey import band_sinograms, bands, survey

FEWEST_VIEWS, MOST_VIEWS = 12, 32
_POOLED = 24
_MOST_COLUMNS = 256


class Sampler:
    """Reads views with a few flats and darks, which it averages into `folder`, and keeps them."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._sources: dict[int, Source] = {}
        self._sinograms: dict[tuple[int, range], np.ndarray] = {}

    def source(self, scan: Scan) -> Source:
        if id(scan) not in self._sources:
            folder = self._folder / str(len(self._sources))
            result = calibrate(scan, folder, most_images=3).result
            self._sources[id(scan)] = Source.calibrated(scan, "", folder, result)
        return self._sources[id(scan)]

    def survey(self, scan: Scan, projections: range) -> dict[str, Any]:
        assert scan.angles is not None
        angles = scan.angles[projections.start : projections.stop]
        held = views_needed(angles)
        return survey(self.source(scan).exposure(projections.start + held), angles, held).result

    def sinograms(self, scan: Scan, projections: range) -> np.ndarray:
        """The mean of each of the survey's bands, in some of the `projections`."""
        if (id(scan), projections) not in self._sinograms:
            views = self.source(scan).exposure(_scattered(projections))
            corrections = Corrections(logarithmic=views.calibration is None, stripes=False)
            by_band = band_sinograms(views, bands(views.lit.rows), corrections, 0)[0]
            means = np.stack([band.mean(axis=0, dtype=float) for band in by_band])
            self._sinograms[id(scan), projections] = means
        return self._sinograms[id(scan), projections]


class TrialViews:
    """Some views among the `projections` of a scan, whose angles are taken to be `log`."""

    def __init__(
        self, sampler: Sampler, scan: Scan, projections: range, log: np.ndarray | None = None
    ) -> None:
        assert scan.angles is not None
        self.sampler, self.scan, self.projections = sampler, scan, projections
        self.log = scan.angles if log is None else log
        self.indices = _scattered(projections)
        self.angles = self.log[self.indices]
        sinograms = sampler.sinograms(scan, projections)
        self._bin = -(-sinograms.shape[2] // _MOST_COLUMNS)
        self.trial = Trial(bin_pixels(sinograms.repeat(self._bin, axis=0), self._bin), self.angles)

    def of(self, **changes: Any) -> TrialViews:
        """The same views, if the scan's pixels were read otherwise."""
        return TrialViews(self.sampler, replace(self.scan, **changes), self.projections)

    def with_angles(self, log: np.ndarray) -> TrialViews:
        """Views of the time point that would start here, if `log` held the scan's angles."""
        return TrialViews(self.sampler, self.scan, first_stretch(log, self.projections.start), log)

    def center(self, column: float) -> float:
        """In the trial's pixels, from a column of the detector."""
        first = self.sampler.source(self.scan).lit.columns.start
        return (column - first - (self._bin - 1) / 2) / self._bin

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
        fit = min([fit, *(self.trial.fit(self.angles, c, stripes=stripes) for c in centers)])
        return min(fit, self.trial.fit(self.angles, fit.center, stripes=stripes))

    def fit_with(self, log: np.ndarray, stripes: bool = True) -> Fit:
        """Of these very views, if `log` held the scan's angles."""
        angles = log[self.indices]
        center = find_center(self.trial.sinograms, angles).center
        return self.trial.fit(angles, center, stripes=stripes)

    def outdone_by(self, fit: Fit) -> bool:
        return fit.outdoes(self.fit) and fit.outdoes(self.best)

    def explains_more_than(self, rival: TrialViews) -> bool:
        return rival.outdone_by(self.best.scaled_to(rival.fit))


def pooled(projections: range, count: int) -> range:
    """A very sparse time point, with enough of the scan's `count` projections that follow it."""
    return range(projections.start, max(projections.stop, min(projections.start + _POOLED, count)))


def first_stretch(log: np.ndarray, start: int = 0) -> range:
    """The projections to try, if the time points are not yet known."""
    return pooled(range(start, start + time_points.cut(log[start:]).frames[0].stop), len(log))


def _scattered(projections: range) -> np.ndarray:
    """The first, the last, and some between. An even stride could meet one angle again and again."""
    if len(projections) <= MOST_VIEWS:
        return np.array(projections)
    places = np.linspace(projections[0], projections[-1], MOST_VIEWS)
    if (stride := places[1] - places[0]) > 3:
        places[1:-1] += stride * np.random.default_rng(0).uniform(-0.25, 0.25, MOST_VIEWS - 2)
    return places.round().astype(int)
