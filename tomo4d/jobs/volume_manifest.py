"""What run.json says of volumes that other programs made."""

from typing import Any

from tomo4d.io.volumes import Volume
from tomo4d.io.workspace import Workspace
from tomo4d.jobs.manifest import common, input_entry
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


def describe_volumes(job: str, settings: VolumeSettings, volumes: list[Volume]) -> dict[str, Any]:
    files = {volume.path: volume.files for volume in volumes}
    inputs = [input_entry("series", path, "volume", own) for path, own in files.items()]
    shape, source = volumes[0].shape, source_run(volumes)
    grid = source.get("grid", {})
    size = settings.pixel_size or grid.get("voxel_size_um")
    sizes = (not settings.pixel_size and grid.get("voxel_sizes_um")) or (size and [size] * 3)
    return common(job, settings, inputs) | {
        "grid": {
            "shape": [len(volumes), *shape],
            "bin": 1,
            "box": [[0, side] for side in shape],
            "slab_depth": slab_depth(shape[1] * shape[2]),
            "voxel_size_um": size,
            **({"voxel_sizes_um": sizes} if sizes else {}),
        },
        "value_unit": source.get("value_unit", "the unit of the given volumes"),
        "frames": source.get("frames", list(range(len(volumes)))),
        "times": source.get("times"),
    }
