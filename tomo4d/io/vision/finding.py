"""Finding images, and the files that go with each."""

import glob
import os
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from functools import cache
from pathlib import Path

from natsort import natsorted

from tomo4d.errors import InputError
from tomo4d.io.vision.idx import is_idx
from tomo4d.io.vision.images import IMAGES

MAX_FILES = 200_000
IMAGE_FOLDERS = ("images", "color", "colour", "rgb")
# Each names a folder beside the images' own, or ends the name of a file beside its image.
DEPTH, MASK = ("depth", "depths"), ("mask", "masks", "gt")
_NO_CLASS = (*IMAGE_FOLDERS, "unlabelled", "unlabeled")
_LEVELS_UP = 3


def _stem(path: Path, roles: Sequence[str] = ()) -> str:
    stem = path.stem.lower()
    return next((stem[: -len(r) - 1] for r in roles if stem.endswith((f"_{r}", f"-{r}"))), stem)


def is_called_gt(mask: Path, image: Path) -> bool:
    """And not a mask: by its name's ending, or by a folder that is not the image's too."""
    own = mask.relative_to(os.path.commonpath([mask, image]))
    return _stem(mask, ["gt"]) != _stem(mask) or "gt" in map(str.lower, own.parts)


def plain_path(location: str) -> Path:
    """Absolute and without "..", but a link keeps its own name and neighbours."""
    return Path(os.path.normpath(Path(location).expanduser().absolute()))


def _is_hidden(name: str) -> bool:
    return name.startswith((".", "__MACOSX"))


def is_result(path: Path) -> bool:
    return (path / "volumes.ome.zarr").is_dir()


def _walk(folder: Path, suffixes: Collection[str], containers: bool) -> Iterator[Path]:
    """It passes over masks, depth maps and the pictures that tomo4d wrote."""
    if containers and (result := next(filter(is_result, [folder, folder.parent]), None)):
        if folder.name.endswith(".ome.zarr"):
            raise InputError(f"Name the result itself, {result}, and choose with --volume.")
        if folder == result:
            yield result
            return
    seen = {folder.resolve()}
    for root, folders, names in os.walk(folder, followlinks=True):
        here, roles = Path(root), {*DEPTH, *MASK}
        if not any(name.lower() in IMAGE_FOLDERS for name in folders):
            roles.remove("mask")  # Among other folders it is a class.
        if containers:
            yield from filter(is_result, (here / n for n in folders if not _is_hidden(n)))
            yield from filter(is_idx, (here / n for n in names if not _is_hidden(n)))
        folders[:] = [
            name
            for name in folders
            if not (_is_hidden(name) or name.lower() in roles or (here / name / ".tomo4d").exists())
            and (here / name).resolve() not in seen
        ]
        seen.update((here / name).resolve() for name in folders)
        files = [
            here / n for n in names if Path(n).suffix.lower() in suffixes and not _is_hidden(n)
        ]
        yield from without_companions(files)


def without_companions(files: list[Path]) -> list[Path]:
    stems = {(file.parent, _stem(file)) for file in files}
    return [
        file
        for file in files
        if (bare := _stem(file, DEPTH + MASK)) == _stem(file) or (file.parent, bare) not in stems
    ]


def find_files(
    locations: Sequence[str], suffixes: Collection[str], containers: bool = False
) -> list[Path]:
    """A file that is named is taken whatever it is. Folders and globs give those with `suffixes`.

    `containers` are tomo4d's results and IDX files, which hold many images each.
    """
    found: list[Path] = []
    for location in locations:
        path = plain_path(location)
        matches = [path] if path.exists() else list(map(Path, glob.glob(str(path), recursive=True)))  # noqa: PTH207
        if not matches:
            raise InputError(f"{location} does not exist.")
        files = without_companions(
            [m for m in matches if m.is_file() and (m == path or m.suffix.lower() in suffixes)]
        )
        for folder in filter(Path.is_dir, matches):
            for file in _walk(folder, suffixes, containers):
                files.append(file)
                if len(found) + len(files) > MAX_FILES:
                    raise InputError(f"{location} holds over {MAX_FILES:,} images. Take fewer.")
        if not files:
            raise InputError(f"{location} holds no images.")
        found += natsorted(files, key=str)
    return list(dict.fromkeys(found))


