"""The settings of `serve` and `watch`."""

from typing import Any

from pydantic import Field, create_model, field_validator

from tomo4d.settings.base import Settings
from tomo4d.settings.compute import LOOPBACK, ComputeSettings
from tomo4d.settings.tomography import RunSettings


class ServeSettings(ComputeSettings):
    """Its compute settings are those of every run that leaves them at their defaults."""

    host: str = Field(
        LOOPBACK,
        min_length=1,
        description="Where to listen. Beyond loopback, choose PREFECT_API_AUTH_STRING=user:password.",
    )
    port: int = Field(4200, ge=1, le=65535, description="The port of the UI and the API.")
    runs: int = Field(1, ge=1, le=64, description="How many runs go at once. Others wait.")


class PollSettings(Settings):
    """Which entries of a folder are scans, and when one is complete."""

    pattern: str = Field("*", description="A quoted glob inside FOLDER, such as '*/*.nxs'.")
    series: bool = Field(
        False, description="The scans are one growing series in OUT, and SWMR files are followed."
    )
    poll: float = Field(0.5, ge=0.05, le=3600, description="Seconds between looks at the folder.")
    settle: float = Field(
        10, ge=0.1, le=86_400, description="Seconds for which a complete scan has not changed."
    )
    marker: str | None = Field(
        None,
        pattern=r"^[^/]+$",
        description="Also wait for a file with the scan's name and this ending, such as .done.",
    )
    idle: float | None = Field(
        None, ge=0, description="Stop after this many seconds without a change. By default never."
    )

    @field_validator("pattern")
    @classmethod
    def _inside_the_folder(cls, value: str) -> str:
        if {"", ".", ".."} & set(value.split("/")):
            raise ValueError("write a glob of names inside FOLDER")
        return value


# The fields of `run` without its check for a way to label: with none, scans are only reconstructed.
_JOB_FIELDS: dict[str, Any] = {
    name: (field.annotation, field)
    for name, field in RunSettings.model_fields.items()
    if name != "scans"
} | {
    "out": (
        RunSettings.model_fields["out"].rebuild_annotation(),
        Field(description="The folder that gets an OUT for each scan, or the OUT of a --series."),
    )
}
WatchSettings = create_model("WatchSettings", __base__=PollSettings, **_JOB_FIELDS)
