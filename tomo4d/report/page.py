"""report.html: one file that needs no network."""

from typing import Any

import jinja2
import numpy as np

from tomo4d.io.store import Image
from tomo4d.report import pictures
from tomo4d.report.colours import class_colour

_SHOWN_FRAMES = 4
_SIDE = 400


def _middle_slice(image: Image, t: int, like: Image | None = None) -> np.ndarray:
    level, shrink = (like or image).level_near(_SIDE)
    z = image.shape[1] // 2 // shrink
    return image.read(t, slice(z, z + 1), level)[0]


def render_report(
    manifest: dict[str, Any],
    volumes: Image,
    reference: Image | None,
    labels: Image | None,
    rows: list[dict[str, Any]],
) -> str:
    shown = np.unique(
        np.linspace(0, volumes.shape[0] - 1, _SHOWN_FRAMES).round().astype(int)
    ).tolist()
    planes = [_middle_slice(volumes, t) for t in shown]
    references = (
        [_middle_slice(reference, t) for t in range(min(reference.shape[0], _SHOWN_FRAMES))]
        if reference
        else []
    )
    window = pictures.grey_window(*planes, *references)
    classes = [
        item | {"colour": "#" + bytes(class_colour(i)).hex()}
        for i, item in enumerate(manifest["classes"] if labels else [])
    ]
    slices = []
    for t, plane in zip(shown, planes, strict=True):
        picture = pictures.grey(plane, window)
        entry = {
            "frame": manifest["frames"][t],
            "time": manifest["times"] and manifest["times"][t],
            "grey": pictures.data_url(picture),
        }
        if labels:
            entry["labelled"] = pictures.data_url(
                pictures.overlay(
                    picture, _middle_slice(labels, t, volumes), [c["value"] for c in classes]
                )
            )
        slices.append(entry)
    if classes:
        from tomo4d.report.curves import class_curve  # Matplotlib takes a second to import.

        for index, item in enumerate(classes):
            item["curve"] = class_curve(
                [row for row in rows if row["class"] == item["value"]], index
            )
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("tomo4d.report", "."), autoescape=True
    )
    return templates.get_template("report.html").render(
        run=manifest, shape=volumes.shape, window=window, slices=slices, classes=classes,
        references=[pictures.data_url(pictures.grey(plane, window)) for plane in references],
    )  # fmt: skip
