"""Mesh files, and the time series that ParaView opens."""

import base64
from collections.abc import Sequence
from pathlib import Path
from xml.etree.ElementTree import Element, ElementTree, SubElement, indent

import numpy as np

from tomo4d.io.files import replacing
from tomo4d.kernels.meshing.geometry import Mesh

_VTK = {"version": "1.0", "byte_order": "LittleEndian", "header_type": "UInt64"}


def upright(unit: str | None) -> np.ndarray:
    """From a volume's coordinates, where z points down, to glTF's, which are metres with Y up."""
    scale = 1e-6 if unit == "micrometer" else 1.0
    return np.array([[scale, 0, 0, 0], [0, 0, -scale, 0], [0, scale, 0, 0], [0, 0, 0, 1]])


def write_mesh(
    paths: list[Path], mesh: Mesh, name: str, colour: tuple[int, ...], to_gltf: np.ndarray | None
) -> None:
    """In the format of each path's ending. glTF also holds the name, the colour and the transform."""
    import trimesh

    normals = mesh.normals
    for path in paths:
        with replacing(path) as partial:
            if path.suffix == ".vtp":
                _write_xml(partial, _poly_data(mesh, normals))
                continue
            shape = trimesh.Trimesh(
                *mesh, vertex_normals=normals, metadata={"name": name}, process=False
            )
            if path.suffix == ".glb":
                linear = [(part / 255) ** 2.2 for part in colour]
                matt = trimesh.visual.material.PBRMaterial(
                    baseColorFactor=[*linear, 1.0], metallicFactor=0.0, roughnessFactor=0.7
                )
                shape.visual = trimesh.visual.TextureVisuals(material=matt)
                scene = trimesh.Scene()
                scene.add_geometry(shape, geom_name=name, transform=to_gltf)
                scene.export(partial)
            else:
                shape.export(partial)


def write_series(path: Path, files: list[Path], times: Sequence[float]) -> None:
    """A .pvd file, which refers to .vtp files below its folder."""
    root = Element("VTKFile", _VTK, type="Collection")
    collection = SubElement(root, "Collection")
    for file, time in zip(files, times, strict=True):
        name = file.relative_to(path.parent).as_posix()
        SubElement(collection, "DataSet", timestep=str(time), part="0", file=name)
    with replacing(path) as partial:
        _write_xml(partial, root)


def _poly_data(mesh: Mesh, normals: np.ndarray) -> Element:
    root, count = Element("VTKFile", _VTK, type="PolyData"), len(mesh.faces)
    sizes = {"NumberOfPoints": str(len(mesh.vertices)), "NumberOfPolys": str(count)}
    piece = SubElement(SubElement(root, "PolyData"), "Piece", sizes)
    _add_array(SubElement(piece, "PointData", Normals="Normals"), "Normals", normals, "Float32")
    _add_array(SubElement(piece, "Points"), "Points", mesh.vertices, "Float32")
    polygons = SubElement(piece, "Polys")
    _add_array(polygons, "connectivity", mesh.faces.ravel(), "Int32")
    _add_array(polygons, "offsets", 3 * np.arange(1, count + 1), "Int32")
    return root


def _add_array(parent: Element, name: str, values: np.ndarray, kind: str) -> None:
    data = values.astype(np.dtype(kind.lower()).newbyteorder("<")).tobytes()
    array = SubElement(parent, "DataArray", type=kind, Name=name, format="binary")
    array.set("NumberOfComponents", "3" if values.ndim == 2 else "1")
    array.text = base64.b64encode(len(data).to_bytes(8, "little") + data).decode()


def _write_xml(path: Path, root: Element) -> None:
    indent(root)
    ElementTree(root).write(path, encoding="utf-8", xml_declaration=True)
