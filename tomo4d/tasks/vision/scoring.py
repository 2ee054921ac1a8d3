"""The stage that scores a task beside its baselines."""

from functools import partial

from tomo4d.errors import InputError
from tomo4d.io.files import write_json
from tomo4d.io.tables import write_table
from tomo4d.tasks.blocks import Done
from tomo4d.tasks.vision.gathering import Gathering
from tomo4d.tasks.vision.run import Share, VisionRun
from tomo4d.tasks.vision.task import Task, filled

FORMAT = {"format": "tomo4d-scores", "format_version": 1}


def leave_out_trained(task: Task, found: Gathering) -> None:
    trained = set(task.card.trained_on.images if task.folder else ())
    new = [item for item in found.items if not trained or item.source.identity() not in trained]
    if not new:
        found.warnings.append(
            "The model was trained on every one of these images, so its scores flatter it. Use"
            " other images, or train with --hold-out 0.25."
        )
    elif left := len(found.items) - len(new):
        found.notes.append(f"The {left} images that the model was trained on are left out.")
        found.items = new


def evaluate(run: VisionRun) -> None:
    results = run.compute("evaluate", run.parts(), lambda share: partial(_block, share))
    if not (rows := [row for result in results for row in result["rows"]]):
        raise InputError("None of the images has a true answer to compare with.")
    rows = run.task.with_baselines(rows)
    run.manifest["scores"] = scores = run.task.summarise(rows)
    write_table(run.out / "scores.csv", filled(rows))
    write_json(run.out / "scores.json", FORMAT | {"task": run.task.name, "scores": scores})


def _block(share: Share) -> Done:
    scored = share.each(lambda item: share.task.score(item, item.source.image()))
    rows = [{"image": str(item.path)} | row for item, rows in scored for row in rows]
    return Done({"rows": rows, "skipped": share.skipped}, [])
