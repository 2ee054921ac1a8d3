"""The settings of `measure`."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from tomo4d.settings.base import AnyCase, Location, Names, Settings
from tomo4d.settings.compute import ComputeSettings
from tomo4d.settings.results import ResultSettings


class MeasureOptions(Settings):
    """What decides the tables. OUT remembers these, for the stage inside a later run."""

    metavars: ClassVar = {
        "outside": "CLASS",
        "mask": "VOLUME",
        "split": "CLASS,...",
        "split_depth": "VOXELS",
        "frame_seconds": "SECONDS",
    }

    sample: Annotated[Literal["filled", "hull", "all"], AnyCase] = Field(
        "filled",
        description=(
            "What fractions refer to, in each slice: all that the outside air does not reach, the"
            " convex hull of the rest (for open pores), or everything."
        ),
    )
    outside: str | None = Field(
        None,
        description="The name or value of the class around the sample. By default it is found.",
    )
    mask: Location | None = Field(
        None, description="A volume that is not 0 inside the sample, or one for each time point."
    )
    split: Names = Field(
        [], description="Names or values of classes whose touching objects a watershed splits."
    )
    split_depth: float = Field(
        1.5,
        gt=0,
        lt=64,
        description="Split where both parts' inner radii exceed their neck's by this many voxels.",
    )
    connectivity: Annotated[Literal["6", "26"], BeforeValidator(str)] = Field(
        "6", description="Voxels of one object share a face (6), or at least a corner (26)."
    )
    min_voxels: int = Field(8, ge=1, description="Smaller objects are only counted, as specks.")
    most_objects: int | None = Field(
        None,
        ge=1,
        le=10_000_000,
        description=(
            "List and track only the largest so many of a class at a time point. By default, as"
            " many as keep the table within a spreadsheet's rows."
        ),
    )
    frame_seconds: float | None = Field(
        None, gt=0, description="The time from one time point to the next, if OUT has no times."
    )
    save_tracks: bool = Field(
        False, description="Also store an image, `tracks`, with each object's track number."
    )

    @model_validator(mode="after")
    def _one_way_to_find_the_sample(self) -> Self:
        if self.mask and (self.outside or self.sample != "filled"):
            raise ValueError("--mask says where the sample is, so leave out --sample and --outside")
        if self.outside and self.sample == "all":
            raise ValueError("With --sample all nothing is outside, so leave out --outside")
        return self


class MeasureSettings(ComputeSettings, MeasureOptions, ResultSettings):
    metavars: ClassVar = MeasureOptions.metavars
    arguments: ClassVar = ResultSettings.arguments

    check_mask: bool = Field(True, description="Refuse a --mask that seems flipped or transposed.")
