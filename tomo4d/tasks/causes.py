"""The usual ways in which a scan is misread. Each gives a sentence, if the projections bear it out."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tomo4d.io.scans.scan import Images
from tomo4d.kernels.angles import missing_wedge
from tomo4d.kernels.consistency import Fit, Trial, change_of_row_sums
from tomo4d.kernels.shifts import moved
from tomo4d.tasks.trial import FEWEST_VIEWS, MOST_VIEWS, TrialViews

_GOLDEN = (np.sqrt(5) - 1) / 2
_SPANS = 180, 270, 360, 540, 720, 1080  # degrees
_NARROWEST = np.radians(45)
_ENOUGH_VIEWS = 20  # With fewer, some order or range fits by chance.
_CONVINCING = 0.2  # the most that a remedy may leave unexplained
_SWEPT = 4.5  # columns; `preview` offers centres this far from the one that is found


class Reading(NamedTuple):
    log: np.ndarray
    cause: str


def other_unit(log: np.ndarray, unit: str) -> np.ndarray:
    """The angles, if the file's numbers were in `unit` after all."""
    return np.radians(log) if unit == "degrees" else np.degrees(log)


def wrong_unit(views: TrialViews) -> str | None:
    for unit in ("degrees", "radians") if views.fit.poor else ():
        log = other_unit(views.log, unit)
        if not _NARROWEST < np.ptp(log) < np.pi / 2 * len(log):
            continue
        if (other := views.with_angles(log)).explains_more_than(views):
            return (
                f"They fit if the angles are in {unit}. {_evidence(views.best, other.best)} Add"
                f" --angle-unit {unit}, or give FIRST:LAST in degrees."
            )
    return None


def wrong_range(views: TrialViews, option: str) -> str | None:
    """A wrong range can pass for stripes, so none are allowed unless the misfit is gross."""
    if len(views.angles) < _ENOUGH_VIEWS:
        return None
    stripes = views.fit.unexplained > 1.3
    logged = views.fit if stripes else views.strict
    tried = [(views.fit_with(reading.log, stripes), reading) for reading in _ranges(views, option)]
    fit, (log, cause) = min(tried, key=lambda pair: pair[0])
    if not fit.outdoes(logged) or fit.unexplained > _CONVINCING:
        return None
    # A narrower range has fewer opposite views to match, so it must win by far.
    if np.ptp(log) < np.ptp(views.log) and not (
        views.fit.unexplained > 0.6
        and views.fit.ratio > 3
        and views.with_angles(log).fit.unexplained < 0.15
    ):
        return None
    logged = views.at_best_center(logged, stripes)
    return f"{cause} {_evidence(logged, fit)}" if fit.outdoes(logged) else None


def wrong_order(views: TrialViews, option: str) -> str | None:
    if not views.fit.poor or len(views.angles) < _ENOUGH_VIEWS:
        return None
    orders = sorted(_orders(views, option), key=lambda order: _roughness(views, order.log))
    tried = [(views.fit_with(order.log), order) for order in orders[:3]]
    fit, (log, cause) = min(tried, key=lambda pair: pair[0])
    # Sorting a series brings views of one angle together, which any slice can fit.
    covered = missing_wedge(log[views.indices]) < missing_wedge(views.angles) + _NARROWEST
    if covered and views.outdone_by(fit) and fit.unexplained < _CONVINCING:
        return f"{cause} {_evidence(views.best, fit)}"
    return _scrambled(views, option)


def _roughness(views: TrialViews, log: np.ndarray) -> float:
    """How much the views differ from their neighbours in angle. It is quicker than a fit."""
    in_order = views.trial.varying[:, np.argsort(log[views.indices] % (2 * np.pi))]
    return float((np.diff(in_order, axis=1) ** 2).sum())


def _evidence(before: Fit, after: Fit) -> str:
    return f"That lowers the misfit from {before.ratio:.1f} to {after.ratio:.1f} times the noise."


def _ranges(views: TrialViews, option: str) -> Iterator[Reading]:
    log = np.unwrap(views.log) if _in_turn(views.log) else views.log
    span = np.degrees(np.ptp(log)) * len(log) / (len(log) - 1)
    # Less than half a turn has no opposite views, and so can pass for almost any motion.
    scales = [2, 0.5] if span > 340 else [2]
    for scale in np.array(_SPANS) / span if views.fit.poor and _in_turn(log) else []:
        if abs(np.log(scale / np.array([1, *scales]))).min() > 0.05:
            scales.append(scale)
    for scale in scales:
        scaled = log[0] + scale * (log - log[0])
        first, last = np.degrees(scaled[[0, -1]])
        remedy = f"{option} {first:.6g}:{last:.6g}" if _in_turn(log) else f"{option} FILE"
        yield Reading(
            scaled,
            f"They fit if the angles' range is about {scale * span:.0f}°, not {span:.0f}°. Look up"
            f" the true angles, and give them as in {remedy}.",
        )


