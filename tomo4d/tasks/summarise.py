"""The last stages: the table of classes, and the report."""

from typing import Any

from tomo4d.io.files import write_text
from tomo4d.io.tables import write_table
from tomo4d.report.page import render_report
from tomo4d.tasks.labelling import LabelledRun
from tomo4d.tasks.run import Run


def _class_rows(run: LabelledRun) -> list[dict[str, Any]]:
    series, labelling, size = run.plan.series, run.labelling, run.plan.grid.voxel_size_mm
    return [
        {
            "frame": number,
            "time_s": series.frames[number].time,
            "class": item.value,
            "name": item.name,
            "voxels": (voxels := int(labelling.counts["refined"][t, index])),
            "volume_mm3": size and float(f"{voxels * size**3:.7g}"),
            "voxels_unrefined": int(labelling.counts["segmentation"][t, index]),
        }
        for t, number in enumerate(series.chosen)
        for index, item in enumerate(labelling.classes)
    ]


def measure(run: LabelledRun) -> None:
    write_table(run.out / "tables" / "classes.csv", _class_rows(run))
    run.manifest["classes"] = [item.model_dump() for item in run.labelling.classes]


def report(run: Run) -> None:
    assert run.volumes.image
    labels, rows = None, []
    if isinstance(run, LabelledRun):
        labels, rows = run.label_image("refined"), _class_rows(run)
    reference = run.reference.image if run.reference else None
    write_text(
        run.out / "report.html",
        render_report(run.manifest, run.volumes.image, reference, labels, rows),
    )
