"""Dates and times as beamlines write them."""

from contextlib import suppress
from datetime import datetime

# Besides ISO 8601: IMAT and TOMCAT, tomoScan in two spellings, and ALS.
_FORMATS = (
    "%a %b %d %H:%M:%S %Y",
    "%B %d, %Y %H:%M:%S",
    "%b %d, %Y %H:%M:%S",
    "%m-%d-%Y %H:%M:%S.%f",
)


def clock(stamp: str) -> float | None:
    """Seconds since 1970."""
    with suppress(ValueError):
        return datetime.fromisoformat(stamp.strip()).timestamp()
    for layout in _FORMATS:
        with suppress(ValueError):
            return datetime.strptime(stamp.strip(), layout).timestamp()
    return None
