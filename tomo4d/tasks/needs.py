"""An estimate of the disk and memory that a job takes, made before any work."""

import math
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from rich.filesize import decimal

from tomo4d.cluster.spreading import USABLE_MEMORY
from tomo4d.errors import InputError
from tomo4d.io.files import nearest_existing
from tomo4d.io.store import Image
from tomo4d.kernels.corrections import zingers
from tomo4d.kernels.methods import SMOOTHING_METHODS
from tomo4d.kernels.variation import HALO
from tomo4d.settings.mesh import MeshOptions
from tomo4d.settings.tomography import (
    LabellingSettings,
    ReconstructSettings,
    RefinementSettings,
    TrainingSettings,
)
from tomo4d.tasks.plan import Plan, Series

_PYRAMID = 8 / 7
# Bytes of a voxel. Whole numbers are compressed, so theirs are generous guesses.
_FLOAT, _LABEL, _CONFIDENCE = 4, 1 / 16, 1 / 4
_LABELLING_BYTES = 24  # of memory, for each voxel of a slab
_TRIANGLE_BYTES, _MESHING = 62, MeshOptions()
_SUMMARY_FILES = 13  # of a time point: meshes, object maps and their records
PROGRAM_BYTES = 2 << 30  # Python, Numba, torch and the plans
_TRAINING_BYTES = 4 << 30


class Needs(NamedTuple):
    disk: int = 0  # bytes in OUT when the job is done
    scratch: int = 0  # bytes more while it runs
    files: int = 0
    block_memory: int = 0
    least_memory: int = PROGRAM_BYTES  # of a worker, whatever its blocks

    def memory(self, blocks: int) -> int:
        """For a worker to run this many blocks at once."""
        return self.least_memory + int(blocks * self.block_memory / USABLE_MEMORY)


def for_volumes(settings: Any, shape: tuple[int, int, int, int], depth: int) -> Needs:
    """Storing and labelling volumes of this shape (t, z, y, x), in slabs of this depth."""
    stores = isinstance(settings, ReconstructSettings | LabellingSettings)
    denoises = isinstance(settings, LabellingSettings)  # Not every model does.
    refines = isinstance(settings, RefinementSettings)
    keep = getattr(settings, "keep", ["volumes", "denoised"])
    grey = _FLOAT / (2 if getattr(settings, "dtype", "") == "uint16" else 1)
    levels = len(Image(Path(), shape, depth, (), (), (None, None)).shrinks)
    # Each image's bytes for a voxel, and its levels.
    whole, ends, coarsest = (
        (_PYRAMID, levels),
        (1 + 8.0 ** (1 - levels), 2),
        (8.0 ** (1 - levels), 1),
    )
    images = [(grey, *(whole if "volumes" in keep else coarsest))] * stores
    images += [(grey, *ends)] * (denoises and "denoised" in keep)
    images += [(_LABEL, *whole), (_CONFIDENCE, *ends), (_LABEL, *whole)] * refines
    records = (stores and "volumes" in keep) + refines
    trains = isinstance(settings, TrainingSettings) and not getattr(settings, "model", None)
    # As for four classes that together have twice the area of the volume's box.
    box_area = 2 * (shape[1] * (shape[2] + shape[3]) + shape[2] * shape[3])
    triangles = 4 * min(box_area / _MESHING.reduce, _MESHING.triangles)
    meshes = refines * shape[0] * _TRIANGLE_BYTES * triangles
    return Needs(
        disk=int(math.prod(shape) * sum(size * share for size, share, _ in images) + meshes),
        files=shape[0] * -(-shape[1] // depth) * (sum(count for *_, count in images) + records)
        + refines * shape[0] * _SUMMARY_FILES,
        block_memory=refines * for_results(shape, depth).block_memory,
        least_memory=PROGRAM_BYTES + trains * _TRAINING_BYTES,
    )


def for_results(shape: Sequence[int], depth: int) -> Needs:
    """Measuring, meshing or showing labels of this shape (t, z, y, x)."""
    return Needs(block_memory=_LABELLING_BYTES * (depth + 6) * shape[2] * shape[3])


def block_memory(method: str, plan: Plan, series: Series, wide_sample: bool = False) -> int:
    """Of one slab's reconstruction."""
    grid = plan.grid
    depth = min(grid.depth + 2 * HALO * (method in SMOOTHING_METHODS), grid.shape[0])
    recorded = (depth * grid.bin + 4) * series.projections * grid.full_size * 12
    work_space = 60 if method == "fbp" else 400
    if method in SMOOTHING_METHODS:
        references = len(plan.references.frames) if plan.references else 0
        recorded, work_space = 3 * recorded, 60 + (44 + 8 * references) * depth
        work_space = int(work_space * (2.25 if wide_sample else 1))
    return recorded + 10 * depth * grid.shape[1] * grid.shape[2] + work_space * grid.size**2


def for_scans(settings: ReconstructSettings, plan: Plan) -> Needs:
    """`settings` must have its method decided."""
    grid = plan.grid
    parts = [part for part in (plan.references, plan.series) if part]
    series = for_volumes(settings, (len(plan.series.chosen), *grid.shape), grid.depth)
    count = len(plan.references.chosen) if plan.references else 0
    references = for_volumes(ReconstructSettings(out=""), (count, *grid.shape), grid.depth)
    uncropped = settings.method == "guided" and grid.shape[1:] != (grid.size, grid.size)
    whole = uncropped * count * _PYRAMID * _FLOAT * grid.shape[0] * grid.size**2
    fields = 3 * _FLOAT * len(plan.scans) * math.prod(plan.scans[0].projections.shape)
    return series._replace(
        disk=int(series.disk + references.disk + whole + fields),
        scratch=sum(_unpacked_bytes(settings, plan, part) for part in parts),
        files=series.files + references.files,
        block_memory=max(
            series.block_memory, *(block_memory(settings.method, plan, p) for p in parts)
        ),
    )


def _unpacked_bytes(settings: ReconstructSettings, plan: Plan, series: Series) -> int:
    """Scans that are compressed a whole image at a time, or phase-retrieved, are unpacked first."""
    row_bytes = [
        scan.projections.shape[1] * (4 if settings.paganin else scan.projections.dtype.itemsize)
        if settings.paganin or any(s.packed[1] > zingers.HALO for s in scan.projections.sources)
        else 0
        for scan in series.scans
    ]
    frames = (series.frames[number] for number in series.chosen)
    rows = len(plan.grid.detector_rows(slice(None)))
    return rows * sum(len(frame.projections) * row_bytes[frame.scan] for frame in frames)


def check_free_space(needs: Needs, out: Path, scratch: Path) -> None:
    """What OUT holds already counts as free, since it is kept or replaced."""
    out_disk, scratch_disk = nearest_existing(out), nearest_existing(scratch)
    if out_disk.stat().st_dev == scratch_disk.stat().st_dev:
        wanted = [(out, out_disk, needs.disk + needs.scratch)]
    else:
        wanted = [(out, out_disk, needs.disk), (scratch, scratch_disk, needs.scratch)]
    for folder, disk, size in wanted:
        if size > (free := shutil.disk_usage(disk).free):
            held = sum(file.stat().st_size for file in out.rglob("*") if file.is_file())
            if size > free + held * (folder == out):
                raise InputError(
                    f"This needs about {decimal(size)} in {folder}, where {decimal(free)} is free."
                    " Free some, or store less with --keep, --dtype uint16, --roi or --bin, or"
                    " unpack elsewhere with --scratch."
                )
