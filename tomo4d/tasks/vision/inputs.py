"""From what the user names to a task's items: files, the images in IDX files, and slices."""

from pathlib import Path
from typing import Any

from tomo4d.errors import InputError
from tomo4d.io.vision import idx
from tomo4d.io.vision.finding import MAX_FILES, class_of, find_files, is_result, plain_path
from tomo4d.io.vision.images import IMAGES, VIDEOS
from tomo4d.io.vision.sources import File, Source
from tomo4d.settings.base import span
from tomo4d.settings.vision import Predict, Train
from tomo4d.tasks.vision.gathering import Gathering, Item
from tomo4d.tasks.vision.slices import slices_of


def gather(settings: Any, learns_from_videos: bool) -> Gathering:
    data, notes = None, []
    if isinstance(settings, Predict):
        paths = find_files(settings.inputs, IMAGES | VIDEOS, containers=True)
    else:
        if not (data := plain_path(settings.data)).is_dir():
            raise InputError(f"DATA must be a folder, and {settings.data} is not one.")
        suffixes = IMAGES | VIDEOS if learns_from_videos else IMAGES
        paths = find_files([settings.data], suffixes, containers=True)
    if isinstance(settings, Train) and (kept := [p for p in paths if not idx.is_test_set(p)]):
        notes = [f"{path.name} is left for `evaluate`." for path in filter(idx.is_test_set, paths)]
        paths = kept
    if (settings.slices or settings.volume or settings.axis != "z") and not any(
        map(is_result, paths)
    ):
        raise InputError(
            "--slices, --axis and --volume choose from a tomo4d result, and none was given. For the"
            " pages of a stack, use --frames."
        )
    items = list[Item]()
    for path in paths:
        label = class_of(path, data) if data else ""
        items += [Item(source, own or label) for source, own in _sources(path, settings)]
        if len(items) > MAX_FILES:
            raise InputError(f"There are over {MAX_FILES:,} images. Take fewer.")
    found = Gathering(settings, _once_each(items))
    found.notes += notes
    return found


def _once_each(items: list[Item]) -> list[Item]:
    """An IDX file often lies beside its packed copy, and their images have the same names."""
    named: dict[Path, Item] = {}
    for item in items:
        first = named.setdefault(item.path, item)
        if first is not item and first.source.identity() != item.source.identity():
            raise InputError(
                f"{first.source.files[0]} and {item.source.files[0]} hold different images that"
                f" would both be called {item.path.name}. Rename one of the files."
            )
        named[item.path] = first if first.label else item
    return list(named.values())


def _sources(path: Path, settings: Any) -> list[tuple[Source, str]]:
    if idx.is_idx(path):
        return idx.unpack(path)
    if is_result(path):
        return [(each, "") for each in slices_of(path, settings)]
    return [(File(path, File.chosen[span(settings.frames or ":", stepped=True)]), "")]
