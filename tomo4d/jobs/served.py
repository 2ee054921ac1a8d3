"""What a run takes from a server's form, and what it shows there when it is done."""

import json
import os
from functools import partial
from pathlib import Path
from typing import Any

from tomo4d.cluster.workers import require_engine
from tomo4d.io.config import read_site
from tomo4d.io.files import read_json
from tomo4d.io.tables import table_rows
from tomo4d.settings.compute import ComputeSettings

_SERVED = "TOMO4D_SERVED_SETTINGS"
_SIDE = 512
_MOST_LISTED = 20


def serve_with(settings: ComputeSettings) -> None:
    """Runs are child processes of the server, so they find its compute settings here."""
    require_engine(settings)
    read_site(settings.site)
    os.environ[_SERVED] = settings.model_dump_json(
        exclude_unset=True, include=set(ComputeSettings.model_fields)
    )


def from_form[SomeSettings: ComputeSettings](settings: SomeSettings) -> SomeSettings:
    """A form sends its defaults back too. They must not override what a run would inherit."""
    served = json.loads(os.environ.get(_SERVED, "{}"))
    given = settings.model_dump(exclude_defaults=True)
    return settings.checked(served | {name: _trimmed(value) for name, value in given.items()})


def _trimmed(value: Any) -> Any:
    """A form's boxes take line breaks, so Enter or a paste would become part of a path."""
    if isinstance(value, list):
        return [_trimmed(item) for item in value]
    return value.strip() if isinstance(value, str) else value


def key_numbers(out: Path) -> list[dict[str, str]]:
    manifest = read_json(out / "run.json") or {}
    grid, centers = manifest.get("grid", {}), manifest.get("center")
    rows = {
        "Results": out,
        "Shape (t, z, y, x)": " × ".join(map(str, grid.get("shape", []))),
        "Voxel size (µm)": grid.get("voxel_size_um") and f"{grid['voxel_size_um']:.4g}",
        "Rotation centre": centers and f"{min(centers):.2f} to {max(centers):.2f}",
        "Device": manifest.get("device"),
        "Seconds": manifest.get("seconds"),
        **_class_voxels(out, manifest),
    }
    warnings = [("Warning", text) for text in manifest.get("warnings", [])[:_MOST_LISTED]]
    return [{"what": what, "value": str(v)} for what, v in [*rows.items(), *warnings] if v]


def _class_voxels(out: Path, manifest: dict[str, Any]) -> dict[str, str]:
    table, voxels = out / "tables" / "classes.csv", dict[str, list[int]]()
    if "classes" not in manifest or not table.exists():
        return {}
    for row in table_rows(table, ("name", "voxels")):
        voxels.setdefault(row["name"], []).append(row["voxels"])
    return {
        f"Voxels of {name}, first to last": f"{v[0]:,} to {v[-1]:,}" for name, v in voxels.items()
    }


def slice_picture(out: Path) -> str | None:
    """The last time point's middle slice and its labels, as a data URL. A model folder has none."""
    manifest = read_json(out / "run.json") or {}
    if not manifest.get("complete") or not (out / "volumes.ome.zarr").is_dir():
        return None
    from tomo4d.io.result import grey_series, stored_images
    from tomo4d.report import pictures
    from tomo4d.report.sampling import sample, step_for

    images, (count, depth, *sides) = stored_images(out, manifest), manifest["grid"]["shape"]
    box = slice(depth // 2, depth // 2 + 1), slice(None), slice(None)
    middle = partial(sample, t=count - 1, box=box, step=step_for(sides, _SIDE))
    plane = middle(images[(grey := grey_series(images)) or "confidence"])[0]
    picture = pictures.grey(plane, pictures.grey_window(plane))
    shown = {"Slice" if grey else "Confidence": picture}
    if "refined" in images:
        values = [item["value"] for item in manifest["classes"]]
        shown["Labels"] = pictures.overlay(picture, middle(images["refined"])[0], values)
    return pictures.data_url(pictures.sheet(shown, 2))
