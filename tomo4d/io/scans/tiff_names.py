"""Telling projections from flats, darks and stray files by their names."""

import re
from collections import Counter, defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np
from natsort import natsorted, ns

from tomo4d.errors import InputError

_WORDS = {
    "flats": r"flat|white|bright|open.?beam|bak_#|(?<![a-z])(ff|ob|refhst|gain)(?![a-z])|(?<![a-z])ref_?#$",
    "darks": r"dark|drk|(?<![a-z])(df|dc|di)(?![a-z])",
}


class Sorted(NamedTuple):
    projections: list[Path]
    flats: list[Path]
    darks: list[Path]
    strays: list[Path]


def in_order(paths: list[Path]) -> list[Path]:
    """Natural order: img_2 before img_10, whatever the case."""
    return natsorted(paths, key=str, alg=ns.IGNORECASE | ns.PATH)


def _pattern(path: Path, root: Path) -> str:
    return re.sub(r"\d+", "#", str(path.relative_to(root).with_suffix("")).casefold())


def role_of(name: str, sample: str = "") -> str | None:
    """'darks' or 'flats'. A word that is also in the `sample`'s own name does not count."""
    for role in "darks", "flats":
        own, shared = (
            Counter(m[0] for m in re.finditer(_WORDS[role], text)) for text in (name, sample)
        )
        if own - shared:
            return role
    return None


def sort_files(paths: list[Path], root: Path) -> Sorted:
    """The projections are the largest family of names that differ only in their numbers."""
    families = defaultdict(list)
    for path in in_order(paths):
        families[_pattern(path, root)].append(path)

    def likelihood(name: str) -> tuple[bool, int, bool, int]:
        plain, size = role_of(name) is None, len(families[name])
        return plain and size > 3, size if size > 3 else 0, plain, families[name][0].stat().st_size

    main = max(families, key=likelihood)
    found = Sorted(families.pop(main), [], [], [])
    for name, members in families.items():
        role = role_of(name, main)
        if role is None and re.sub("[-+]", "", name) == re.sub("[-+]", "", main):
            raise InputError(
                f"The images in {root} have signed numbers, like {members[0].name}, so their order "
                "is unclear. Number them from 0 in the order in which they were taken."
            )
        if role is None and len(members) > max(len(found.projections) // 4, 3):
            raise InputError(
                f"{root} holds two sets of images, like {found.projections[0].name} and"
                f" {members[0].name}. Give a quoted glob for the projections, with --flats and"
                " --darks."
            )
        getattr(found, role or "strays").extend(members)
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


def flat_places(flats: list[Path], projections: list[Path]) -> np.ndarray | None:
    """For each flat, the projections taken before it: from shared numbering, or from its name."""
    names = [f"{path.parent.name} {path.stem}".casefold() for path in flats]
    late = np.array([bool(re.search(r"after|post|(?<![a-z])end|final", name)) for name in names])
    if late.any() and not late.all():
        return late * len(projections)
    own, theirs = numbers(flats), numbers(projections)
    if own is None or theirs is None or np.isin(own, theirs).any():
        return None
    return np.searchsorted(theirs, own)
