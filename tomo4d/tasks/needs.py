"""An estimate of the disk and memory that a plan takes, made before any work."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tomo4d.cluster.spreading import USABLE_MEMORY
from tomo4d.io.store import Image
from tomo4d.kernels.corrections import zingers
from tomo4d.settings.tomography import ReconstructSettings, RunSettings
from tomo4d.tasks.plan import Plan, Series
from tomo4d.tasks.reconstruct import memory_per_block
from tomo4d.tasks.run import Progress, Run

_PYRAMID = 8 / 7
_LABEL_IMAGES = 2
_LABEL_BYTES = 1 / 8  # of a voxel, compressed; solid regions take far less
_PROGRAM_BYTES = 2 << 30  # Python, Numba, torch and the plans
_TRAINING_BYTES = 4 << 30


class Needs(NamedTuple):
    disk: int  # bytes in OUT when the job is done
    scratch: int  # bytes more while it runs
    files: int
    block_memory: int
    least_memory: int  # of a worker, whatever its blocks

    def memory(self, blocks: int) -> int:
        """For a worker to run this many blocks at once."""
        return self.least_memory + int(blocks * self.block_memory / USABLE_MEMORY)


def estimate(settings: ReconstructSettings, plan: Plan) -> Needs:
    grid, labelled = plan.grid, isinstance(settings, RunSettings)
    parts = [part for part in (plan.series, plan.references) if part]
    volumes = sum(len(part.chosen) for part in parts)
    labels = labelled * _LABEL_IMAGES * len(plan.series.chosen)
    voxels = _PYRAMID * np.prod(grid.shape, dtype=float)
    fields = 3 * 4 * len(plan.scans) * np.prod(plan.scans[0].projections.shape, dtype=float)

    image = Image(Path(), (1, *grid.shape), grid.depth, (), (), (None, None))
    files_per_slab = image.level_near(1)[0] + 2  # a shard at each level, and its record
    no_runner: Any = None
    reference = Progress("reference", plan.references) if plan.references else None
    run = Run(settings, plan, no_runner, {}, Progress("volumes", plan.series), reference)
    trains = labelled and not getattr(settings, "model", None)
    return Needs(
        disk=int(voxels * (4 * volumes + _LABEL_BYTES * labels) + fields),
        scratch=sum(_unpacked_bytes(settings, plan, part) for part in parts),
        files=(volumes + labels) * len(image.slabs) * files_per_slab,
        block_memory=max(memory_per_block(run, part.projections) for part in parts),
        least_memory=_PROGRAM_BYTES + trains * _TRAINING_BYTES,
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
