"""The settings of the tomography commands."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, model_validator

from tomo4d.settings.base import (
    AnyCase,
    Box,
    CommaSeparated,
    FromPairs,
    Location,
    Locations,
    Names,
    OrAuto,
    Settings,
    Span,
    SteppedSpan,
    Vector,
)
from tomo4d.settings.compute import ComputeSettings, DeviceSettings

MAX_CLASSES = 64
MethodName = Literal[
    "guided", "tv", "fbp", "sirt", "cgls",
    "tomopy:gridrec", "tomopy:fbp", "tomopy:art", "tomopy:bart", "tomopy:sirt", "tomopy:mlem",
    "tomopy:osem", "tomopy:pml_quad", "tomopy:pml_hybrid", "tomopy:ospml_quad",
    "tomopy:ospml_hybrid", "tomopy:tv", "tomopy:grad", "tomopy:tikh",
]  # fmt: skip
Interpolation = Literal["linear", "cubic", "udnn", "udnn-narrow"]
NetworkName = Literal[
    "compact", "denseuseg", "denseuseg-narrow", "stacked-denseuseg", "stacked-denseuseg-narrow"
]
Kept = Annotated[Literal["volumes", "denoised", "labels"], AnyCase]
DatasetRole = Literal["data", "flats", "darks", "angles", "keys", "times"]


class ScanSettings(Settings):
    """How to read scans and cut them into time points."""

    scans: Locations = Field(
        [], description="Files, folders or quoted globs, in the order in which they were taken."
    )
    angles: Location | None = Field(
        None,
        description=(
            "FIRST:LAST, the first and last projection's angles in degrees, or a text file of"
            " angles."
        ),
    )
    angle_unit: Annotated[Literal["degrees", "radians"] | None, AnyCase] = Field(
        None, description="The unit of angles read from a file, if it gives none or a wrong one."
    )
    flats: Location | None = Field(
        None, description="Flat fields: a file, a folder or a quoted glob."
    )
    darks: Location | None = Field(
        None, description="Dark fields: a file, a folder or a quoted glob."
    )
    datasets: Annotated[dict[DatasetRole, str], FromPairs] = Field(
        {},
        description=(
            "For other HDF5 or MATLAB files: data=PATH, and any of flats, darks, angles, keys and"
            " times."
        ),
    )
    sinograms: bool = Field(
        False, description="Each image is one row's sinogram, not a projection."
    )
    axis: Annotated[Literal["vertical", "horizontal"], AnyCase] = Field(
        "vertical",
        description=(
            "How the rotation axis lies in the images. With horizontal, rows and columns are"
            " swapped on reading, for every other option too."
        ),
    )
    values: Annotated[Literal["counts", "transmission", "attenuation"] | None, AnyCase] = Field(
        None, description="What the pixels hold, for scans without flats."
    )
    ignore_translations: bool = Field(
        False,
        description="Take scans as time points even if the sample stage moved far between them.",
    )
    pixel_size: float | None = Field(
        None, gt=0, description="Unbinned pixel size at the sample, in micrometres."
    )
    projections_per_frame: int | None = Field(
        None, ge=2, description="Projections in each time point. By default the angles decide."
    )
    frame_step: int | None = Field(
        None,
        ge=1,
        description=(
            "Projections from one time point's start to the next; fewer than in a time point gives"
            " sliding windows."
        ),
    )
    center: Annotated[float | None, OrAuto] = Field(
        None, description="The rotation axis's 0-based unbinned column. By default it is found."
    )
    check: bool = Field(
        True,
        description="Refuse scans that contradict their angles or settings, or are too incomplete.",
    )


class SliceSettings(ScanSettings):
    """How to turn projections into slices."""

    metavars: ClassVar = {"method": "auto|guided|tv|fbp|sirt|cgls|tomopy:ALGORITHM"}

    method: Annotated[Literal["auto", MethodName], AnyCase] = Field(
        "auto",
        description=(
            "Reconstruction method. auto is guided with a reference. Without one it is tv for sparse"
            " scans, and fbp for dense ones. The algorithms of TomoPy, such as gridrec, need it"
            " installed."
        ),
    )
    iterations: int | None = Field(
        None, ge=1, le=10_000, description="By default 25 for guided, 30 tv, 200 sirt and 20 cgls."
    )
    smoothing: Annotated[Annotated[float, Field(ge=0.01, le=100)] | None, OrAuto] = Field(
        None,
        description=(
            "How much guided and tv smooth: 0.3 suits fine texture, 2.4 uniform materials. By"
            " default withheld projections decide."
        ),
    )
    upsample: Annotated[Annotated[int, Field(ge=1, le=64)] | None, OrAuto] = Field(
        None,
        description=(
            "Interpolate to this many times the projections; 1 is off. By default --method fbp"
            " upsamples sparse scans that have no reference."
        ),
    )
    interpolation: Annotated[Interpolation, AnyCase] = Field(
        "linear", description="How to upsample. udnn is a network trained on the reference."
    )
    bin: int = Field(1, ge=1, le=64, description="Average N×N detector pixels.")
    remove_zingers: bool = Field(True, description="Remove bright spots that last one projection.")
    remove_stripes: bool = Field(True, description="Remove the stripes that reconstruct as rings.")
    level_air: bool = Field(True, description="Bring the air beside the sample to zero.")
    tilt: Annotated[Annotated[float, Field(ge=-20, le=20)] | None, OrAuto] = Field(
        None,
        description=(
            "The axis's tilt in degrees, positive if its column rises with the row. By default it"
            " is found."
        ),
    )
    paganin: float | None = Field(None, gt=0, description="Retrieve the phase, with this δ/β.")
    energy: float | None = Field(None, gt=0, description="Beam energy in keV, for --paganin.")
    distance: float | None = Field(
        None, gt=0, description="Sample to detector distance in millimetres, for --paganin."
    )


class PreviewSettings(DeviceSettings, SliceSettings):
    out: Location = Field("preview", description="The folder for the pictures.")
    row: int | None = Field(
        None, ge=0, description="The unbinned detector row. By default the middle one."
    )
    frame: int = Field(0, ge=0, description="The time point.")
    sweep_step: float = Field(1.0, gt=0, description="Columns between the centres that are tried.")


class ReconstructSettings(ComputeSettings, SliceSettings):
    out: Location = Field(description="The folder for the results. A rerun continues in it.")
    reference: Locations = Field(
        [],
        description=(
            "A dense scan from before or after the series. May be repeated; labels belong to the"
            " first."
        ),
    )
    reference_angles: Location | None = Field(None, description="As --angles, for the reference.")
    reference_center: Annotated[float | None, OrAuto] = Field(
        None, description="As --center, for the reference."
    )
    udnn_steps: int = Field(1000, ge=1, le=10_000_000, description="Training steps of udnn.")
    dtype: Annotated[Literal["float32", "uint16"], AnyCase] = Field(
        "float32", description="How the series' volumes are stored. uint16 takes half the space."
    )
    rows: Span | None = Field(None, description="A:B, the unbinned detector rows to reconstruct.")
    roi: Box | None = Field(None, description="Z0:Z1,Y0:Y1,X0:X1, the unbinned box to store.")
    frames: SteppedSpan | None = Field(
        None, description="A:B:STEP, the time points to reconstruct."
    )


class TrainingSettings(Settings):
    labels: Location | None = Field(
        None,
        description=(
            "Integer labels painted on the reference or volume: TIFF, HDF5, Zarr, NIfTI or npy."
        ),
    )
    class_names: Names = Field([], description="A,B,... in order of rising label value.")
    labels_frame: int | None = Field(
        None, ge=0, description="The labels belong to this time point, not to the reference."
    )
    unlabelled: int | None = Field(
        None, description="A label value to ignore: 0 for scribbles on an empty layer."
    )
    check_labels: bool = Field(
        True, description="Refuse labels that seem flipped, transposed or not of this volume."
    )
    network: Annotated[NetworkName, AnyCase] = Field(
        "compact", description="The network. The full-size DenseUSegs need a GPU."
    )
    steps: int | None = Field(
        None,
        ge=1,
        le=10_000_000,
        description="Training steps. By default 1200, or 30,000 for a full-size DenseUSeg.",
    )
    pretrain: int = Field(
        0, ge=0, le=10_000_000, description="Steps on synthetic tomograms, before the labels."
    )
    seed: int = Field(0, ge=0, lt=2**32, description="The seed of the training.")


class RefinementSettings(Settings):
    refine: Annotated[Literal["learned", "hmm-t", "hmm-tc", "none"], AnyCase] = Field(
        "learned", description="How labels are made consistent in time."
    )


class LabellingSettings(RefinementSettings, TrainingSettings):
    classes: int | None = Field(
        None, ge=2, le=8, description="Find this many classes by attenuation, without labels."
    )
    model: Location | None = Field(None, description="The model folder of an earlier run.")

    @model_validator(mode="after")
    def _one_way_to_label(self) -> Self:
        if sum(choice is not None for choice in (self.labels, self.classes, self.model)) != 1:
            raise ValueError(
                "Say how to label the series, with exactly one of:\n"
                "  --labels VOLUME  train on labels that you painted\n"
                "  --classes N      find N classes by attenuation, without labels\n"
                "  --model MODEL    use the model folder of an earlier run"
                + ".\nFor volumes alone, use `tomo4d reconstruct`"
                * hasattr(self, "scans")
            )
        return self


class RunSettings(LabellingSettings, ReconstructSettings):
    keep: Annotated[list[Kept], CommaSeparated] = Field(
        ["volumes", "denoised", "labels"],
        description=(
            "Which of volumes, denoised and labels to store. Labels always are. Of volumes that"
            " are not kept, only a small preview is ever written."
        ),
    )


class SimulateSettings(Settings):
    out: Location = Field(description="The folder for the scans and their true labels.")
    sample: Annotated[Literal["pin", "rock"], AnyCase] = Field(
        "pin", description="A corroding pin, or a mottled rock that cracks."
    )
    columns: int = Field(192, ge=32, le=8192, description="Detector columns.")
    rows: int = Field(32, ge=1, le=8192, description="Detector rows.")
    frames: int = Field(12, ge=1, le=10_000, description="Time points.")
    projections: int = Field(24, ge=4, le=100_000, description="Projections in each time point.")
    reference_projections: int = Field(
        384, ge=4, le=100_000, description="Projections in the reference."
    )
    reference_time: Annotated[Literal["before", "after"], AnyCase] = Field(
        "after", description="Whether the reference is taken before or after the series."
    )
    reference_shift: Vector = Field(
        (0, 0, 0), description="Z,Y,X: voxels by which the sample is moved for the reference."
    )
    drift: Vector = Field(
        (0, 0, 0), description="Z,Y,X: voxels by which the sample moves at each time point."
    )
    photons: int = Field(10_000, ge=10, le=50_000, description="Counts per pixel in the open beam.")
    seed: int = Field(0, ge=0, description="Chooses the pin and the noise.")
    overwrite: bool = Field(False, description="Also replace simulated files that were changed.")


class DemoSettings(Settings):
    out: Location = Field("tomo4d-demo", description="The folder for the results.")
    seed: int = Field(0, ge=0, description="Chooses the pin and the noise.")
    overwrite: bool = Field(False, description="Also replace results that are not the demo's.")
