"""The scanned field as run.json records it."""

from typing import Any

from tomo4d.kernels.scanned import ScannedField
from tomo4d.settings.base import box


def field_entry(field: ScannedField | None) -> dict[str, Any] | None:
    """It is None if all of the volume was scanned."""
    if not field or field.is_whole:
        return None
    entry = {name: list(v) if isinstance(v, tuple) else v for name, v in vars(field).items()}
    if outline := entry.pop("outline"):
        entry |= {"outline": list(map(list, outline)), "center": None, "radius": None}
    return entry


def _field_from(entry: dict[str, Any]) -> ScannedField:
    own: dict[str, Any] = {n: tuple(v) if isinstance(v, list) else v for n, v in entry.items()}
    if outline := own.get("outline"):
        return ScannedField(own["shape"], slices=own["slices"], outline=tuple(map(tuple, outline)))
    return ScannedField(**own)


def scanned_field(manifest: dict[str, Any]) -> ScannedField:
    shape = tuple(manifest["grid"]["shape"][2:])
    if "field" not in manifest:
        return _inscribed(manifest, shape)
    return _field_from(manifest["field"] or {"shape": shape})


def labelled_field(manifest: dict[str, Any]) -> ScannedField | None:
    """Where the label images hold a class, unless that is everywhere."""
    label = manifest.get("corner_label")
    if label is None or label in (item["value"] for item in manifest["classes"]):
        return None
    return scanned_field(manifest)


def passed_on(source: dict[str, Any]) -> dict[str, Any]:
    """What a job on the volumes or labels of another OUT takes from that one's run.json."""
    if not source:
        return {}
    entries: dict[str, Any] = {"field": field_entry(scanned_field(source))}
    measured = source.get("measured", {})
    options = measured.get("options", {})
    if "outside" in measured and not options["mask"] and options["sample"] != "all":
        entries["source_outside"] = measured["outside"]
    return entries


def _inscribed(manifest: dict[str, Any], shape: tuple[int, ...]) -> ScannedField:
    """Version 0.4.0 recorded no field, and a whole slice's size only where its box reaches the end."""
    if manifest["job"] not in ("reconstruct", "run"):
        return ScannedField(shape)
    stored, asked = manifest["grid"]["box"][1:], box(manifest["settings"]["roi"] or ":,:,:")[1:]
    sizes = [stop for (_, stop), side in zip(stored, asked, strict=True) if side.stop is None]
    if not sizes:
        return ScannedField(shape)
    return ScannedField(shape, tuple((sizes[0] - 1) / 2 - at for at, _ in stored), sizes[0] / 2)
