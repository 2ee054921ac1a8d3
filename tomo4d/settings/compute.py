"""Where a job computes. These settings never change its result."""

from typing import Annotated, Literal

from pydantic import Field, field_validator

from tomo4d.settings.base import AnyCase, Location, Settings


class DeviceSettings(Settings):
    device: Annotated[Literal["auto", "cpu", "cuda"], AnyCase] = Field(
        "auto", description="Where to compute."
    )


class ComputeSettings(DeviceSettings):
    cluster: str = Field("local", description="'local', or the address of a Dask scheduler.")
    scratch: Location | None = Field(
        None, description="Where to unpack compressed scans. By default inside OUT."
    )

    @field_validator("cluster")
    @classmethod
    def _local_or_address(cls, value: str) -> str:
        if value != "local" and ":" not in value:
            raise ValueError("write local, or a Dask scheduler's HOST:PORT")
        return value
