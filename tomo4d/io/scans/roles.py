"""The words that facilities use for flats and darks, in the names of files, folders and arrays."""

import re
from collections import Counter
from functools import lru_cache

import numpy as np

from tomo4d.io.scans.scan import Role

AFTER = np.iinfo(np.int32).max  # the place of a flat that follows the last projection


def _whole(words: str) -> str:
    return rf"(?<![a-z])(?:{words})(?![a-z])"


# These may also name a reference scan, or at some facilities the darks.
_UNSURE = _whole("refs?|bkg|bgd?|background|empty|blank|air")
_WORDS: dict[Role, str] = {
    "darks": "dark|drk|" + _whole("dfs?|dc|di|dar|dk"),
    "flats": "|".join(
        [
            "flat|white|bright|(?:open|empty|direct).?beam|bak_#",
            _whole("ffs?|obs?|ref_?hst|gain|izero|io"),
            _UNSURE,
        ]
    ),
}
_QUALIFIERS = r"fields?|images?|frames?|current|before|after|pre|post|start|end|final|beam|hst|s"


def name_pattern(name: str) -> str:
    """In lower case, with words set apart, and # for each number."""
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).casefold()
    name = re.sub(r"(?<![a-z\d])i0(?!\d)", "izero", name)
    return re.sub(r"(?:(?<![a-z\d])[-+])?\d+(?:[.,]\d+|p\d+(?=_?deg))?", "#", name)


def role_of(name: str, sample: str = "") -> Role | None:
    """A word that is also in the `sample`'s own name does not count."""
    return _role_of(name_pattern(name), name_pattern(sample))


@lru_cache(maxsize=256)  # The thousands of names in a folder have only a few patterns.
def _role_of(name: str, sample: str) -> Role | None:
    for role, words in _WORDS.items():
        if Counter(re.findall(words, name)) - Counter(re.findall(words, sample)):
            return role
    return None


def is_unsure(name: str, sample: str = "") -> bool:
    """Whether it says flats only by a word that has other meanings."""
    sure = role_of(re.sub(_UNSURE, "", name_pattern(name)), sample)
    return role_of(name, sample) == "flats" and sure is None


def names_only(name: str, role: Role, sample: str) -> bool:
    """Whether a name says `role`, and adds no word to the `sample`'s as `white_sand` would."""
    rest = re.sub(_WORDS[role], " ", name_pattern(name))
    own, shared = (set(re.findall(r"[^\W\d_]+", text)) for text in (rest, name_pattern(sample)))
    plain = all(re.fullmatch(f"(?:{_QUALIFIERS})+", word) for word in own - shared)
    return plain and role_of(name, sample) == role


def numbers_in(name: str) -> list[int]:
    return [
        int(digits) for digits in re.findall(r"\d+", re.sub(r"(?i)(?<![a-z\d])i0(?!\d)", "", name))
    ]


def places_by_name(names: list[str]) -> np.ndarray | None:
    """0 or `AFTER` for each, if the names tell flats after the scan from flats before it."""
    late = np.array(
        [bool(re.search(r"after|post|(?<![a-z])end|final", name_pattern(n))) for n in names]
    )
    return late * AFTER if late.any() and not late.all() else None
