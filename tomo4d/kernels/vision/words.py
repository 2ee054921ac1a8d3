"""Sentences as words, and how alike two are."""

import unicodedata
from collections import Counter
from collections.abc import Sequence

_OPENING, _CLOSING = "\"“‘'([¿¡", "\"”’')].,;:!?"


def words(sentence: str) -> list[str]:
    """Lower case, without the punctuation round them. Signs and decimal points stay."""
    parts = unicodedata.normalize("NFKC", sentence).lower().replace("’", "'").split()
    return [word for part in parts if (word := part.lstrip(_OPENING).rstrip(_CLOSING))]


def overlap(said: Sequence[str], true: Sequence[str]) -> float:
    """The F-measure of the words that they share, in any order."""
    return 2 * (Counter(said) & Counter(true)).total() / max(len(said) + len(true), 1)
