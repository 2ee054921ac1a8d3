"""What to ask SLURM for. Only `setup` is shell; every other value is held to plain characters."""

import re
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ByteSize,
    Field,
    WrapValidator,
    model_validator,
)

from tomo4d.settings.base import Location, Settings

_GPU_COUNTS = "--gpus", "--gpus-per-node", "--gpus-per-socket", "--gpus-per-task"
GPU_OPTIONS = *_GPU_COUNTS, "--mem-per-gpu", "--gpu-bind", "--gpu-freq", "--gres-flags"
_MEMORY_OPTIONS = "--mem", "--mem-per-cpu", "--mem-per-gpu"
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
        raise ValueError("write a number and M, G or T, as in 64G, or `default`")
    return f"{found[1]}{found[2]}iB"


def _or_default(size: Any, as_size: Any) -> Any:
    return size if size == "default" else as_size(size)


def _lines(value: Any) -> Any:
    return value.splitlines() if isinstance(value, str) else value


Word = Annotated[str, _matching(r"[\w.,:+@/-]+", "use only letters, digits and . , : + @ / _ -")]
Directive = Annotated[
    str, _matching(r"--[a-z-]+(=[\w.,:+@/=&|*\[\]-]+)?", "write --name=value, without spaces")
]
Duration = Annotated[str, _matching(_TIME.pattern, "write HOURS:MINUTES:SECONDS, as in 4:00:00")]
Memory = Annotated[
    ByteSize,
    BeforeValidator(_as_slurm_reads_it),
    Field(ge=_LEAST_MEMORY),
    WrapValidator(_or_default),
]


class Site(Settings):
    partition: Word | None = None
    account: Word | None = None
    time: Duration = "4:00:00"
    cores: int = Field(1, ge=1, le=4096)
    memory: Memory | None = None  # or "default", which leaves it to SLURM
    gpus: int = Field(0, ge=0, le=64)
    options: Annotated[list[Directive], BeforeValidator(_lines)] = Field([])
    setup: Annotated[list[str], BeforeValidator(_lines)] = Field([])
    requeues: int = Field(20, ge=0, le=1000)
    workers: int = Field(2, ge=1, le=1024)
    interface: Word | None = None
    logs: Location = "~/.tomo4d/workers"

    @model_validator(mode="after")
    def _memory_is_given_once(self) -> Self:
        given = ["memory"] * isinstance(self.memory, int) + [
            *filter(self.option_value, _MEMORY_OPTIONS)
        ]
        if len(given) > 1:
            raise ValueError(f"SLURM takes only one of {' and '.join(given)}. Remove the other")
        if self.option_value("--mem-per-gpu") and not (self.gpus or self.options_ask_for_gpus):
            raise ValueError("`gpus` is needed with --mem-per-gpu")
        return self

    def option_value(self, name: str) -> str:
        """The last one counts, as for sbatch."""
        return dict(option.partition("=")[::2] for option in self.options).get(name, "")

    @property
    def resources(self) -> list[str]:
        """Those of the --gres option, such as gpu:a100:2 and tmp:100G."""
        return [each for each in self.option_value("--gres").split(",") if each]

    @property
    def options_ask_for_gpus(self) -> bool:
        in_resources = any(each.startswith("gpu") for each in self.resources)
        return in_resources or any(map(self.option_value, _GPU_COUNTS))

    @property
    def job_memory(self) -> int:
        """The bytes of one job, or 0 where they are not stated."""
        for name, count in zip(_MEMORY_OPTIONS, (1, self.cores, self.gpus), strict=True):
            if size := re.fullmatch(r"(\d+)([KMGT]?)B?", self.option_value(name).upper()):
                return count * int(size[1]) << 10 * (1 + "KMGT".index(size[2] or "M"))
        return self.memory if isinstance(self.memory, int) else 0

    @property
    def seconds(self) -> int:
        found = _TIME.fullmatch(self.time)
        assert found
        days, hours, minutes, seconds = (int(part or 0) for part in found.groups())
        return ((24 * days + hours) * 60 + minutes) * 60 + seconds
