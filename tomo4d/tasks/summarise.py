"""The last stages: the table of classes, and the report."""

from typing import Any

from tomo4d.io.files import write_text
from tomo4d.io.tables import write_table
from tomo4d.report.page import render_report
from tomo4d.tasks.labelling import Labelled
from tomo4d.tasks.run import Run, Work

_OF_LABELS = ("classes", "hmm", "drift", "refined_voxels", "label_images", "further_images")


def _class_rows(run: Labelled) -> list[dict[str, Any]]:
    record, labelling = run.manifest, run.labelling
    size, unrefined = record["grid"]["voxel_size_um"], labelling.counts["segmentation"]
    refined = labelling.counts.get("refined", unrefined)
    return [
        {
            "frame": number,
            "time_s": record["times"] and record["times"][t],
            "class": item.value,
            "name": item.name,
            "voxels": (voxels := int(refined[t, index])),
            "volume_mm3": size and float(f"{voxels * (size / 1000) ** 3:.7g}"),
            "voxels_unrefined": int(unrefined[t, index]),
        }
        for t, number in enumerate(record["frames"])
        for index, item in enumerate(labelling.classes)
    ]


def measure(run: Labelled) -> None:
    write_table(run.out / "tables" / "classes.csv", _class_rows(run))
    run.manifest["classes"] = [item.model_dump() for item in run.labelling.classes]


def report(run: Work) -> None:
    assert run.volumes.image
    labels, rows = None, []
    if isinstance(run, Labelled):
        labels, rows = run.label_image("refined"), _class_rows(run)
    reference = run.reference.image if isinstance(run, Run) and run.reference else None
    write_text(
        run.out / "report.html",
        render_report(run.manifest, run.volumes.image, reference, labels, rows),
    )


def report_keeping_labels(run: Run) -> None:
    """`reconstruct` leaves an earlier run's labels in place, and says if they no longer belong."""
    earlier = run.earlier
    if "classes" in earlier and earlier["volumes_key"] == run.manifest["volumes_key"]:
        run.manifest |= {name: earlier[name] for name in _OF_LABELS if name in earlier}
    elif (run.out / "volumes.ome.zarr" / "labels").exists():
        run.warn(
            "The labels and tables in OUT come from earlier volumes. Repeat `tomo4d run` to renew"
            " them."
        )
    report(run)
