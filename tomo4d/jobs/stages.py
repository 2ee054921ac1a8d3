"""What every staged job does: hold OUT, run its stages, and keep run.json true."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from tomo4d.cluster.workers import Workers
from tomo4d.io.result import GREY, grey_series, label_images, stored_images
from tomo4d.io.scans.opening import angle_range
from tomo4d.io.workspace import Workspace
from tomo4d.jobs import manifest
from tomo4d.jobs.catalogue import CallStage
from tomo4d.jobs.replacing import replacing_results
from tomo4d.report.sampling import series_window
from tomo4d.settings.base import Settings
from tomo4d.tasks.blocks import locked_runner
from tomo4d.tasks.needs import Needs, check_free_space
from tomo4d.tasks.run import Work

Location = str | Path
Stages = dict[str, Callable[[Any], None]]
_PATHS = (
    *("scans", "reference", "flats", "darks", "angles", "reference_angles"),
    *("volumes", "clean", "confidence", "labels", "model", "out", "scratch", "site"),
    *("to", "mask", "shape"),
)


def absolute[SomeSettings: Settings](settings: SomeSettings) -> SomeSettings:
    """Paths that mean the same on a worker, and to a later run from another folder."""

    def resolved(value: Any) -> Any:
        if isinstance(value, list):
            return [resolved(item) for item in value]
        return value if angle_range(value) else str(Path(value).expanduser().absolute())

    return settings.model_copy(
        update={n: resolved(v) for n in _PATHS if (v := getattr(settings, n, None))}
    )


@contextmanager
def holding(
    settings: Any, described: dict[str, Any], needs: Needs, running: Workers | None = None
) -> Iterator[dict[str, Any]]:
    """Hold an OUT that can take the `described` volumes. It yields every `Work`'s fields."""
    workspace = Workspace(Path(settings.out))
    manifest.check_fits(workspace.root, workspace.manifest(), described)
    check_free_space(needs, workspace.root, Path(settings.scratch or workspace.root))
    with locked_runner(workspace, settings, running) as runner:
        stored = workspace.manifest()
        manifest.check_fits(workspace.root, stored, described)
        if manifest.misfit(workspace.root, stored, described):  # Nothing of it will be left.
            stored = {}
        if "volumes_started" in stored:  # The write grid is fixed once there are shards.
            described["grid"]["slab_depth"] = stored["grid"]["slab_depth"]
        # An interruption must not lose the options that later runs keep.
        if "measured" in stored:
            described["measured"] = {"options": stored["measured"]["options"]}
        if "report" in stored:
            described["report"] = stored["report"]
        yield {"settings": settings, "runner": runner, "manifest": described, "earlier": stored}


def _describe_for_viewers(work: Work) -> None:
    images = stored_images(work.out, work.manifest)
    work.stored("volumes.ome.zarr").list_labels(label_images(work.manifest)[::-1])
    windows = {"confidence": (0.0, 100.0), "changed_at": (0.0, max(work.manifest["frames"][-1], 1))}
    if grey := grey_series(images):
        windows |= dict.fromkeys(GREY, series_window(images[grey]))
    for name in windows.keys() & images.keys():
        images[name].set_display_window(*windows[name])


def finish(work: Work, stages: Stages, call: CallStage) -> Path:
    workspace, record, start = work.runner.workspace, work.manifest, time.perf_counter()
    resources = work.runner.workers.resources
    with replacing_results(work):
        work.note(f"Computing on {resources.description}.")
        record |= {"device": resources.device, "timings": work.runner.timings}
        for name, stage in stages.items():
            if "volumes_started" in record:
                workspace.write_manifest(record)
            call(name, partial(stage, work))
        if "grid" in record and record["job"] != "train":
            _describe_for_viewers(work)
        record |= {"complete": True, "seconds": round(time.perf_counter() - start, 2)}
        workspace.write_manifest(record)
    return work.out
