"""What run.json says of volumes that other programs made."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from tomo4d.errors import InputError
from tomo4d.io.scanned import passed_on
from tomo4d.io.volume_files.calibration import Timing, Voxel, as_text, timing, voxel
from tomo4d.io.volumes import Volume
from tomo4d.io.workspace import Workspace
from tomo4d.jobs import identity
from tomo4d.jobs.manifest import common
from tomo4d.settings.volumes import VolumeSettings
from tomo4d.tasks.plan import slab_depth


def source_run(volumes: list[Volume]) -> dict[str, Any]:
    """The run.json of the OUT whose whole series these are, if they are."""
    for folder in volumes[0].path, *volumes[0].path.parents:
        if folder.name == "volumes.ome.zarr" and (folder.parent / "run.json").is_file():
            found = Workspace(folder.parent).manifest()
            if found["grid"]["shape"] == [len(volumes), *volumes[0].shape]:
                return found
    return {}


def timing_of(volumes: list[Volume]) -> Timing:
    source = source_run(volumes)
    return Timing(source["frames"], source["times"], []) if source else timing(volumes)


def _voxel(settings: VolumeSettings, volumes: list[Volume]) -> Voxel:
    if not settings.pixel_size:
        grid = source_run(volumes).get(
            "grid", {}
        )  # An OUT's sizes are exact, and need no rounding.
        size = grid.get("voxel_size_um")
        return Voxel(grid.get("voxel_sizes_um", [size] * 3)) if size else voxel(volumes)
    sizes, own = np.broadcast_to(settings.pixel_size, 3).tolist(), None
    with suppress(InputError):
        own = voxel(volumes).sizes_um
    if own and not np.allclose(own, sizes):
        return Voxel(sizes, f"--pixel-size replaces the files' {as_text(own)} µm (z, y, x).")
    return Voxel(sizes)


def describe_volumes(job: str, settings: VolumeSettings, volumes: list[Volume]) -> dict[str, Any]:
    inputs = identity.entries(identity.volume_inputs(volumes), Path(settings.out))
    shape, (sizes, note), when = volumes[0].shape, _voxel(settings, volumes), timing_of(volumes)
    return common(job, settings, inputs) | {
        "grid": {
            "shape": [len(volumes), *shape],
            "bin": 1,
            "box": [[0, side] for side in shape],
            "slab_depth": slab_depth(shape[1] * shape[2]),
            "voxel_size_um": sizes and sizes[-1],
            **({"voxel_sizes_um": sizes} if sizes else {}),
        },
        **passed_on(source_run(volumes)),
        "value_unit": source_run(volumes).get("value_unit", "the unit of the given volumes"),
        "frames": when.frames,
        "times": when.times_s,
        "notes": [note] if note else [],
        "warnings": when.warnings,
    }
