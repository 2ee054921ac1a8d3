"""`inspect` and `preview`: the first stages of a run, in a folder that is thrown away."""

import logging
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from rich.filesize import decimal

from tomo4d.cluster import device
from tomo4d.errors import InputError
from tomo4d.io.scans.opening import open_scans
from tomo4d.io.scans.scan import Scan
from tomo4d.io.workspace import refuse_if_occupied
from tomo4d.jobs.stages import Location, absolute
from tomo4d.jobs.tomography import started
from tomo4d.report.wording import counted
from tomo4d.settings.base import Settings
from tomo4d.settings.tomography import (
    PreviewSettings,
    ReconstructSettings,
    ScanSettings,
    SliceSettings,
)
from tomo4d.tasks import fitting, prepare
from tomo4d.tasks.checks import checking
from tomo4d.tasks.plan import check
from tomo4d.tasks.preview import PICTURES, draw
from tomo4d.tasks.recipe import recipe
from tomo4d.tasks.run import Run


def inspect(scans: Location | Sequence[Location], **settings: Any) -> str:
    """What the scans hold and what a run would assume, in plain words."""
    return inspect_job(ScanSettings.checked({"scans": scans, **settings}))


def preview(
    scans: Location | Sequence[Location], out: Location = "preview", **settings: Any
) -> Path:
    """One slice, a sweep of centres, and the corrections' effect, as pictures in `out`."""
    return preview_job(PreviewSettings.checked({"scans": scans, "out": out, **settings}))


@contextmanager
def surveyed(settings: Settings, **more: Any) -> Iterator[Run]:
    """A misread scan is not refused, since looking at it is how the cause is found."""
    given = settings.model_dump(exclude_unset=True, include={"device", *SliceSettings.model_fields})
    with TemporaryDirectory() as folder:
        whole = absolute(
            ReconstructSettings.checked(given | more | {"out": folder, "check": False})
        )
        with started("preview", whole) as run:
            if given.get("check", True):
                _tell_check(run)
            prepare.average_flats(run)
            prepare.find_axis(run, only_chosen=True)
            yield run


def _tell_check(run: Run) -> None:
    whole = replace(run.plan.series, chosen=range(len(run.plan.series.frames)))
    try:
        with checking() as checks:
            for scan, outcome in check(replace(run.plan, series=whole), checks):
                run.note(f"{scan.path.name}: {outcome}")
    except InputError as refusal:
        run.warn(f"A run would be refused. {refusal}")


@contextmanager
def _quiet() -> Iterator[None]:
    logger = logging.getLogger("tomo4d")
    logger.disabled = True
    try:
        yield
    finally:
        logger.disabled = False


def inspect_job(settings: ScanSettings) -> str:
    with _quiet(), surveyed(settings, frames="0:1", device="cpu") as run:
        series, grid = run.plan.series, run.plan.grid
    lines = [line for scan in series.scans[:3] for line in _contents(scan)]
    if len(series.scans) > 3:
        lines.append(f"... and {len(series.scans) - 3} more scans, up to {series.scans[-1].path}")
    count, last = len(series.frames), series.frames[-1].time
    lines += ["", "tomo4d will make:"]
    sizes = [len(frame.projections) for frame in series.frames]
    each = f"{min(sizes)} to " * (min(sizes) < max(sizes)) + str(max(sizes))
    lines.append(
        f"  {counted(count, 'time point')} of {each} projections"
        + (f", over {last:.6g} s" if last else "")
    )
    stored = decimal(count * math.prod(grid.shape) * 4 * 8 // 7)
    lines.append(
        f"  volumes of {' × '.join(map(str, grid.shape))} voxels (z, y, x), in"
        f" {run.manifest['value_unit']}, {stored} in all"
    )
    why = ", since the projections are few" * (run.settings.method == "tv")
    lines.append(f"  by {run.settings.method}{why}, unless there is a --reference")
    lines += [
        "",
        "It finds and assumes:",
        *(f"  {note}" for note in run.manifest["notes"] if not note.startswith("Computing")),
    ]
    return "\n".join(lines + [f"  Warning: {warning}" for warning in run.manifest["warnings"]])


def _contents(scan: Scan) -> list[str]:
    assert scan.angles is not None
    degrees, (rows, columns) = np.degrees(scan.angles), scan.projections.shape
    groups = 1 if scan.flat_places is None else len(np.unique(scan.flat_places))
    known = {
        "pixel size": scan.pixel_size_mm and f"{1000 * scan.pixel_size_mm:.4g} µm",
        "energy": scan.energy_kev and f"{scan.energy_kev:.4g} keV",
        "distance": scan.distance_mm and f"{scan.distance_mm:.4g} mm",
    }
    return [
        f"{scan.path} ({scan.format})",
        (
            f"  {len(degrees)} projections of {counted(rows, 'row')} × {columns} columns,"
            f" {scan.projections.dtype}"
        ),
        (
            f"  angles from {degrees[0]:.6g}° to {degrees[-1]:.6g}°, in steps of"
            f" {np.median(abs(np.diff(degrees))):.4g}°"
        ),
        f"  {counted(len(scan.flats), 'flat')}"
        + f" in {groups} groups" * (groups > 1)
        + f", {counted(len(scan.darks), 'dark')}",
        "  " + ", ".join(f"{name} {value or 'not given'}" for name, value in known.items()),
    ]


def preview_job(settings: PreviewSettings) -> Path:
    out = Path(settings.out).expanduser().absolute()
    if out.exists():
        refuse_if_occupied(out, frozenset(PICTURES))
    height = open_scans(settings.scans, settings)[0].projections.shape[0]
    row = (height - 1) // 2 if settings.row is None else settings.row
    if row >= height:
        raise InputError(f"--row {row} is off the detector, whose rows are 0 to {height - 1}.")
    chosen = {"rows": f"{row}:{row + 1}", "frames": f"{settings.frame}:{settings.frame + 1}"}
    if settings.method == "auto" and settings.smoothing is None:
        chosen["method"] = (
            "fbp"  # A sweep of centres by tv would take long, and hide the artefacts.
        )
    with surveyed(settings, **chosen) as run:
        if settings.paganin:
            prepare.unpack(run, run.volumes, [settings.frame])
        fitting.tune(run)
        resources = run.runner.workers.resources
        with device.working_on(resources.device, resources.threads):
            draw(recipe(run, run.volumes, settings.frame), settings.sweep_step, out)
    return out
