"""Which axis of a stored array counts the images, the rows, the columns and the time points."""

import re
from collections.abc import Sequence

from tomo4d.errors import InputError

IMAGE, ROW, COLUMN, TIME = range(4)
_WORDS = {
    IMAGE: r"theta|angle|omega|^phi$|(^|_)rot|^proj",
    ROW: r"^(det(ector)?_?|pixel_?)?y(_?pixels?(_offset)?)?$|^(rows?|slices?)$",
    COLUMN: r"^(det(ector)?_?|pixel_?)?x(_?pixels?(_offset)?)?$|^col(umn)?s?$",
}
_TIME = r"^t$|time|scan|repeat|cycle"
_NOT_TIME = r"^c$|channel|energy|wavelength|^tof$|flight|height|translation|distance"


def axis_roles(
    source: object,
    shape: Sequence[int],
    names: Sequence[str] | None,
    log_shape: Sequence[int] = (),
) -> tuple[int, ...]:
    """`IMAGE`, `ROW`, `COLUMN` or `TIME` for each axis. `log_shape` is that of a log of the images.

    Axes that are not named take the remaining roles in the usual order.
    """
    names = list(names or [""] * len(shape))
    if "z" in names and "y" in names and "x" not in names:  # The laboratory's, with z upwards.
        names = [{"z": "y", "y": "x"}.get(name, name) for name in names]
    roles: dict[int, int] = {}
    for role, words in _WORDS.items():
        if len(named := [a for a, name in enumerate(names) if re.search(words, name)]) == 1:
            roles[named[0]] = role
    if len(shape) == 2:
        missing = ROW if IMAGE in roles.values() else IMAGE
        left = [role for role in (IMAGE, ROW, COLUMN) if role != missing]
    else:
        left = [IMAGE, ROW, COLUMN]
        roles |= dict.fromkeys(_time_axes(source, shape, names, roles, log_shape), TIME)
    remaining = iter([role for role in left if role not in roles.values()])
    return tuple(roles[axis] if axis in roles else next(remaining) for axis in range(len(shape)))


def _time_axes(
    source: object,
    shape: Sequence[int],
    names: list[str],
    roles: dict[int, int],
    log_shape: Sequence[int],
) -> list[int]:
    """The axes beyond three. At most one is longer than 1."""
    free = [axis for axis in range(len(shape)) if axis not in roles]
    for axis in free:
        if len(shape) > 3 and shape[axis] > 1 and re.search(_NOT_TIME, names[axis]):
            raise InputError(
                f"{source} has {shape[axis]} scans along its axis '{names[axis]}', which are not"
                " time points. Save the one that is wanted."
            )
    named = [axis for axis in free if re.search(f"{_TIME}|{_NOT_TIME}", names[axis])]
    extra = list(dict.fromkeys(named + [a for a in free if shape[a] == 1]))[: len(shape) - 3]
    if len(shape) == 4 and not extra:
        along = [axis for axis in free if (shape[axis],) == tuple(log_shape)]
        if roles.get(0) == IMAGE or (along[:1] == [0] and 1 not in along):
            # Savu puts its scans last, and a nested scan puts them before the detector's axes.
            extra = [min(free[free[0] == 0], free[-1], key=lambda axis: shape[axis])]
        elif len(log_shape) == 2 and free[:2] == [0, 1]:
            extra = [int(shape[1] < shape[0] and shape[1] < 8)]
        else:
            extra = free[:1]
    if len(shape) - len(extra) != 3 or sum(shape[axis] > 1 for axis in extra) > 1:
        raise InputError(
            f"{source} has shape {tuple(shape)}. A scan has three axes (angle, row, column), and"
            " at most one more for time."
        )
    return extra
