"""The settings of the commands that take volumes which were reconstructed elsewhere."""

from collections.abc import Callable
from typing import Annotated, Any

from pydantic import Field, PositiveFloat, ValidationError, WrapValidator

from tomo4d.settings.base import Location, Locations, Names, Settings
from tomo4d.settings.compute import ComputeSettings
from tomo4d.settings.tomography import LabellingSettings, RefinementSettings, TrainingSettings


def _one_or_three(value: Any, parse: Callable[[Any], Any]) -> Any:
    try:
        return parse(value.split(",") if isinstance(value, str) and "," in value else value)
    except ValidationError:
        raise ValueError("write one number greater than 0, or three as Z,Y,X") from None


VoxelSides = Annotated[
    PositiveFloat | tuple[PositiveFloat, PositiveFloat, PositiveFloat] | None,
    WrapValidator(_one_or_three),
]


class VolumeSettings(Settings):
    volumes: Locations = Field(
        min_length=1,
        description="Files, folders or quoted globs, in the order of their time points.",
    )
    out: Location = Field(description="The folder for the results. A rerun continues in it.")
    pixel_size: VoxelSides = Field(
        None,
        description="The voxel's side in micrometres, or its sides as Z,Y,X, in place of the files'.",
    )


class TrainSettings(ComputeSettings, TrainingSettings, VolumeSettings):
    out: Location = Field(description="The folder for the model.")
    labels: Location = Field(description="Integer labels on the volume's grid.")
    labels_frame: int | None = Field(
        None, ge=0, description="The time point that the labels belong to, if there are several."
    )
    clean: Location | None = Field(
        None, description="The same sample from a dense scan, which teaches the denoising."
    )


class SegmentSettings(ComputeSettings, LabellingSettings, VolumeSettings):
    labels_frame: int | None = Field(
        None, ge=0, description="The time point that the labels belong to, if there are several."
    )


class RefineSettings(ComputeSettings, RefinementSettings, VolumeSettings):
    confidence: Location | None = Field(
        None,
        description=(
            "Each label's probability, 0 to 1 or in whole percent. By default it is the share of a"
            " voxel's neighbours that agree with it."
        ),
    )
    check_confidence: bool = Field(
        True, description="Refuse a --confidence that seems flipped or transposed."
    )
    class_names: Names = Field([], description="A,B,... in order of rising label value.")
    model: Location | None = Field(
        None, description="The model that made the labels. hmm-t and hmm-tc need it."
    )


class EvaluateSettings(Settings):
    volumes: Locations = Field(
        min_length=1, description="An OUT folder, or labels or volumes in the order of time."
    )
    truth: Location = Field(description="True labels, or true volumes if they hold floats.")
    check_truth: bool = Field(True, description="Refuse a truth that seems flipped or transposed.")
    baseline: Location | None = Field(
        None,
        description=(
            "One volume, such as the reference's labels. It is scored as if copied to every time"
            " point, and where the truth differs from it is scored apart."
        ),
    )
    frame: int | None = Field(
        None, ge=0, description="The time point that a single true volume belongs to."
    )
    unlabelled: int | None = Field(None, description="A true value to ignore.")
    match: bool = Field(
        False, description="The labels have other values than the truth: pair them by overlap."
    )
