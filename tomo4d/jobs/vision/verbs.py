"""The three verbs. Each checks its inputs, holds its folder, and runs one stage."""

from collections.abc import Callable
from contextlib import ExitStack
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from tomo4d.errors import InputError
from tomo4d.io.workspace import Workspace
from tomo4d.jobs import manifest
from tomo4d.jobs.catalogue import CallStage, directly
from tomo4d.jobs.stages import absolute, finish
from tomo4d.jobs.vision.outcome import Outcome
from tomo4d.settings.vision import Evaluate, Predict, Train
from tomo4d.tasks.blocks import locked_runner
from tomo4d.tasks.needs import Needs, check_free_space
from tomo4d.tasks.vision import inputs, predicting, scoring, training
from tomo4d.tasks.vision.gathering import Gathering
from tomo4d.tasks.vision.run import BLOCK_MEMORY, VisionRun
from tomo4d.tasks.vision.task import Task

_MODEL_BYTES = 400 << 20


def train_job(name: str, settings: Train, call: CallStage = directly) -> Outcome:
    task, found = gathered(name, settings)
    task.gather_lessons(found)
    training.hold_out(found)
    task.plan(found)
    return _run(f"{name} train", task, found, training.train, call)


def predict_job(name: str, settings: Predict, call: CallStage = directly) -> Outcome:
    task, found = gathered(name, settings)
    task.gather_inputs(found)
    return _run(f"{name} predict", task, found, predicting.predict, call)


def evaluate_job(name: str, settings: Evaluate, call: CallStage = directly) -> Outcome:
    if not settings.out and settings.cluster != "local":
        raise InputError("Workers elsewhere need a folder that they share with you. Add -o DIR.")
    task, found = gathered(name, settings)
    task.gather_truths(found)
    scoring.leave_out_trained(task, found)
    return _run(f"{name} evaluate", task, found, scoring.evaluate, call)


def needs(name: str, settings: Any) -> Needs:
    return _needs(*gathered(name, settings))


def _needs(task: Task, found: Gathering) -> Needs:
    settings, count = task.settings, len(found.items)
    if isinstance(settings, Train):
        scratch = task.scratch_bytes(count)
        return Needs(_MODEL_BYTES, scratch, 5, BLOCK_MEMORY)
    files = 3 * count if isinstance(settings, Predict) else 3
    return Needs(files * task.result_bytes, 0, files, BLOCK_MEMORY)


def gathered(name: str, settings: Any) -> tuple[Task, Gathering]:
    settings = absolute(settings)
    task = import_module(f"tomo4d.tasks.vision.{name.replace('-', '_')}").TASK(settings)
    return task, inputs.gather(settings, task.learns_from_videos)


def _run(
    job: str, task: Task, found: Gathering, stage: Callable[[VisionRun], None], call: CallStage
) -> Outcome:
    settings, job = task.settings, f"vision {job}"
    with ExitStack() as stack:
        out = Path(settings.out or stack.enter_context(TemporaryDirectory(prefix="tomo4d-")))
        workspace = Workspace(out)
        found.refuse_inside(out)
        if not settings.overwrite:  # With it, `finish` clears the other job's results away.
            manifest.check_job(out, workspace.manifest(), job)
        check_free_space(_needs(task, found), out, Path(settings.scratch or out))
        runner = stack.enter_context(locked_runner(workspace, settings))
        record = manifest.common(job, settings, [])
        run = VisionRun(
            settings=settings,
            runner=runner,
            manifest=record,
            earlier=workspace.manifest(),
            task=task,
            found=found,
        )
        run.pass_on_remarks()
        finish(run, {stage.__name__: stage}, call)
    return Outcome(record)