def class_of(image: Path, data: Path) -> str:
    """The name of its folder, unless that is where all the images are."""
    is_common = data in (image, image.parent) or image.parent.name.lower() in _NO_CLASS
    return "" if is_common else image.parent.name


def output_names(
    files: Sequence[Path], reserved: Collection[str], maps: Collection[str] = ()
) -> list[str]:
    """Each file's stem. Where two share one, their folders and then their endings tell them apart.

    A name also takes NAME.MAP for each of the `maps` that are written beside it.
    """
    alike = defaultdict(list)
    for file in files:
        alike[_folded(file.stem)].append(file)
    names = {}
    for stem, group in alike.items():
        common = Path(os.path.commonpath([file.parent for file in group]))
        longer = {f: "-".join([*f.parent.relative_to(common).parts, f.stem]) for f in group}
        counts = Counter(map(_folded, longer.values()))
        for file, name in longer.items():
            is_clear = counts[_folded(name)] == 1 and (name != file.stem or stem not in reserved)
            names[file] = name if is_clear else f"{name}-{file.suffix[1:]}"
    taken, endings = set(reserved), ["", *(f".{name}" for name in maps)]
    for file in sorted(files, key=lambda file: (names[file] != file.stem, len(file.stem))):
        while taken & (wanted := {_folded(names[file] + ending) for ending in endings}):
            names[file] += "-again"
        taken |= wanted
    return [names[file] for file in files]


def _folded(name: str) -> str:
    """As the file systems compare it that ignore case, and how an accent is encoded."""
    return unicodedata.normalize("NFD", name).casefold()


class Neighbours:
    """Looks around images, and lists each folder once."""

    def __init__(self) -> None:
        self._entries = cache(self._list)
        self._by_stem = cache(self._maps)

    @staticmethod
    def _list(folder: Path) -> dict[str, Path]:
        try:
            return {entry.name.lower(): entry for entry in sorted(folder.iterdir())}
        except OSError:
            return {}

    def _maps(self, folder: Path) -> dict[str, Path]:
        entries = self._entries(folder).values()
        return {
            _stem(entry): entry for entry in entries if entry.suffix.lower() in IMAGES | {".npy"}
        }

    def nearest(self, image: Path, names: Sequence[str]) -> Path | None:
        """A file with one of these names, in the image's folder or in those just above it."""
        for folder in image.parents[:_LEVELS_UP]:
            for name in names:
                if found := self._entries(folder).get(name):
                    return found
        return None

    def companion(self, image: Path, roles: Sequence[str]) -> Path | None:
        stem = _stem(image)
        marked = [f"{stem}{mark}{role}" for role in roles for mark in "_-"]
        places = [(image.parent, marked)]
        for level, folder in enumerate(image.parents[:_LEVELS_UP]):
            within = image.parent.relative_to(folder).parts[1:] if level else ()
            for home in filter(None, map(self._entries(folder).get, roles)):
                places += [(place, [stem, *marked]) for place in (home.joinpath(*within), home)]
        found = (self._by_stem(place).get(name) for place, names in places for name in names)
        return next((file for file in found if file and file != image), None)


def pair_by_name(images: Sequence[Path], maps: Sequence[Path]) -> dict[Path, Path]:
    """Of several depth maps with an image's name, it gets the one whose path is most like its own."""
    named = defaultdict(list)
    for file in maps:
        named[_stem(file, DEPTH)].append(file)
    return {
        image: max(alike, key=lambda file: len(set(file.parts) & set(image.parts)))
        for image in images
        if (alike := named.get(_stem(image, IMAGE_FOLDERS)))
    }
