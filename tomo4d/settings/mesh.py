"""The settings of `mesh`."""

from typing import Annotated, ClassVar, Literal, get_args

from pydantic import BeforeValidator, Field

from tomo4d.settings.base import AnyCase, CommaSeparated, Names, OrAuto, Settings
from tomo4d.settings.compute import ComputeSettings
from tomo4d.settings.results import ResultSettings

MOST_TRIANGLES = 30_000_000  # in memory at once
Format = Literal["ply", "stl", "glb", "obj", "vtp"]
FORMATS = get_args(Format)
_GltfAsGlb = BeforeValidator(lambda name: "glb" if name == "gltf" else name)
Formats = Annotated[list[Annotated[Format, _GltfAsGlb, AnyCase]], CommaSeparated]


class MeshOptions(Settings):
    """What decides the meshes. `run` repeats those of the last `mesh`."""

    metavars: ClassVar = {"formats": "FORMAT,...", "only": "CLASS,...", "bin": "N|auto"}

    formats: Formats = Field(
        ["vtp"],
        description=(
            "What to write besides PLY: stl, obj, glb (glTF), and vtp, which comes with a time"
            " series for ParaView."
        ),
    )
    only: Names = Field([], description="The classes to mesh, by name or value. By default, all.")
    triangles: int = Field(
        200_000, ge=100, le=MOST_TRIANGLES, description="The most that one mesh may have."
    )
    reduce: int = Field(
        8,
        ge=1,
        le=1000,
        description="Keep one in this many of the triangles that the voxels give. 1 keeps them all.",
    )
    smooth: int = Field(10, ge=0, le=200, description="Rounds of smoothing, which keep the volume.")
    min_voxels: int = Field(
        0, ge=0, description="Leave out objects, and fill cavities, that are smaller than this."
    )
    bin: Annotated[Annotated[int, Field(ge=1, le=1024)] | None, OrAuto] = Field(
        None,
        description=(
            "Use every Nth voxel along each axis. By default every voxel, unless that is far more"
            " than --triangles can show."
        ),
    )
    unrefined: bool = Field(False, description="Mesh the labels from before refinement in time.")


class MeshSettings(ComputeSettings, MeshOptions, ResultSettings):
    pass
