"""What to ask SLURM for. Only `setup` is shell; every other value is held to plain characters."""

import re
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, ByteSize, Field

from tomo4d.settings.base import Location, Settings

_LEAST_MEMORY = 1 << 28
_TIME = re.compile(r"(?:(\d+)-)?(\d+):([0-5]\d):([0-5]\d)")


def _matching(pattern: str, remedy: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text, re.ASCII):
            raise ValueError(remedy)
        return text

    return AfterValidator(check)


def _as_slurm_reads_it(size: Any) -> Any:
    """SLURM's G is 2³⁰ bytes, however it is spelled. A bare number could be bytes or megabytes."""
    found = re.fullmatch(r"(\d+(?:\.\d+)?)\s*([MGT])(?:i?B)?", str(size).strip(), re.IGNORECASE)
    if not found:
        raise ValueError("write a number and M, G or T, as in 64G")
    return f"{found[1]}{found[2]}iB"


def _lines(value: Any) -> Any:
    return value.splitlines() if isinstance(value, str) else value


Word = Annotated[str, _matching(r"[\w.,:+@/-]+", "use only letters, digits and . , : + @ / _ -")]
Directive = Annotated[
    str, _matching(r"--[a-z-]+(=[\w.,:+@/=&|*\[\]-]+)?", "write --name=value, without spaces")
]
Duration = Annotated[str, _matching(_TIME.pattern, "write HOURS:MINUTES:SECONDS, as in 4:00:00")]
Memory = Annotated[ByteSize, BeforeValidator(_as_slurm_reads_it), Field(ge=_LEAST_MEMORY)]


class Site(Settings):
    partition: Word | None = None
    account: Word | None = None
    time: Duration = "4:00:00"
    cores: int = Field(1, ge=1, le=4096)
    memory: Memory | None = None
    gpus: int = Field(0, ge=0, le=64)
    options: Annotated[list[Directive], BeforeValidator(_lines)] = Field([])
    setup: Annotated[list[str], BeforeValidator(_lines)] = Field([])
    requeues: int = Field(20, ge=0, le=1000)
    workers: int = Field(2, ge=1, le=1024)
    interface: Word | None = None
    logs: Location = "~/.tomo4d/workers"

    @property
    def seconds(self) -> int:
        found = _TIME.fullmatch(self.time)
        assert found
        days, hours, minutes, seconds = (int(part or 0) for part in found.groups())
        return ((24 * days + hours) * 60 + minutes) * 60 + seconds
