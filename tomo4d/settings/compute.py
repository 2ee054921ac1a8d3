"""Where a job computes, and what it may replace. These settings never change its result."""

from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field, field_validator, model_validator

from tomo4d.settings.base import AnyCase, Location, Settings

LOOPBACK = "127.0.0.1"
_FIRST = (
    "scans",
    "volumes",
    "out",
    "reference",
    "labels",
    "classes",
    "model",
    "class_names",
)


def _as_form(schema: dict[str, Any]) -> None:
    """Inputs first, and an optional value as one box that may stay empty, not as a choice of type."""
    fields = schema["properties"]
    for position, name in enumerate(dict.fromkeys([*(n for n in _FIRST if n in fields), *fields])):
        field = fields[name]
        field["position"] = position
        kinds = [kind for kind in field.get("anyOf", []) if kind != {"type": "null"}]
        if len(kinds) == 1 and field.get("default", "") is None:
            del field["anyOf"], field["default"]
            field |= kinds[0]


class DeviceSettings(Settings):
    device: Annotated[Literal["auto", "cpu", "cuda"], AnyCase] = Field(
        "auto", description="Where to compute."
    )


class ComputeSettings(DeviceSettings):
    model_config = ConfigDict(json_schema_extra=_as_form)

    engine: Annotated[Literal["dask", "ray"], AnyCase] = Field(
        "dask", description="What hands blocks to workers."
    )
    cluster: str = Field(
        "local",
        description="'local', 'slurm', or the address of a Dask scheduler or of Ray's head node.",
    )
    site: Location | None = Field(
        None, description="A YAML file that says what to ask SLURM for: partition, GPUs and so on."
    )
    scratch: Location | None = Field(
        None, description="Where to unpack compressed scans. By default inside OUT."
    )
    overwrite: bool = Field(
        False,
        description="Also replace another input's results, and those that cannot be made again.",
    )

    @field_validator("cluster")
    @classmethod
    def _named_or_address(cls, value: str) -> str:
        if value not in ("local", "slurm") and ":" not in value:
            raise ValueError("write local, slurm, or a running cluster's HOST:PORT")
        return value

    @model_validator(mode="after")
    def _only_dask_starts_slurm_workers(self) -> Self:
        if (self.engine, self.cluster) == ("ray", "slurm"):
            raise ValueError(
                "--cluster slurm starts Dask workers. For Ray, use `tomo4d submit` with --engine"
                " ray, or give a running Ray cluster's address"
            )
        return self
