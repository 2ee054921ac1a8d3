"""The stage that writes a picture and JSON for each input."""

from functools import partial
from pathlib import Path
from typing import Any

from tomo4d.errors import InputError
from tomo4d.io.files import read_json, remove, write_json
from tomo4d.io.tables import write_table
from tomo4d.io.vision.finding import output_names
from tomo4d.io.vision.flow import write_flow
from tomo4d.io.vision.images import write_picture
from tomo4d.tasks.blocks import Done
from tomo4d.tasks.vision.gathering import Item
from tomo4d.tasks.vision.run import Share, VisionRun
from tomo4d.tasks.vision.task import Prediction, Task, filled

FORMAT = {"format": "tomo4d-prediction", "format_version": 1}
_NOT_TABULATED = {*FORMAT, "task", "width", "height"}


def predict(run: VisionRun) -> None:
    paths = [item.path for item in run.found.items]
    names = dict(zip(paths, output_names(paths, {"run"}, run.task.map_names), strict=True))
    if renamed := [path for path in paths if names[path] != path.stem]:
        run.note(
            f"So that no two share a name, {len(renamed)} results have longer ones: those of"
            f" {renamed[0]} are called {names[renamed[0]]}."
        )

    def work(share: Share) -> partial[Done]:
        return partial(_block, share, {i.path: run.out / names[i.path] for i in share.items})

    results = run.compute("predict", run.parts(), work)
    _tabulate(run, [names[path] for path in paths if str(path) not in run.manifest["skipped"]])
    run.manifest["first_picture"] = next(r["picture"] for r in results if r["picture"])
    for warning in list(dict.fromkeys(w for result in results for w in result["warnings"]))[:5]:
        run.warn(warning)


def _tabulate(run: VisionRun, names: list[str]) -> None:
    """The single numbers and words of every JSON file, with a row for each frame."""
    rows = [
        {
            name: value
            for name, value in (content | frame).items()
            if name not in _NOT_TABULATED and not isinstance(value, list | dict)
        }
        for content in (read_json(run.out / f"{name}.json") for name in names)
        for frame in content.get("frames", [{}])
    ]
    write_table(run.out / "predictions.csv", filled(rows))


def _block(share: Share, stems: dict[Path, Path]) -> Done:
    warnings: dict[str, None] = {}
    written = [
        files
        for _, files in share.each(lambda item: _write(share, item, stems[item.path], warnings))
    ]
    picture = written[0][0].name if written else None
    result = {"skipped": share.skipped, "picture": picture, "warnings": list(warnings)}
    return Done(result, [file for files in written for file in files])


def _pictures(task: Task, stem: Path, prediction: Prediction) -> list[Path]:
    endings = {".overlay.jpg": prediction.overlay, ".png": prediction.picture}
    endings |= zip((f".{name}.png" for name in task.map_names), prediction.maps, strict=True)
    files = [write_picture(Path(f"{stem}{end}"), shown) for end, shown in endings.items() if shown]
    if prediction.flow is not None:
        files.append(write_flow(Path(f"{stem}.flo"), prediction.flow))
    return files


def _write(share: Share, item: Item, stem: Path, warnings: dict[str, None]) -> list[Path]:
    """A video gets its first frame's pictures, one JSON file, and a folder with every frame's."""
    task, files = share.task, list[Path]()
    content: dict[str, Any] = FORMAT | {"task": task.name, "input": str(item.path)}
    content |= item.source.facts
    remove(frames := Path(f"{stem}.frames"))  # Those of an earlier run may be of another video.
    for frame in task.frames(item):
        share.permit.check()
        prediction = task.predict(item, frame)
        if warning := prediction.facts.get("warning"):
            warnings[warning] = None
        if not files:
            files += _pictures(task, stem, prediction)
            content |= {"width": frame.picture.width, "height": frame.picture.height}
        if frame.number is None:
            content |= prediction.facts
        else:
            files += _pictures(task, frames / f"{frame.number:06}", prediction)
            when = {"frame": frame.number, "time_s": frame.time_s}
            content.setdefault("frames", []).append(when | prediction.facts)
    if not files:
        raise InputError(f"{item.path} has no frames, or none that --frames selects.")
    write_json(facts := Path(f"{stem}.json"), content)
    return [*files, facts]
