"""Complete, checked scans: what the files say, with the user's settings on top."""

from bisect import bisect_left
from pathlib import Path

import numpy as np

from tomo4d.errors import InputError, UnfinishedError
from tomo4d.io.scans.angle_list import angle_range, read_angle_list
from tomo4d.io.scans.finding import expand, find_scans
from tomo4d.io.scans.references import find_references, with_references
from tomo4d.io.scans.scan import ROLES, Flips, References, Scan
from tomo4d.io.scans.translations import check_translations
from tomo4d.kernels.corrections.slits import without_slits
from tomo4d.settings.tomography import ScanSettings

__all__ = ["angle_range", "open_scans"]
_FEWEST_COUNTS = 20  # of an open beam; smaller values may as well be line integrals


def open_scans(
    patterns: list[str],
    settings: ScanSettings,
    skip: frozenset[Path] = frozenset(),
    spare: bool = False,
) -> list[Scan]:
    """With `spare`, --flats and --darks serve only scans that have none of their own."""
    if not patterns:
        raise InputError("Name at least one SCAN: a file, a folder or a quoted glob.")
    given = {
        role: find_references(pattern, role)
        for role in ROLES
        if (pattern := getattr(settings, role))
    }
    others = {
        file.resolve()
        for references in given.values()
        for source in references.images.sources
        for file in source.files
    }
    others -= {Path(pattern.partition("::")[0]).resolve() for pattern in patterns}
    unnamed = settings.model_copy(update={"flats": None, "darks": None})
    scans = find_scans(patterns, unnamed if spare else settings, others | skip)
    scans = with_references(scans, given, spare)
    if not (scans := [scan for scan in scans if scan.projections]):
        raise InputError(f"{patterns[0]} holds no projections.")
    _set_angles(scans, settings)
    for scan in scans:
        _orient(scan, settings)
        _check_shapes(scan, scans[0])
        _drop_unwritten(scan)
        if settings.pixel_size:
            scan.pixel_size_mm = settings.pixel_size / 1000
        _decide_values(scan, settings.values)
    if not settings.ignore_translations:
        check_translations(scans)
    return scans


def _orient(scan: Scan, settings: ScanSettings) -> None:
    flips = scan.flips or Flips()
    for name in "projections", *ROLES:
        images = getattr(scan, name).flipped(flips)
        setattr(scan, name, images.transposed() if settings.axis == "horizontal" else images)
    if any(flips):
        ways = [way for way, on in zip(("upside down", "left to right"), flips, strict=True) if on]
        scan.notes.append(
            f"Its images are stored flipped {' and '.join(ways)}, which is undone. Rows and columns"
            " are counted after that."
        )


def _set_angles(scans: list[Scan], settings: ScanSettings) -> None:
    listed, guess = None, None
    if settings.angles and not angle_range(settings.angles):
        if not Path(settings.angles).expanduser().is_file():
            raise InputError(
                f"--angles {settings.angles} is neither FIRST:LAST in degrees nor a file."
            )
        listed, guess = read_angle_list(expand(settings.angles)[0], settings.angle_unit)
    counts = [len(s.projections) if s.numbers is None else int(s.numbers[-1]) + 1 for s in scans]
    for index, (scan, count) in enumerate(zip(scans, counts, strict=True)):
        if scan.angles_matched:
            count = len(scan.projections)
        elif listed is not None:
            for_all = len(listed) == sum(counts)
            scan.angles = listed[sum(counts[:index]) :][:count] if for_all else listed
        elif ends := angle_range(settings.angles or ""):
            if scan.being_written:
                raise UnfinishedError(
                    f"{scan.path} is still being written, so its last angle is yet to come. Give"
                    " --angles as a file."
                )
            scan.angles = np.radians(np.linspace(*ends, count))
        if settings.angles:
            scan.unit_guess = None if scan.angles_matched else guess
            scan.notes.append(f"The angles were supplied: {settings.angles}.")
        if scan.angles is None or not np.nanmax(scan.angles) > np.nanmin(scan.angles):
            raise InputError(
                f"{scan.path} has no angles. Give them with --angles FIRST:LAST, in degrees, or "
                "--angles FILE (--reference-angles for a reference)."
                + " If it is a reconstructed volume, `tomo4d segment` takes it."
                * (not len(scan.flats))
            )
        if scan.being_written:
            count = min(count, len(scan.angles))
            scan.keep_first(count)
        scan.angles = _one_angle_each(scan, scan.angles, count)


def _one_angle_each(scan: Scan, angles: np.ndarray, numbered: int) -> np.ndarray:
    count = len(scan.projections)
    steps = abs(np.nan_to_num(np.diff(angles), nan=np.pi))
    moves = np.flatnonzero(steps > np.quantile(steps[steps > 0], 0.75) / 20)
    turning = angles[moves[0] : moves[-1] + 2]
    if len(angles) not in (count, numbered) and len(turning) in (count, numbered):
        scan.notes.append(
            f"{len(angles) - len(turning)} angles only repeat the first or last, and are left out."
        )
        angles = turning
    if len(angles) == numbered != count and scan.numbers is not None:
        angles = angles[scan.numbers]
    if len(angles) != count:
        raise InputError(
            f"{scan.path} has {count} projections but {len(angles)} angles. "
            "Give one angle for each projection with --angles."
        )
    return angles


