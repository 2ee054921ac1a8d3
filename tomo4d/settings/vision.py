"""The settings of the vision tasks: what the verbs share, and then each task's own."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, field_validator

from tomo4d.settings.base import AnyCase, Location, Locations, Settings, SteppedSpan
from tomo4d.settings.compute import ComputeSettings

_FINE_TUNE = "Train the encoder too. A step is several times slower."
_MODEL = "The folder that `train` wrote."
_METAVARS = {
    "out": "DIR",
    "camera": "FILE",
    "depth": "GLOB",
    "marks": "CSV",
    "questions": "CSV",
    "question": "TEXT",
    "slices": "A:B:STEP",
    "encoder": "NAME|DIR",
    "depth_model": "MODEL",
    "pretrained": "MODEL",
    "hold_out": "SHARE",
    "camera_height": "METRES",
    "user_height": "METRES",
    "reach": "METRES",
    "pitch": "DEGREES",
    "roll": "DEGREES",
}


def _encoder(default: str) -> Any:
    said = (
        "A timm model's name on Hugging Face, a folder with config.json and model.safetensors, or"
        " `small`: a few layers that learn from scratch."
    )
    return Field(default, description=said)


def _steps(default: int, who: str = "it learns") -> Any:
    return Field(default, ge=1, le=1_000_000, description=f"How many batches {who} from.")


def _size(default: int) -> Any:
    said = "The network sees each image with about this many pixels, squared."
    return Field(default, ge=32, le=1024, description=said)


def _count(default: int, what: str = "images") -> Any:
    return Field(default, ge=2, le=20_000, description=f"How many {what}.")


def _width(default: int, least: int = 64) -> Any:
    return Field(default, ge=least, le=1920, description="Of each image, in pixels.")


class VisionSettings(ComputeSettings):
    arguments: ClassVar[dict[str, str]] = {"data": "DATA", "inputs": "INPUT"}
    metavars: ClassVar[dict[str, str]] = _METAVARS

    frames: SteppedSpan | None = Field(
        None, description="Which frames of each video, or time points of a result, to take."
    )
    slices: SteppedSpan | None = Field(None, description="Which slices of a result to take.")
    axis: Annotated[Literal["z", "y", "x"], AnyCase] = Field(
        "z", description="The axis that a result is sliced across."
    )
    volume: Annotated[Literal["volumes", "denoised", "reference"], AnyCase] | None = Field(
        None, description="Which of a result's images to slice. By default the first that it has."
    )
    scratch: Location | None = Field(
        None, description="Where training keeps its prepared images. By default inside MODEL."
    )


class Train(VisionSettings):
    metavars: ClassVar[dict[str, str]] = _METAVARS | {"out": "MODEL"}

    data: Location = Field(description="The folder of images and what goes with them.")
    out: Location = Field(description="The folder for the model. A rerun continues in it.")
    hold_out: float = Field(
        0, ge=0, le=0.9, description="The share of the images to leave for `evaluate`."
    )
    seed: int = Field(0, ge=0, lt=2**32, description="For every random choice.")


class TrainOnEncoder(Train):
    encoder: Location = _encoder("timm/resnet18.a1_in1k")
    steps: int = _steps(600)

    @property
    def trains_encoder(self) -> bool:
        return False


class TrainTunable(TrainOnEncoder):
    fine_tune: bool = Field(False, description=_FINE_TUNE)

    @property
    def trains_encoder(self) -> bool:
        return self.fine_tune or self.encoder == "small"


class TrainNetwork(TrainTunable):
    size: int = _size(112)


class Predict(VisionSettings):
    inputs: Locations = Field(
        min_length=1, description="Images, videos, results, folders or quoted globs."
    )
    out: Location = Field(description="The folder for the pictures and JSON files.")


class Evaluate(VisionSettings):
    data: Location = Field(description="The folder of images and their true answers.")
    out: Location | None = Field(None, description="A folder for scores.json and scores.csv.")


class Simulate(Settings):
    metavars: ClassVar[dict[str, str]] = {"out": "DATA"}

    out: Location = Field(description="A new folder for the images and their true answers.")
    count: int = _count(200)
    width: int = _width(320)
    seed: int = Field(0, ge=0, description="Another seed gives other scenes.")
    overwrite: bool = Field(False, description="Replace an earlier simulation in the folder.")


class WithModel(Settings):
    model: Location = Field(description=_MODEL)


class MaybeModel(Settings):
    model: Location | None = Field(None, description=f"{_MODEL} It works without one.")


class WithCamera(Settings):
    camera: Location | None = Field(
        None,
        description=(
            "JSON or YAML with fx, fy, cx and cy. By default intrinsics.json or camera.json, beside"
            " the images or a folder up."
        ),
    )


class WithPose(WithCamera):
    """These win over the camera file."""

    camera_height: float | None = Field(None, gt=0, description="Of the lens above the ground.")
    pitch: float | None = Field(None, ge=-89, le=89, description="Positive looks down.")
    roll: float | None = Field(None, ge=-180, le=180, description="Positive dips the right side.")


class WithDepth(Settings):
    depth: Location | None = Field(
        None,
        description="Depth maps. By default those in depth/, or NAME_depth.png beside NAME.png.",
    )


class WithMetricDepth(WithDepth):
    depth_units: float | None = Field(
        None, gt=0, description="How many units of a depth map make a metre: 1000 for millimetres."
    )


class WithMarks(Settings):
    marks: Location | None = Field(
        None, description="The marked points. By default marks.csv, beside the images or above."
    )


class Viewing(Settings):
    pixels_per_degree: float | None = Field(
        None, gt=0, description="Of the viewers' sight. By default an image is 33° wide."
    )
    saccade_speed: float = Field(
        30, gt=0, description="In degrees a second. Slower raw gaze is a fixation."
    )


class GazeTrain(Viewing, TrainNetwork):
    network: Annotated[Literal["basic", "enhanced"], AnyCase] = Field(
        "enhanced", description="`enhanced` adds three convolutions and a learned threshold."
    )
    cooperation: float = Field(
        0.05, ge=0, le=10, description="The classifier's weight in the loss, if there are classes."
    )
    steps: int = _steps(200)
    size: int = _size(288)


class GazeEvaluate(Viewing, WithModel, Evaluate):
    pass


class ModelPredict(WithModel, Predict):
    pass


class ModelEvaluate(WithModel, Evaluate):
    pass


class SalientTrain(WithDepth, TrainNetwork):
    depth_from: Annotated[Literal["auto", "predicted", "sensor", "none"], AnyCase] = Field(
        "auto", description="`auto` is `predicted` given depth maps or --depth-model, else `none`."
    )
    depth_model: Location | None = Field(
        None, description="A `salient` model that predicts depth, for images that have none."
    )
    steps: int = _steps(500)
    size: int = _size(128)


class SalientPredict(WithDepth, ModelPredict):
    pass


class SalientEvaluate(WithDepth, ModelEvaluate):
    pass


class Walker(WithMetricDepth, WithPose):
    user_height: float = Field(1.75, ge=0.1, le=5, description="Anything higher is no obstacle.")
    reach: float = Field(2, ge=0.2, le=20, description="A nearer obstacle raises the alarm.")


class Warned(Walker, MaybeModel):
    saliency_weight: float = Field(
        0.25,
        ge=0,
        le=1,
        description="How far dull looks lower the risk. From 0.75 they can hide an obstacle.",
    )


class ObstaclesPredict(Warned, Predict):
    pass


class ObstaclesEvaluate(Warned, Evaluate):
    pass


class ObstaclesRgbTrain(Walker, TrainNetwork):
    encoder: Location = _encoder("timm/mobilenetv3_small_100.lamb_in1k")
    fine_tune: bool = Field(True, description=_FINE_TUNE)
    steps: int = _steps(4000)


class ObstaclesRgbEvaluate(WithMetricDepth, WithPose, ModelEvaluate):
    pass


class MeasureTrain(WithMarks, WithPose, Train):
    pass


class MeasurePredict(WithMarks, WithPose, MaybeModel, Predict):
    pass


class MeasureEvaluate(WithMarks, WithPose, MaybeModel, Evaluate):
    pass


class EndoscopyTrain(WithMetricDepth, WithCamera, TrainNetwork):
    steps: int = _steps(500)
    size: int = _size(96)


class EndoscopyPredict(WithMarks, WithCamera, ModelPredict):
    pass


class EndoscopyEvaluate(WithMarks, WithCamera, ModelEvaluate):
    pass


class WithClasses(Settings):
    least_images: int = Field(5, ge=1, description="A class with fewer images is left out.")


class EpuTrain(WithClasses, TrainNetwork):
    plain: bool = Field(False, description="An ordinary network that explains nothing, to compare.")
    upright: bool = Field(False, description="Up and down matter, so never turn an image over.")
    steps: int = _steps(300)
    size: int = _size(96)


class EpuSimulate(Simulate):
    cue: Annotated[Literal["colour", "texture"], AnyCase] = Field(
        "colour", description="The only thing that the classes differ in."
    )
    classes: int = Field(2, ge=2, le=4, description="How many classes.")
    width: int = _width(96)


class EdgesTrain(TrainOnEncoder):
    points: int = Field(
        240_000, ge=1000, le=5_000_000, description="How many points to sample from all the images."
    )
    steps: int = _steps(4000)

    @field_validator("encoder")
    @classmethod
    def _pretrained(cls, name: str) -> str:
        if name == "small":
            raise ValueError("here the encoder stays frozen, so it must be a pretrained one")
        return name


class EdgesSimulate(Simulate):
    count: int = _count(24)


class MotionTrain(TrainNetwork):
    clusters: int = Field(40, ge=2, le=256, description="How many flow vectors it chooses among.")
    mirror: bool = Field(True, description="Learn from the clips' mirror images too.")
    steps: int = _steps(1200)
    size: int = _size(128)


class MotionSimulate(Simulate):
    count: int = _count(600, "clips")
    width: int = _width(128)


class TrainSmall(TrainTunable):
    encoder: Location = _encoder("small")
    size: int | None = Field(
        None,
        ge=16,
        le=512,
        description=(
            "The side that images are scaled to. By default their own, up to 32, or 96 for a"
            " pretrained encoder."
        ),
    )


class EgomotionTrain(TrainSmall):
    pretraining: Annotated[Literal["egomotion", "slow", "none"], AnyCase] = Field(
        "egomotion", description="What it learns before it sees any label."
    )
    pretraining_steps: int = _steps(6000, "it is pre-trained")
    pretrained: Location | None = Field(
        None, description="An `egomotion` model, whose pre-training is taken over and not repeated."
    )
    label_count: int | None = Field(
        None, ge=2, description="Use only so many of the labels, spread evenly over the classes."
    )
    jolt: bool = Field(True, description="Shift and turn the labelled images a little.")
    steps: int = _steps(500, "it learns the classes")


class HierarchicalTrain(WithClasses, TrainSmall):
    groups: int | None = Field(
        None, ge=2, le=40, description="How many specialists. By default √classes."
    )
    steps: int = _steps(4000, "the flat network learns")
    specialist_steps: int = _steps(3500, "the specialists learn")


class GlyphsSimulate(Simulate):
    count: int = _count(2000)
    width: int = _width(28, least=16)


class WithClips(Settings):
    clips: bool = Field(False, description="Numbered images are the frames of a clip, not stills.")


class DescribeTrain(WithClips, TrainNetwork):
    clip_frames: int = Field(3, ge=1, le=32, description="How many frames of a clip it looks at.")
    steps: int = _steps(2500)
    size: int = _size(80)


class DescribePredict(WithClips, ModelPredict):
    question: Locations = Field([], description="One to ask about every input. It may be repeated.")
    questions: Location | None = Field(None, description="Those for each input: image, question.")


class DescribeEvaluate(WithClips, ModelEvaluate):
    pass


class DescribeSimulate(Simulate):
    unseen: bool = Field(
        False, description="Show the pairs of colour and shape that are kept back."
    )
    clips: bool = Field(False, description="Let the shapes move.")
    count: int = _count(3000)
    width: int = _width(96)
