"""The class or time point that an option names."""

from collections.abc import Sequence
from typing import Any

from tomo4d.errors import InputError


def class_index(classes: list[dict[str, Any]], given: str, option: str) -> int:
    """Among the `classes` of run.json, by name or else by value."""
    for field in "name", "value":
        if given in (known := [str(item[field]) for item in classes]):
            return known.index(given)
    listed = ", ".join(f"{item['name']} ({item['value']})" for item in classes)
    raise InputError(f"There is no class '{given}' for {option}. The classes are {listed}.")


def frame_index(frames: Sequence[int], given: int, option: str) -> int:
    """Where a time point is stored, from its own number."""
    if given not in frames:
        raise InputError(
            f"{option} {given} is not among the time points, {frames[0]} to {frames[-1]}."
        )
    return frames.index(given)