def _in_turn(log: np.ndarray) -> bool:
    """Whether the stage turned one way, in small steps."""
    steps = np.diff(np.unwrap(log))
    return bool(abs(steps).max() < 0.5 and abs(steps.sum()) > 0.8 * abs(steps).sum())


def _orders(views: TrialViews, option: str) -> Iterator[Reading]:
    log, count = views.log, len(views.log)
    orders = {}
    orders["in their names' alphabetical order, as in 1, 10, 100, 11"] = [
        log[np.argsort(np.arange(first, count + first).astype(str))] for first in (0, 1)
    ]
    if _in_turn(log):
        for step in np.pi * np.array([_GOLDEN, 1 - _GOLDEN, 2 - 2 * _GOLDEN]):
            golden = np.arange(count) * step
            orders[f"in golden-ratio order, {np.degrees(step):.3f}° apart"] = [
                golden,
                golden % np.pi,
            ]
        for starts in (0, 1), (0, 1, 2), (0, 1, 2, 3), (0, 2, 1, 3), (0, 4, 2, 6, 1, 5, 3, 7):
            name = f"in interlaced order, as sweeps that start at angles number {starts}"
            orders[name] = [np.concatenate([log[start :: len(starts)] for start in starts])]
    else:
        folded = log, log % np.pi, log % (2 * np.pi)
        orders["in the order of their angles"] = [np.sort(angles) for angles in folded]
    for name, logs in orders.items():
        for other in logs:
            yield Reading(
                other,
                f"They fit if the images are {name}, and the log is not. Give each image's"
                f" own angle with {option} FILE.",
            )


def _scrambled(views: TrialViews, option: str) -> str | None:
    """What no motion explains: the stage turned steadily, yet each view is unlike the next."""
    trial, log = views.trial, views.log[views.projections.start : views.projections.stop]
    if not (
        len(log) >= MOST_VIEWS and _in_turn(log) and views.fit.share > 0.6 and views.fit.ratio > 4
    ):
        return None
    # A shaking stage or beam makes views jump too, but in only one or two ways.
    left, sizes, _ = np.linalg.svd(
        trial.varying.swapaxes(0, 1).reshape(len(views.angles), -1), False
    )
    rest = (left * sizes)[:, 2:] / np.sqrt(trial.varying[:, 0].size)
    distances = np.linalg.norm(rest[:, None] - rest, axis=2)
    nearest, consecutive = np.median(np.sort(distances)[:, 1]), np.median(distances.diagonal(1))
    if (
        consecutive > max(2 * nearest, 3 * trial.noise, 0.25 * trial.variation)
        and views.best.share > 0.6
    ):
        return (
            "Images that are logged far apart are more alike than neighbours, so they are out of"
            f" order, or cover many more turns. Give each image's own angle with {option} FILE."
        )
    return None


def horizontal_axis(views: TrialViews) -> str | None:
    scan, trial = views.scan, views.trial
    change, noise = change_of_row_sums(trial.sinograms), trial.row_noise
    if scan.projections.shape[0] < 16 or not (views.fit.poor or change > max(3 * noise, 0.003)):
        return None
    turned = views.of(
        **{role: getattr(scan, role).transposed() for role in ("projections", "flats", "darks")}
    )
    upright = views.best.share if trial.variation > 0.1 * turned.trial.variation else 1
    fits_better = (
        (views.fit.poor or not views.fit.telling)
        and turned.fit.telling
        and turned.fit.share < upright / 2.5
    )
    # Grains that pass through the rows can fit a slice by chance, but not keep the rows' sums.
    change_turned = change_of_row_sums(turned.trial.sinograms)
    keeps_sums = (
        change > 3 * max(noise, change_turned)
        and change_turned < max(1.5 * turned.trial.row_noise, 0.1 * change)
        and min(views.fit.variation / views.fit.noise, turned.fit.variation / turned.fit.noise)
        > 1.2
        and turned.fit.unexplained < views.fit.unexplained
        # A monochromator's stripes change the sums too, but alike along the whole row.
        and _change_within_rows(trial) > 0.75 * change
    )
    if (fits_better or keeps_sums) and turned.fit.unexplained < _CONVINCING:
        return (
            "They fit if the rotation axis is horizontal in the images, and not if it is vertical."
            " Swap rows and columns with --axis horizontal, or leave that out if you gave it."
        )
    return None


def _change_within_rows(trial: Trial) -> float:
    """From view to view, beyond the noise and the rows' means."""
    rows = trial.sinograms - trial.sinograms.mean(axis=2, keepdims=True)
    return float(np.sqrt(max(rows.var(axis=1).mean() - trial.row_noise**2 * rows.shape[2], 0)))


