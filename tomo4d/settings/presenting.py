"""The settings of `report`, `export` and `view`."""

from pathlib import Path
from typing import Annotated, ClassVar, Literal

from pydantic import AfterValidator, Field

from tomo4d.settings.base import AnyCase, Box, CommaSeparated, Location, Names, SteppedSpan
from tomo4d.settings.compute import ComputeSettings
from tomo4d.settings.results import ResultSettings

Format = Annotated[Literal["tiff", "hdf5", "movie"], AnyCase]


def _rising(window: tuple[float, float]) -> tuple[float, float]:
    if window[0] >= window[1]:
        raise ValueError("write BLACK,WHITE, with BLACK below WHITE")
    return window


class _Shown(ResultSettings):
    metavars: ClassVar = {
        "window": "BLACK,WHITE",
        "format": "tiff,hdf5,movie",
        "images": "NAME,...",
        "to": "DIR",
        "title": "TEXT",
        "painting": "FILE.zarr",
    }

    window: Annotated[tuple[float, float], CommaSeparated, AfterValidator(_rising)] | None = Field(
        None,
        description=(
            "The values that are black and white at every time point. By default they are taken"
            " from slices across the series."
        ),
    )


class ReportSettings(ComputeSettings, _Shown):
    title: str | None = Field(
        None, max_length=200, description="The page's heading. By default the inputs' names."
    )


class ExportSettings(ComputeSettings, _Shown):
    format: Annotated[list[Format], CommaSeparated] = Field(
        ["tiff", "hdf5", "movie"], min_length=1, description="What to write."
    )
    images: Names = Field(
        [],
        description=(
            "Any of volumes, refined, segmentation, denoised, confidence, changed_at, tracks and"
            " reference. By default the volumes and the refined labels."
        ),
    )
    to: Location | None = Field(None, description="The folder to write in. By default OUT/export.")
    dtype: Annotated[Literal["float32", "uint16", "uint8"], AnyCase] = Field(
        "float32",
        description="Of grey values. Whole numbers span --window; uint16 by default every value.",
    )
    frames: SteppedSpan | None = Field(None, description="A:B:STEP, the time points to write.")
    roi: Box | None = Field(None, description="Z0:Z1,Y0:Y1,X0:X1, the unbinned box to write.")
    per_frame: bool = Field(
        False, description="Write a TIFF for each time point, as is done anyway above 4 GB."
    )
    row: int | None = Field(
        None, ge=0, description="The movie's unbinned detector row. By default the middle one."
    )
    fps: float = Field(5, ge=0.1, le=120, description="The movie's pictures a second.")
    overwrite: bool = Field(False, description="Replace files of the same names.")

    @property
    def folder(self) -> Path:
        return Path(self.to or Path(self.out) / "export").expanduser().absolute()


class ViewSettings(_Shown):
    labels_frame: int | None = Field(
        None,
        ge=0,
        description=(
            "Paint on this time point. By default on the reference, or without one on the first."
        ),
    )
    painting: Location | None = Field(
        None, description="Where the painting is kept. By default OUT/painted.zarr."
    )
