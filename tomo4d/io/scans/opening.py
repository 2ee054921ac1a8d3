"""Complete, checked scans: what the files say, with the user's settings on top."""

import re
from bisect import bisect_left
from pathlib import Path

import numpy as np

from tomo4d.errors import InputError, UnfinishedError
from tomo4d.io.scans.angle_list import read_angle_list
from tomo4d.io.scans.finding import expand, find_references, find_scans
from tomo4d.io.scans.scan import Scan
from tomo4d.settings.tomography import ScanSettings

_NUMBER = r"\s*([-+]?(?:\d+\.?\d*|\.\d+))\s*"


def angle_range(text: str) -> tuple[float, float] | None:
    found = re.fullmatch(f"{_NUMBER}:{_NUMBER}", text)
    return (float(found[1]), float(found[2])) if found else None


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
        for role in ("flats", "darks")
        if (pattern := getattr(settings, role))
    }
    others = {
        file.resolve()
        for images in given.values()
        for source in images.sources
        for file in source.files
    }
    others -= {Path(pattern).resolve() for pattern in patterns}
    unnamed = settings.model_copy(update={"flats": None, "darks": None})
    scans = find_scans(patterns, unnamed if spare else settings, others | skip)
    for scan in scans:
        if "darks" in given and not (spare and scan.darks):
            scan.darks = given["darks"]
        if "flats" in given and not (spare and scan.flats):
            scan.flats, scan.flat_places = given["flats"], None
    _share_references(scans)
    if not (scans := [scan for scan in scans if scan.projections]):
        raise InputError(f"{patterns[0]} holds no projections.")
    _set_angles(scans, settings)
    for scan in scans:
        _check_shapes(scan, scans[0])
        _drop_unwritten(scan)
        if settings.pixel_size:
            scan.pixel_size_mm = settings.pixel_size / 1000
        _decide_values(scan, settings.values)
    return scans


def _share_references(scans: list[Scan]) -> None:
    """A scan with no flats or darks of its own takes the latest ones, or else the first to come."""
    for role in "flats", "darks":
        lender = next((scan for scan in scans if getattr(scan, role)), None)
        for scan in scans if lender else []:
            if getattr(scan, role):
                lender = scan
                continue
            assert lender
            borrowed = getattr(lender, role)
            if role == "flats":
                places = (
                    np.zeros(len(borrowed)) if lender.flat_places is None else lender.flat_places
                )
                borrowed, scan.flat_places = (
                    borrowed.select(np.flatnonzero(places == places.max())),
                    None,
                )
            setattr(scan, role, borrowed)
            scan.notes.append(f"It has no {role}, so those of {lender.path.name} are used.")


def _set_angles(scans: list[Scan], settings: ScanSettings) -> None:
    listed = None
    if settings.angles and not angle_range(settings.angles):
        if not Path(settings.angles).expanduser().is_file():
            raise InputError(
                f"--angles {settings.angles} is neither FIRST:LAST in degrees nor a file."
            )
        listed = read_angle_list(expand(settings.angles)[0], settings.angle_unit)
    counts = [len(s.projections) if s.numbers is None else int(s.numbers[-1]) + 1 for s in scans]
    for index, (scan, count) in enumerate(zip(scans, counts, strict=True)):
        if listed is not None:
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
    if len(angles) == numbered and scan.numbers is not None:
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
        if not scan.darks:
            scan.notes.append("There are no darks, so the dark level is taken as zero.")
        return
    picks = np.unique(np.linspace(0, len(scan.projections) - 1, 5).astype(int))
    sample = np.nan_to_num(scan.projections.select(picks).read(_some_rows(scan)).astype(float))
    width = max(sample.shape[2] // 20, 1)
    low, high = np.quantile(sample, [0.01, 0.99])
    sides, middle = (
        [np.median(sample[..., :width]), np.median(sample[..., -width:])],
        sample[..., width:-width].mean(),
    )
    if given is None:
        bright, dim = max(sides) - middle, middle - min(sides)
        near_zero = abs(min(sides)) < 0.03 * high
        lit = bright > 0 and low > -0.05 * high
        if lit and (dim <= 0 or (not near_zero and max(sides) > 0.9 * high)):
            given = "transmission" if 0.9 < max(sides) < 1.1 else "counts"
        elif dim > 0 and scan.projections.dtype.kind == "f" and (bright <= 0 or near_zero):
            given = "attenuation"
        else:
            raise InputError(
                f"{scan.path} has no flats, and its values ({low:g} to {high:g}) could be of"
                " several kinds. Give --flats, or --values counts, transmission or attenuation."
            )
    scan.values, scan.flats = given, scan.flats.select([])
    if given == "counts":
        scan.open_beam = float(max(sides) if max(sides) > 0.9 * high else high)
        scan.warnings.append(
            f"{scan.path} has no flats, so the open beam is taken as {scan.open_beam:.6g} counts"
            " everywhere. Give --flats if there are any."
        )
    else:
        scan.darks = scan.darks.select([])
        kind = (
            "normalised transmission"
            if given == "transmission"
            else "line integrals, after the logarithm"
        )
        scan.notes.append(f"The values are taken as {kind}.")