def wrong_values(views: TrialViews) -> str | None:
    """A sample that seems to add to the beam, and fits better as another kind of values."""
    scan, profile = views.scan, views.trial.sinograms.mean(axis=(0, 1))
    air = min(profile[0], profile[-1])
    if not air - profile.mean() > max(0.1 * np.ptp(profile), 0.01):
        return None
    counted = scan.projections.dtype.kind != "f"
    if scan.values == "attenuation":
        other = views.of(values="counts", open_beam=profile.max())
        plain = air > 0 and (counted or abs(air - 1) < 0.05)
        cause = "intensities. Give --values counts or --values transmission"
    elif not counted:
        other, lit = views.of(values="attenuation"), views.sampler.source(scan).lit.columns
        plain = lit.start > 0 and lit.stop < scan.projections.shape[1]  # The air seems unlit.
        cause = "line integrals. Give --values attenuation"
    else:
        return None
    # A thin sample fits either way, and only its sign gives it away.
    as_good = other.fit.sound or other.fit.share < 1.1 * views.fit.share
    if (plain and as_good) or other.fit.scaled_to(views.fit).outdoes(views.fit):
        return f"The sample would attenuate less than the air, unless the pixels hold {cause}."
    return None


def wrong_flats(views: TrialViews) -> str | None:
    """Wrong flats add the same pattern to every view, and no sample turns like that."""
    scan, trial, strict = views.scan, views.trial, views.strict
    if not scan.flats or strict.ratio < 2 or strict.misfit < 1.5 * views.best.misfit:
        return None
    remedy = "Give the right --flats, or --values transmission if the scan is normalised already."
    contrasts = np.sqrt((trial.slopes**2).mean(axis=(0, 2)))
    # Divided by one of its own views, a sample is as often negative as positive.
    low, high = np.quantile(trial.sinograms, [0.02, 0.98])
    weightless = -low > high / 3 and abs(trial.sinograms.mean()) < 0.5 * trial.sinograms.std()
    if contrasts.min() < 0.2 * np.median(contrasts) and weightless and views.best.telling:
        number = views.indices[contrasts.argmin()]
        return f"The flats look like projection {number}, so the sample was in them. {remedy}"
    if strict.misfit < 0.15 * trial.variation or strict.ratio < 2.5:
        return None
    middle = np.array([scan.projections.shape[0] // 2])
    bright = float(np.nanmax(scan.projections.select(views.indices[:1]).read(middle)))
    bare = views.of(flats=Images(), flat_places=None, open_beam=bright).strict
    if bare.outdoes(strict):
        return (
            "They fit better without their flats, which show another beam or a sample."
            f" {_evidence(strict, bare)} {remedy}"
        )
    return None


def wrong_center(views: TrialViews, given: float, option: str) -> str | None:
    trial, found = views.trial, views.strict
    if abs(found.center - views.center(given)) < abs(views.center(_SWEPT) - views.center(0)):
        return None
    there, here = (
        trial.fit(views.angles, center, exact=True, stripes=False)
        for center in (views.center(given), found.center)
    )
    if not here.outdoes(there):
        return None
    # The survey's centre is finer, and allows for a tilt.
    surveyed = views.sampler.survey(views.scan, views.projections)
    if surveyed["error"] is None or abs(surveyed["center"] - given) < _SWEPT:
        return None
    return (
        f"They fit an axis at column {surveyed['center']:.1f}, and not {option} {given:g}, unless"
        f" the sample drifted. {_evidence(there, here)} Leave that option out, or choose a centre"
        " with `tomo4d preview`."
    )


def wrong_direction(first: TrialViews, second: TrialViews) -> str | None:
    """Alone, a scan that turned the other way is a mirrored sample. Beside another, it shows."""
    if first.trial.sinograms.shape[::2] != second.trial.sinograms.shape[::2]:
        return None
    # A view at a turning point may belong to either sweep.
    ours, theirs = (slice(1, -1, -(-2 * len(v.angles) // MOST_VIEWS)) for v in (first, second))
    angles, center = second.angles[theirs], first.found_center
    placed = moved(second.trial.sinograms[:, theirs], center - second.found_center, 2)
    sinograms = np.concatenate([first.trial.sinograms[:, ours], placed], axis=1)
    if sinograms.shape[1] < FEWEST_VIEWS:
        return None
    both = Trial(sinograms, np.concatenate([first.angles[ours], angles]))

    def fit(own: np.ndarray) -> Fit:
        return both.fit(np.concatenate([first.angles[ours], own]), center)

    if not (logged := fit(angles)).poor or logged.unexplained < 0.35:
        return None
    start, end = second.angles[[0, -1]]
    backwards = "ran in the other direction, from its last angle to its first"
    best, cause = min(
        (fit(other), cause)
        for other, cause in [
            (start + end - angles, backwards),
            (first.angles.min() + first.angles.max() - angles, backwards),
            (2 * start - angles, "turned in the other direction from its first angle"),
            (-angles, "turned in the other direction, so that its angles change sign"),
            (angles + np.pi, "is half a turn further on, as when the stage kept turning"),
        ]
    )
    if best.outdoes(logged) and best.unexplained < _CONVINCING:
        return f"{cause}. {_evidence(logged, best)}"
    return None
