"""Projections or ready-made sinograms in NumPy and MATLAB files."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tomo4d.errors import InputError, as_input_error
from tomo4d.io.scans.roles import places_by_name, role_of
from tomo4d.io.scans.scan import ROLES, Images, References, Role, Scan, check_stack
from tomo4d.io.scans.units import to_radians
from tomo4d.settings.tomography import ScanSettings

RANK = 4
SUFFIXES = (".npy", ".npz", ".mat")


def _load(path: Path) -> dict[str, np.ndarray]:
    with as_input_error(f"{path} is cut off or damaged"):
        if path.suffix.lower() == ".mat":
            from scipy.io import loadmat

            return {name: v for name, v in loadmat(path).items() if isinstance(v, np.ndarray)}
        loaded = np.load(path, mmap_mode="r")
        return {"data": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)


@dataclass(frozen=True)
class ArrayStack:
    files: tuple[Path, ...]
    name: str
    order: tuple[int, int, int]
    shape: tuple[int, int, int]
    dtype: np.dtype
    packed: tuple[int, int]

    def read(self, images: slice, rows: slice, out: np.ndarray) -> None:
        out[...] = _as_stack(_load(self.files[0])[self.name], self.order)[images, rows]


def _as_stack(array: np.ndarray, order: tuple[int, int, int]) -> np.ndarray:
    return (array[None] if array.ndim == 2 else array).transpose(order)


def _images(
    path: Path, arrays: dict[str, np.ndarray], name: str, order: tuple[int, int, int] = (0, 1, 2)
) -> Images:
    if name not in arrays:
        raise InputError(f"{path} has no array {name!r}. It has: {', '.join(arrays)}.")
    stack = _as_stack(arrays[name], order) if arrays[name].ndim in (2, 3) else arrays[name]
    check_stack(f"{path}: {name}", stack.shape, stack.dtype)
    packed = (1, 1) if isinstance(stack, np.memmap) else stack.shape[:2]
    return Images.of([ArrayStack((path,), name, order, stack.shape, stack.dtype, packed)])


def _named(path: Path, arrays: dict[str, np.ndarray], role: Role, sample: str = "") -> References:
    names = [
        n
        for n, array in arrays.items()
        if array.ndim > 1 < array.shape[-1] and role_of(n, sample) == role
    ]
    found = [(name, _images(path, arrays, name)) for name in names]
    places = places_by_name([name for name, images in found for _ in range(len(images))])
    return References(sum((images for _, images in found), Images()), places)


def references_in(path: Path, role: Role, name: str) -> Images:
    """The array `name`, or those that are named as `role`, or the only one."""
    arrays = _load(path)
    if name or len(arrays) == 1:
        return _images(path, arrays, name.strip("/") or next(iter(arrays)))
    return _named(path, arrays, role).images


def read(path: Path, settings: ScanSettings) -> list[Scan]:
    if path.suffix.lower() not in SUFFIXES or not path.is_file():
        return []
    arrays = _load(path)
    names = dict(settings.datasets)
    if missing := set(names.values()) - set(arrays):
        raise InputError(f"{path} has no array {missing.pop()!r}. It has: {', '.join(arrays)}.")
    stacks = [name for name, array in arrays.items() if np.squeeze(array).ndim > 1]
    stacks = [name for name in stacks if not role_of(name)] or stacks
    lists = [
        n
        for n, a in arrays.items()
        if np.squeeze(a).ndim == 1 and ("ang" in n.lower() or "theta" in n.lower())
    ]
    if "data" not in names and len(stacks) != 1:
        raise InputError(
            f"{path} holds {', '.join(arrays)}. Say which is which, with --datasets"
            " data=NAME,angles=NAME."
        )
    data, rotation = names.get("data") or stacks[0], names.get("angles") or next(iter(lists), None)
    shape, count = arrays[data].shape, arrays[rotation].size if rotation else None
    order = (1, 0, 2) if settings.sinograms or len(shape) == 2 else (0, 1, 2)
    if len(shape) == 2 and shape[1] == count != shape[0]:  # MATLAB users keep angles in columns.
        order = (2, 0, 1)
    scan = Scan(
        path,
        "MATLAB" if path.suffix.lower() == ".mat" else "NumPy",
        _images(path, arrays, data, order),
    )
    if rotation:
        scan.angles, scan.unit_guess = to_radians(arrays[rotation], rotation, path, settings)
    for role in ROLES:
        if role in names:
            scan.adopt(role, References(_images(path, arrays, names[role])))
        else:
            scan.adopt(role, _named(path, arrays, role, data))
    return [scan]
