"""An XDMF file, through which ParaView opens an exported HDF5 file as a time series."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, SubElement, indent, tostring

import numpy as np

from tomo4d.io.exports import Part
from tomo4d.io.files import write_text

_KINDS = {"f": "Float", "i": "Int", "u": "UInt"}


def _listed(numbers: Any) -> str:
    return " ".join(map(str, np.ravel(numbers).tolist()))


def _numbers(parent: Element, values: Any) -> None:
    SubElement(parent, "DataItem", Dimensions=_listed(np.shape(values))).text = _listed(values)


def write_xdmf(path: Path, parts: Sequence[Part], hdf5: str) -> None:
    """`parts` are series on one grid. Each voxel is a point, as in the meshes' coordinates."""
    first, root = parts[0], Element("Xdmf", Version="2.0")
    sides = first.shape[1:]
    series = SubElement(
        SubElement(root, "Domain"), "Grid", GridType="Collection", CollectionType="Temporal"
    )
    for index, time in enumerate(first.times or first.frames):
        grid = SubElement(series, "Grid", Name="volume")
        SubElement(grid, "Time", Value=str(time))
        SubElement(grid, "Topology", TopologyType="3DCoRectMesh", Dimensions=_listed(sides))
        geometry = SubElement(grid, "Geometry", GeometryType="ORIGIN_DXDYDZ")
        _numbers(geometry, [values[0] for values in first.positions.values()])
        _numbers(geometry, first.image.scale[1:])
        for part in parts:
            dtype = np.dtype(part.dtype)
            kind = {"uint8": "UChar", "int8": "Char"}.get(dtype.name, _KINDS[dtype.kind])
            about = {"NumberType": kind, "Precision": str(dtype.itemsize)}
            values = SubElement(grid, "Attribute", Name=part.name, Center="Node")
            slab = SubElement(
                values, "DataItem", about, ItemType="HyperSlab", Dimensions=_listed(sides)
            )
            _numbers(slab, [(index, 0, 0, 0), (1, 1, 1, 1), (1, *sides)])
            whole = SubElement(
                slab, "DataItem", about, Format="HDF", Dimensions=_listed(part.shape)
            )
            whole.text = f"{hdf5}:/{part.name}"
    indent(root)
    write_text(path, tostring(root, "unicode", xml_declaration=True))