def _check_shapes(scan: Scan, first: Scan) -> None:
    shape = scan.projections.shape
    for what, images in (
        ("flats", scan.flats),
        ("darks", scan.darks),
        (f"those of {first.path}", first.projections),
    ):
        for source in images.sources:
            if source.shape[1:] != shape:
                raise InputError(
                    f"The projections of {scan.path} have {shape} pixels, but {what} have"
                    f" {source.shape[1:]}."
                )
    if shape[1] < 8:
        raise InputError(f"{scan.path} has only {shape[1]} columns; at least 8 are needed.")


def _some_rows(scan: Scan) -> np.ndarray:
    return np.unique(np.linspace(0, scan.projections.shape[0] - 1, 9).astype(int))


def _drop_unwritten(scan: Scan) -> None:
    """A file is often made at full size, and reads as one value wherever the scan did not reach."""
    assert scan.angles is not None
    count = len(scan.projections)

    def blank(index: int) -> bool:
        image = np.nan_to_num(scan.projections.select([index]).read(_some_rows(scan)))
        return not image.any()

    written = bisect_left(range(count), True, key=blank) if blank(count - 1) else count
    if written < 2:
        raise UnfinishedError(f"{scan.path} has fewer than two projections that are not empty.")
    if written < count:
        scan.unwritten = count - written
        scan.warnings.append(
            f"The last {count - written} of the {count} projections in {scan.path} are empty, and"
            " are left out."
        )
        scan.keep_first(written)
    if not np.isfinite(scan.angles).all():
        raise InputError(
            f"{scan.path} has no angle for projection {np.isfinite(scan.angles).argmin()}. Give the"
            " angles with --angles."
        )


def _decide_values(scan: Scan, given: str | None) -> None:
    """Without flats, the edges of the image tell: air is bright in intensity and zero in attenuation."""
    if scan.flats and given in (None, "counts"):
        _note_dark_level(scan)
        return
    picks = np.unique(np.linspace(0, len(scan.projections) - 1, 5).astype(int))
    sample = np.nan_to_num(scan.projections.select(picks).read(_some_rows(scan)).astype(float))
    sample = without_slits(sample)
    width = max(sample.shape[2] // 20, 1)
    low, high = np.quantile(sample, [0.01, 0.99])
    sides, middle = (
        [np.median(sample[..., :width]), np.median(sample[..., -width:])],
        sample[..., width:-width].mean(),
    )
    if scan.flat_level and not 0.02 < high / scan.flat_level < 1.2:
        scan.flat_level = None  # left over from another scan, or from before it was normalised
    if scan.flat_level and given is None:
        given = "counts"
    if given is None:
        bright, dim = max(sides) - middle, middle - min(sides)
        near_zero = abs(min(sides)) < 0.03 * high
        lit = bright > 0 and low > -0.05 * high
        if high < _FEWEST_COUNTS and not 0.9 < max(sides) < 1.1:
            # The wall of a tube is highest at the sides in line integrals, but not level like air.
            side = sample if sides[0] > sides[1] else sample[..., ::-1]
            profile = np.median(side[..., : max(width, 3)], axis=(0, 1))
            lit &= np.ptp(profile) < 0.1 * max(sides)
        if lit and (dim <= 0 or (not near_zero and max(sides) > 0.9 * high)):
            given = "transmission" if 0.9 < max(sides) < 1.1 else "counts"
        elif dim > 0 and scan.projections.dtype.kind == "f" and (bright <= 0 or near_zero):
            given = "attenuation"
        else:
            raise InputError(
                f"{scan.path} has no flats, and its values ({low:g} to {high:g}) could be of"
                " several kinds. Give --flats, or --values counts, transmission or attenuation."
            )
    scan.values = given
    scan.adopt("flats", References(level=scan.flat_level))
    if given == "counts" and scan.flat_level:
        scan.open_beam = scan.flat_level
        scan.notes.append(
            f"There are no flats. Its header gives them as {scan.open_beam:g} counts."
        )
        _note_dark_level(scan)
    elif given == "counts":
        _refuse_darks_among_projections(scan, sample)
        scan.open_beam = float(max(sides) if max(sides) > 0.9 * high else high)
        scan.warnings.append(
            f"{scan.path} has no flats, so the open beam is taken as {scan.open_beam:.6g} counts"
            " everywhere. Give --flats if there are any."
        )
    else:
        scan.adopt("darks", References())
        scan.exposures = scan.monitor = None  # Normalising has taken them into account.
        kind = (
            "normalised transmission"
            if given == "transmission"
            else "line integrals, after the logarithm"
        )
        scan.notes.append(f"The values are taken as {kind}.")


def _note_dark_level(scan: Scan) -> None:
    if not scan.darks:
        level = f"{scan.dark_level:g} counts, as its header says" if scan.dark_level else "zero"
        scan.notes.append(f"There are no darks, so the dark level is taken as {level}.")


def _refuse_darks_among_projections(scan: Scan, sample: np.ndarray) -> None:
    brightest = np.quantile(sample, 0.99, axis=(1, 2))
    if min(brightest[0], brightest[-1]) < 0.1 * np.median(brightest):
        raise InputError(
            f"{scan.path} has no flats, and its first or last image is dark, so darks and flats"
            " seem to lie among its projections. Put the beamline's log beside it, or give the"
            " three apart, with --flats and --darks."
        )
