"""Point clouds and meshes that other programs wrote."""

from io import BufferedReader, BytesIO
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tomo4d.errors import InputError
from tomo4d.io.point_list import read_point_list

_TEXT = (".xyz", ".xyzn", ".txt", ".csv", ".tsv", ".asc", ".pts")
SUFFIXES = (".ply", ".obj", ".stl", ".off", ".glb", ".gltf", ".pcd", *_TEXT)
_MOST_BYTES = 500_000_000


class Shape(NamedTuple):
    points: np.ndarray
    normals: np.ndarray | None = None
    faces: np.ndarray | None = None


def read_shape(path: Path) -> Shape:
    ending = path.suffix.lower()
    if path.stat().st_size > _MOST_BYTES:
        raise InputError(f"{path} is over {_MOST_BYTES // 10**6} MB. Thin its points first.")
    try:
        if ending in _TEXT:
            return Shape(*read_point_list(path))
        return _pcd(path) if ending == ".pcd" else _by_trimesh(path, ending)
    except InputError:
        raise
    except Exception as error:  # Each reader has kinds of its own for a damaged file.
        cause = " ".join(str(error).splitlines()[:3]).partition(" [type=")[0]
        raise InputError(f"{path} cannot be read as {ending[1:].upper()}: {cause}") from None


def _pcd(path: Path) -> Shape:
    from pypcd4 import PointCloud

    content = path.read_bytes()
    if b"DATA ascii" in content[:4096]:  # pypcd4 takes only single spaces.
        content = b"\n".join(b" ".join(line.split()) for line in content.splitlines())
    cloud, normal = (
        PointCloud.from_fileobj(BufferedReader(BytesIO(content))),
        ("normal_x", "normal_y", "normal_z"),
    )
    points = cloud.numpy(("x", "y", "z"))
    if len(points) != cloud.metadata.points:
        raise ValueError(f"it has {len(points):,} of its {cloud.metadata.points:,} points")
    return Shape(points, cloud.numpy(normal) if set(normal) <= set(cloud.fields) else None)


def _by_trimesh(path: Path, ending: str) -> Shape:
    import trimesh

    if ending == ".ply":  # trimesh's PointCloud would drop the normals.
        with path.open("rb") as file:
            found = trimesh.exchange.ply.load_ply(file, skip_materials=True, fix_texture=False)
        if "vertices" in found and (found.get("faces") is None or not len(found["faces"])):
            return Shape(found["vertices"], found.get("vertex_normals"))
    parts: Any = trimesh.load_scene(path, process=False, skip_materials=True).dump()
    meshes = [part for part in parts if len(getattr(part, "faces", []))]
    if not meshes:
        return Shape(np.concatenate([np.empty((0, 3)), *(part.vertices for part in parts)]))
    # trimesh joins vertices within 10⁻⁸ of each other, and glTF gives even a pore in metres.
    scale = 2.0 ** min(np.frexp(max(abs(mesh.vertices).max() for mesh in meshes))[1], 0)
    whole: Any = trimesh.util.concatenate(
        [trimesh.Trimesh(mesh.vertices / scale, mesh.faces) for mesh in meshes]
    )
    whole.merge_vertices()
    if not whole.is_winding_consistent:
        whole.fix_normals()
    return Shape(scale * np.array(whole.vertices), faces=np.array(whole.faces))
