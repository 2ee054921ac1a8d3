"""The blocks of `measure` on arrays in memory, with slabs of any depth."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from tomo4d.io.files import read_arrays
from tomo4d.io.object_maps import ObjectMap
from tomo4d.kernels.arrays import batches
from tomo4d.kernels.objects.spacing import spacing_of
from tomo4d.kernels.scanned import ScannedField
from tomo4d.tasks import objects
from tomo4d.tasks.blocks import Permit
from tomo4d.tasks.sample import Coded


class InMemory:
    def __init__(self, volume, depth):
        self.volume, self.shape, self.depth = volume, (1, *volume.shape), depth
        self.slabs = batches(len(volume), depth)

    def read(self, t, z):
        return self.volume[z]


class Found(NamedTuple):
    totals: dict
    shapes: dict
    map: ObjectMap

    @property
    def numbers(self):
        return self.map.planes(slice(0, self.totals["planes"])).volume(np.int32)


def find(
    folder,
    volume,
    depth,
    split=(),
    air=None,
    grey=None,
    sides=(1, 1, 1),
    field=None,
    classes=None,
    **options,
):
    labels, classes = InMemory(volume, depth), classes or max(int(volume.max()) + 1, 2)
    usual = {"split_depth": 1.5, "connectivity": "6", "min_voxels": 1, "most": 10**7}
    usual["spacing"], field = spacing_of(sides), field or ScannedField(volume.shape[1:])
    finding = objects.Finding(tuple(c in split for c in range(classes)), **usual | options)
    coded, permit = Coded(labels, field, 0, tuple(range(classes)), air), Permit(Path(folder))
    runs, arrays = folder / "map.zip", folder / "shapes.npz"
    grey = None if grey is None else InMemory(grey, depth)
    totals = objects.count(coded, objects.Beside(grey=grey), finding, runs, permit).result
    objects.describe(labels, field, finding.spacing, runs, None, [0, 0, 0], arrays, permit)
    return Found(totals | {"planes": len(volume)}, read_arrays(arrays), ObjectMap(runs, labels))


def ball(shape, center, radius):
    z, y, x = (
        axis - at for axis, at in zip(np.ogrid[tuple(map(slice, shape))], center, strict=True)
    )
    return z * z + y * y + x * x < radius**2
