"""The settings of `surface`."""

from typing import Annotated, ClassVar, Literal

from pydantic import Field

from tomo4d.settings.base import AnyCase, Box, Location, OrAuto, Vector
from tomo4d.settings.compute import ComputeSettings
from tomo4d.settings.mesh import MOST_TRIANGLES, Formats
from tomo4d.settings.volumes import VoxelSides

MOST_POINTS = 200_000


class SurfaceSettings(ComputeSettings):
    arguments: ClassVar = {"shape": "SHAPE"}
    metavars: ClassVar = {
        "out": "OUT|FILE",
        "formats": "FORMAT,...",
        "label": "CLASS",
        "frame": "T",
        "at": "X,Y,Z",
        "box": "Z0:Z1,Y0:Y1,X0:X1",
        "trim": "DISTANCE",
        "samples": "N|auto",
        "frequency": "OMEGA|auto",
    }

    shape: Location = Field(
        description=(
            "A point cloud or mesh (PLY, OBJ, STL, OFF, glTF, XYZ or PCD), or, with --label, the OUT"
            " of a run or a volume of labels."
        )
    )
    out: Location = Field(
        description=(
            "A folder, in which a rerun keeps the fitted network; or a new .ply, .stl, .obj, .glb or"
            " .vtp file, for the mesh alone."
        )
    )
    resolution: int = Field(256, ge=8, le=2048, description="Grid cells along the longest side.")
    triangles: int | None = Field(
        None, ge=100, le=MOST_TRIANGLES, description="Decimate the mesh to this many."
    )
    trim: float | None = Field(
        None,
        gt=0,
        description="Cut away what is further than this from every point, for an open surface.",
    )
    formats: Formats = Field(
        [], description="What to write in the folder besides PLY: stl, obj, glb (glTF) and vtp."
    )
    label: str | None = Field(None, description="The object's class, by name or value.")
    frame: int | None = Field(None, ge=0, description="Its time point, if there are several.")
    at: Vector | None = Field(
        None, description="Take the object whose middle is nearest to this, not the largest one."
    )
    box: Box | None = Field(None, description="Look only in these stored voxels.")
    pixel_size: VoxelSides = Field(
        None, description="The voxel's side in a volume of labels, in micrometres, or Z,Y,X."
    )
    samples: Annotated[Annotated[int, Field(ge=0, le=MOST_POINTS)] | None, OrAuto] = Field(
        None,
        description=(
            "Fit this many points on a mesh's faces, or with 0 its vertices. By default the vertices,"
            " unless they are too far apart to describe it."
        ),
    )
    estimate_normals: bool = Field(False, description="Ignore the file's normals.")
    activation: Annotated[Literal["waveshaping", "siren", "relu"], AnyCase] = Field(
        "waveshaping", description="tanh(sin ωx) with ω learned, sin ωx, or max(x, 0)."
    )
    frequency: Annotated[Annotated[float, Field(ge=0.5, le=200)] | None, OrAuto] = Field(
        None,
        description=(
            "The first ω; lower is smoother. By default from the points' spacing, and 30 for siren."
        ),
    )
    width: int = Field(128, ge=8, le=1024, description="Neurons in each hidden layer.")
    layers: int = Field(4, ge=1, le=12, description="Hidden layers.")
    steps: int = Field(1000, ge=1, description="Training steps. More give more detail.")
    seed: int = Field(0, ge=0, lt=2**32, description="The same seed gives the same surface.")
