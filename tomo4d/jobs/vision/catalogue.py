"""The vision tasks. Each verb of each becomes a command, a flow and a deployment."""

from functools import partial
from importlib import import_module
from typing import Any, NamedTuple

from tomo4d.errors import InputError
from tomo4d.jobs.catalogue import CallStage, Job, directly
from tomo4d.settings import vision as v

_VERBS = {
    "train": "Train a model on the images in DATA.\n\nDATA holds {training}.",
    "predict": "Write a picture and JSON for each INPUT.\n\n"
    "An INPUT is an image, a video, a folder or a quoted glob.",
    "evaluate": "Score the task on DATA, beside a trivial baseline.\n\nDATA holds {scoring}. Images"
    " that the model was trained on are left out.",
}


class VisionJob(Job):
    """Its `module` is its task's name."""

    @property
    def verb(self) -> str:
        return self.name.rpartition("-")[2]

    def function(self, name: str) -> Any:
        return partial(getattr(import_module("tomo4d.jobs.vision.verbs"), name), self.module)

    def start(self, settings: Any, call: CallStage = directly) -> Any:
        return self.function(f"{self.verb}_job")(settings, call)


class Entry(NamedTuple):
    name: str  # With underscores, it is the module in `tasks.vision` whose TASK does the work.
    help: str
    settings: tuple[type[v.Train], type[v.Predict], type[v.Evaluate]]
    scenes: str  # the module in `simulate.vision` whose `write` makes sample data
    training: str  # what DATA holds
    scoring: str = ""  # if that is something else
    simulate: type[v.Simulate] = v.Simulate

    def jobs(self) -> list[VisionJob]:
        holds = {"training": self.training, "scoring": self.scoring or self.training}
        return [
            VisionJob(f"vision-{self.name}-{verb}", settings, self.name, said.format(**holds))
            for (verb, said), settings in zip(_VERBS.items(), self.settings, strict=True)
        ]


_FIXATIONS = "images/, and fixations.csv (image, x, y) or gaze.csv (image, subject, time_ms, x, y)"
_CLASSES = "a folder of images for each class, or images and classes.csv (image, class)"
_RGBD = "color/, depth/ and intrinsics.json"
TASKS = {
    entry.name: entry
    for entry in (
        Entry(
            "gaze",
            "Predict where people will look.",
            (v.GazeTrain, v.ModelPredict, v.GazeEvaluate),
            "viewings",
            _FIXATIONS,
        ),
        Entry(
            "salient",
            "Cut out the object that stands out.",
            (v.SalientTrain, v.SalientPredict, v.SalientEvaluate),
            "still_lifes",
            "images/, masks/ and perhaps depth/",
        ),
        Entry(
            "obstacles",
            "Find obstacles in colour and depth, and say where they are.\n\nIt needs no training;"
            " `train` only teaches it what people look at. A research tool, not a mobility aid.",
            (v.GazeTrain, v.ObstaclesPredict, v.ObstaclesEvaluate),
            "walks",
            _FIXATIONS,
            f"{_RGBD}, and labels.csv (image, obstacle)",
        ),
        Entry(
            "obstacles-rgb",
            "Find obstacles in colour alone, as taught by `obstacles`.\n\n"
            "A research tool, not a mobility aid.",
            (v.ObstaclesRgbTrain, v.ModelPredict, v.ObstaclesRgbEvaluate),
            "walks",
            _RGBD,
            f"color/ and labels.csv (image, obstacle), or else {_RGBD}",
        ),
        Entry(
            "measure",
            "Measure marked objects that stand on the ground.\n\n"
            "It needs no training; `train` fits it to one fixed camera.",
            (v.MeasureTrain, v.MeasurePredict, v.MeasureEvaluate),
            "cubes",
            "images/, intrinsics.json, and marks.csv with width_m, height_m or distance_m",
        ),
        Entry(
            "endoscopy",
            "Measure marked lesions, through predicted depth.\n\n"
            "A research tool, not a medical device.",
            (v.EndoscopyTrain, v.EndoscopyPredict, v.EndoscopyEvaluate),
            "tubes",
            _RGBD,
            "color/, intrinsics.json and marks.csv (image, x1, y1, x2, y2, size_mm)",
        ),
        Entry(
            "epu",
            "Classify images, and say which feature decided.\n\n"
            "A research tool, not a medical device.",
            (v.EpuTrain, v.ModelPredict, v.ModelEvaluate),
            "discs",
            _CLASSES,
            simulate=v.EpuSimulate,
        ),
        Entry(
            "edges",
            "Trace boundaries, in a thin map as large as the image.",
            (v.EdgesTrain, v.ModelPredict, v.ModelEvaluate),
            "outlines",
            "images/, and lines in gt/ or regions in masks/; or it is a labelled result",
            simulate=v.EdgesSimulate,
        ),
        Entry(
            "motion",
            "Predict how a still image will move, and how sure that is.",
            (v.MotionTrain, v.ModelPredict, v.ModelEvaluate),
            "flights",
            "videos or folders of numbered frames; or it is a result",
            simulate=v.MotionSimulate,
        ),
        Entry(
            "egomotion",
            "Classify from few labels, after learning from unlabelled images.",
            (v.EgomotionTrain, v.ModelPredict, v.ModelEvaluate),
            "glyphs",
            f"{_CLASSES}, and any more in unlabelled/",
            _CLASSES,
            simulate=v.GlyphsSimulate,
        ),
        Entry(
            "hierarchical",
            "Classify, with specialists for the classes that get confused.",
            (v.HierarchicalTrain, v.ModelPredict, v.ModelEvaluate),
            "glyphs",
            _CLASSES,
            simulate=v.GlyphsSimulate,
        ),
        Entry(
            "describe",
            "Caption an image or a clip, and answer questions about it.",
            (v.DescribeTrain, v.DescribePredict, v.DescribeEvaluate),
            "tableaux",
            "images or clips, and captions.csv (image, caption), questions.csv (image, question,"
            " answer) or both",
            simulate=v.DescribeSimulate,
        ),
    )
}
VISION_JOBS = {job.name: job for entry in TASKS.values() for job in entry.jobs()}


def entry_named(name: str) -> Entry:
    if name not in TASKS:
        raise InputError(f"There is no vision task '{name}'. Choose from {', '.join(TASKS)}.")
    return TASKS[name]
