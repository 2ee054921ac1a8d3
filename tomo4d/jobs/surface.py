"""`surface`: a smooth mesh at any resolution, from a signed-distance network."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from tomo4d.errors import InputError, ReplacementError
from tomo4d.io.files import fingerprint
from tomo4d.io.shapes import SUFFIXES
from tomo4d.io.workspace import Workspace
from tomo4d.jobs import manifest
from tomo4d.jobs.catalogue import CallStage, directly
from tomo4d.jobs.stages import Location, Stages, absolute, finish
from tomo4d.settings.mesh import FORMATS
from tomo4d.settings.surface import SurfaceSettings
from tomo4d.tasks import surface as stages
from tomo4d.tasks.blocks import locked_runner
from tomo4d.tasks.needs import PROGRAM_BYTES, Needs
from tomo4d.tasks.surface_points import Source, open_source

SURFACE: Stages = {"points": stages.points, "fit": stages.fit, "extract": stages.extract}
_FITTING_BYTES = 1 << 30
_TRIANGLES_PER_CELL = 8  # of one side of the grid, for a compact shape
_TRIANGLE_BYTES, _STORED_BYTES = 400, 80


def surface(shape: Location, out: Location, **settings: Any) -> Path:
    """The folder or file `out`. The settings are the command's options, with underscores."""
    return surface_job(SurfaceSettings.checked({"shape": shape, "out": out, **settings}))


def surface_job(settings: SurfaceSettings, call: CallStage = directly) -> Path:
    settings = absolute(settings)
    out = Path(settings.out)
    if not (ending := _file_format(out)):
        return _in_folder(settings, open_source(settings), call)
    if out.exists() and out.resolve() == Path(settings.shape).resolve():
        raise InputError(f"{out} exists already, and is the SHAPE. Choose another name for -o.")
    if out.exists() and not settings.overwrite:
        raise ReplacementError(
            f"{out} exists already. Choose another name or a folder for -o, or add --overwrite."
        )
    if settings.formats:
        raise InputError("--formats needs a folder for -o; a file's ending gives its format.")
    source = open_source(settings)
    out.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".surface-", dir=out.parent) as folder:
        inside = settings.model_copy(update={"out": folder, "formats": [ending]})
        return (_in_folder(inside, source, call) / f"surface.{ending}").replace(out)


def _file_format(out: Path) -> str | None:
    ending = out.suffix.lower()[1:]
    if out.is_dir() or (ending not in FORMATS and f".{ending}" not in SUFFIXES):
        return None
    if ending not in FORMATS:
        raise InputError(f"A surface cannot be saved as .{ending}. Choose {', '.join(FORMATS)}.")
    return ending


def _in_folder(settings: SurfaceSettings, source: Source, call: CallStage) -> Path:
    workspace, shape = _workspace(settings), Path(settings.shape)
    given = {"role": "shape", "name": shape.name, "path": str(shape), "fingerprint": source.key}
    given["content"] = _content(shape)
    with locked_runner(workspace, settings) as runner:
        run = stages.SurfaceRun(
            settings=settings,
            runner=runner,
            manifest=manifest.common("surface", settings, [given]),
            earlier=workspace.manifest(),
            source=source,
        )
        return finish(run, SURFACE, call)


def _content(shape: Path) -> str:
    """An OUT or a folder changes as its labels are improved, so it is known by its place."""
    return fingerprint([shape]) if shape.is_file() else str(shape)


def _workspace(settings: SurfaceSettings) -> Workspace:
    """A rerun may fit the same shape in another way, but not replace another's surface."""
    workspace, shape = Workspace(Path(settings.out)), Path(settings.shape)
    if (stored := workspace.manifest()) and not settings.overwrite:
        manifest.check_job(workspace.root, stored, "surface")
        (given,), earlier = stored["inputs"], stored["settings"]
        same = (
            given["content"] == _content(shape)
            if "content" in given
            else given["path"] == str(shape)
        )
        if not same or (earlier["label"], earlier["frame"]) != (settings.label, settings.frame):
            raise ReplacementError(
                f"{workspace.root} holds the surface of another shape, from {given['path']}. Choose"
                " another OUT, or add --overwrite."
            )
    return workspace


def needs(settings: SurfaceSettings) -> Needs:
    if ending := _file_format(out := Path(settings.out)):
        raise InputError(
            "A submitted job keeps its log and its progress in a folder. Give"
            f" -o {out.with_suffix('')} --formats {ending}, for surface.{ending} in it."
        )
    open_source(settings)
    _workspace(settings)
    triangles, files = _TRIANGLES_PER_CELL * settings.resolution**2, len(settings.formats) + 1
    return Needs(
        disk=_STORED_BYTES * triangles * files,
        files=files + 8,
        block_memory=_TRIANGLE_BYTES * triangles,
        least_memory=PROGRAM_BYTES + _FITTING_BYTES,
    )
