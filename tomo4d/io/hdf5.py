"""Opening HDF5 files without blocking their writer, and without trusting their links."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import h5py
import hdf5plugin  # noqa: F401  (registers the bitshuffle, LZ4, Blosc and Zstandard filters)
import numpy as np

from tomo4d.errors import InputError, UnfinishedError

SUFFIXES = (".h5", ".hdf5", ".hdf", ".nxs", ".nx", ".nxs5", ".he5")
_LOCKS = Path("/proc/locks")  # Reading it takes no lock, but it lists only this machine's.
MAX_DEPTH = 16
MAX_OBJECTS = 200_000
# No chunk cache: HDF5 then reads only the wanted rows of an uncompressed chunk. The second way
# opens a file that a SWMR writer holds, and the last one a file that this process already has open.
_WAYS: tuple[dict[str, Any], ...] = ({"locking": False}, {"locking": False, "swmr": True}, {})


def is_hdf5(path: Path) -> bool:
    return path.is_file() and (path.suffix.lower() in SUFFIXES or h5py.is_hdf5(path))


@contextmanager
def open_hdf5(path: Path) -> Iterator[h5py.File]:
    errors = []
    for way in _WAYS:
        try:
            file = h5py.File(path, "r", rdcc_nbytes=0, **way)
            break
        except OSError as error:
            errors.append(str(error))
            if "already open" not in errors[-1] and "flag" not in errors[-1]:
                raise _why_unreadable(path, errors[0]) from None
    else:
        raise _why_unreadable(path, errors[0])
    with file:
        try:
            yield file
        except (OSError, RuntimeError, KeyError) as error:
            raise InputError(f"{path} is damaged or still being written: {error}") from None


def _why_unreadable(path: Path, error: str) -> InputError:
    if "already open" in error:
        return UnfinishedError(f"{path} is still being written, or its writer did not close it.")
    if "truncated" in error:
        return UnfinishedError(
            f"{path} is cut off: it is still being written, or its copy did not finish."
        )
    return InputError(f"{path} cannot be read as HDF5: {error}")


def has_writer(path: Path) -> bool:
    """Newer files, and all SWMR ones, are marked while open. For older ones there is only the lock."""
    status = path.stat()
    held = f" {os.major(status.st_dev):02x}:{os.minor(status.st_dev):02x}:{status.st_ino} "
    locks = _LOCKS.read_text().splitlines() if _LOCKS.exists() else []
    if any(held in lock and " WRITE " in lock for lock in locks):
        return True
    try:
        h5py.File(path, "r", locking=False).close()
    except OSError as error:
        return "already open for write" in str(error)
    return False


def can_follow(path: Path) -> bool:
    """Whether a SWMR writer has it open."""
    with suppress(InputError, OSError):
        if path.suffix.lower() in SUFFIXES and has_writer(path):
            with open_hdf5(path) as file:
                return bool(file.swmr_mode)
    return False


def require(group: h5py.Group, name: str) -> h5py.Dataset:
    """The dataset, or an error that names the file that a broken link needs."""
    found = group.get(name)
    if isinstance(found, h5py.Dataset):
        return found
    where, parts = (
        f"{group.file.filename}: {group.name.rstrip('/')}/{name.lstrip('/')}",
        name.split("/"),
    )
    for _ in range(MAX_DEPTH):
        steps = ("/".join(parts[:end]) for end in range(1, len(parts) + 1))
        broken = next((step for step in steps if step and group.get(step) is None), None)
        link = group.get(broken, getlink=True) if broken else None
        if isinstance(link, h5py.ExternalLink):
            raise InputError(f"{where} links to {link.path} in {link.filename}, which is missing.")
        if not isinstance(link, h5py.SoftLink):
            break
        parts = link.path.split("/")
    raise InputError(f"{where} is not a dataset.")


def backing(dataset: h5py.Dataset, depth: int = 0) -> tuple[list[Path], tuple[int, ...] | None]:
    """The files that hold a dataset's values, and its chunk shape if it is compressed.

    HDF5 fills in zeros for a virtual dataset's missing source and says nothing, so each is checked.
    """
    path = Path(dataset.file.filename).resolve()
    if not dataset.is_virtual:
        plist = dataset.id.get_create_plist()
        for code in (plist.get_filter(index)[0] for index in range(plist.get_nfilters())):
            if not h5py.h5z.filter_avail(code):
                raise InputError(
                    f"{path} is compressed with HDF5 filter {code}, which is not installed."
                )
        outside = [path.parent / name for name, _, _ in dataset.external or []]
        return [path, *outside], dataset.chunks if plist.get_nfilters() else None
    if depth >= MAX_DEPTH:
        raise InputError(f"{path} nests virtual datasets more than {MAX_DEPTH} deep.")
    files, chunks = [path], None
    for name, inner in dict.fromkeys((s.file_name, s.dset_name) for s in dataset.virtual_sources()):
        places = [path] if name == "." else [path.parent / name, path.parent / Path(name).name]
        place = next((place for place in places if place.is_file()), None)
        if place is None:
            raise InputError(f"{path} takes its images from {name}, which is missing.")
        with open_hdf5(place) as file:
            more, packed = backing(require(file, inner), depth + 1)
        files, chunks = files + more, chunks or packed
    return list(dict.fromkeys(files)), chunks


def walk(
    root: h5py.Group, deepest: int = MAX_DEPTH
) -> Iterator[tuple[str, h5py.Group | h5py.Dataset]]:
    """Every object with its path from `root`, shallowest first. Unlike `visit`, it follows links."""
    level, seen, count = [("", root)], {root.id}, 0
    for _ in range(deepest):
        below = []
        for prefix, group in level:
            count += len(group)
            if count > MAX_OBJECTS:
                raise InputError(
                    f"{root.file.filename} has over {MAX_OBJECTS:,} objects. Name the ones to use"
                    " with --datasets."
                )
            for name in group:
                child = group.get(name)
                if isinstance(child, h5py.Group) and child.id not in seen:
                    seen.add(child.id)
                    below.append((f"{prefix}{name}/", child))
                    yield prefix + name, child
                elif isinstance(child, h5py.Dataset):
                    yield prefix + name, child
        level = below


def stacks(file: h5py.File) -> dict[str, h5py.Dataset]:
    """The datasets that could hold images, by their paths, shallowest first."""
    return {name: item for name, item in walk(file) if getattr(item, "ndim", 0) > 1}


def text(value: Any) -> str:
    """A string attribute or dataset, however it was stored."""
    if isinstance(value, h5py.Dataset):
        value = value[()] if value.size == 1 else ""
    if isinstance(value, np.ndarray):
        value = value.flat[0] if value.size else ""
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value or "")


def axis_names(dataset: h5py.Dataset, *plots: h5py.Group) -> list[str] | None:
    """A name for each axis, in lower case, with '' for an unnamed one.

    They come from Data Exchange's `axes`, ilastik's `axistags`, HDF5's dimension labels and scales,
    or the `axes` of an NXdata group that holds the dataset: its own, or one of `plots`.
    """

    def listed(value: Any) -> list[str]:
        words = [text(item) for item in np.ravel(value)]
        words = re.split(r"\s*[:,]\s*|\s+", words[0].strip("[] ")) if len(words) == 1 else words
        return list(words[0]) if len(words) == 1 and len(words[0]) == dataset.ndim else words

    found = [listed(dataset.attrs.get("axes", ""))]
    with suppress(ValueError, KeyError, TypeError):
        found.append([axis["key"] for axis in json.loads(text(dataset.attrs["axistags"]))["axes"]])
    with suppress(RuntimeError, ValueError, KeyError):  # A scale may be a dangling reference.
        found.append([d.label or (Path(d[0].name).name if len(d) else "") for d in dataset.dims])
    for group in dataset.parent, *plots:
        if (
            "axes" in group.attrs
            and group.get(text(group.attrs.get("signal")) or "data") == dataset
        ):
            found.append(listed(group.attrs["axes"]))
    cleaned = ([name.casefold().strip(". ") for name in names] for names in found)
    return next((names for names in cleaned if len(names) == dataset.ndim and any(names)), None)
