"""Telling projections from flats, darks and stray files by their names."""

import re
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np
from natsort import natsorted, ns

from tomo4d.errors import InputError
from tomo4d.io.scans.roles import is_unsure, name_pattern, places_by_name, role_of


class Sorted(NamedTuple):
    projections: list[Path]
    flats: list[Path]
    darks: list[Path]
    strays: list[Path]


def in_order(paths: list[Path]) -> list[Path]:
    """Natural order: img_2 before img_10, whatever the case."""
    return natsorted(paths, key=str, alg=ns.IGNORECASE | ns.PATH)


def sort_files(paths: list[Path], root: Path) -> Sorted:
    """The projections are the largest family of names that differ only in their numbers."""
    families = defaultdict(list)
    for path in in_order(paths):
        families[name_pattern(str(path.relative_to(root).with_suffix("")))].append(path)

    def likelihood(name: str) -> tuple[bool, int, bool, int]:
        plain, size = role_of(name) is None, len(families[name])
        return plain and size > 3, size if size > 3 else 0, plain, families[name][0].stat().st_size

    main = max(families, key=likelihood)
    found = Sorted(families.pop(main), [], [], [])
    doubtful: list[Path] = []
    for name, members in families.items():
        role = role_of(name, main)
        if role is None and re.sub("[-+]", "", name) == re.sub("[-+]", "", main):
            raise InputError(
                f"The images in {root} have signed numbers, like {members[0].name}, so their order "
                "is unclear. Number them from 0 in the order in which they were taken."
            )
        unsure = is_unsure(name, main)
        if unsure and len(members) >= max(len(found.projections) // 2, 50):
            role = None
        if role is None and len(members) > max(len(found.projections) // 4, 3):
            raise InputError(
                f"{root} holds two sets of images, like {found.projections[0].name} and"
                f" {members[0].name}. Give a quoted glob for the projections, with --flats and"
                " --darks."
            )
        getattr(found, role or "strays").extend(members)
        doubtful += members * unsure
    if doubtful and not found.darks and len(doubtful) < len(found.flats):
        raise InputError(
            f"{root} has flats, and no darks unless {doubtful[0].name} is one. Say which are which,"
            " with --flats and --darks."
        )
    return found


def numbers(paths: list[Path]) -> np.ndarray | None:
    """The one number that runs through the names, if there is just one."""
    table = [re.findall(r"\d+", path.stem) for path in paths]
    if len({len(row) for row in table}) != 1:
        return None
    columns = [[int(cell) for cell in column] for column in zip(*table, strict=True)]
    varying = (
        [column for column in columns if len(set(column)) > 1] if len(paths) > 1 else columns[-1:]
    )
    return np.array(varying[0]) if len(varying) == 1 and max(varying[0]) < 2**62 else None


def flat_places(flats: list[Path], counter: np.ndarray | None) -> np.ndarray | None:
    """For each flat, the projections taken before it: from its name, or from their `counter`."""
    if (named := places_by_name([f"{path.parent.name} {path.stem}" for path in flats])) is not None:
        return named
    # ESRF's refHST0900 and ref0003_0900 were taken at projection 900.
    stated = [re.search(r"(?i)ref(?:hst|\d+_)(\d+)$", path.stem) for path in flats]
    if all(stated):
        return np.array([int(found[1]) for found in stated if found])
    if counter is None or (own := numbers(flats)) is None or np.isin(own, counter).any():
        return None
    return np.searchsorted(counter, own)
