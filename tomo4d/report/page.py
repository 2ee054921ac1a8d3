"""report.html: one file that needs no network, and is under 20 MB whatever the run's size."""

import base64
import hashlib
from pathlib import Path
from typing import Any

import jinja2

from tomo4d.io.result import grey_series, label_images, stored_images, with_times
from tomo4d.report import provenance, wording
from tomo4d.report.colours import hex_colour
from tomo4d.report.curves import class_rows, curves, headlines
from tomo4d.report.methods import Methods
from tomo4d.report.objects import objects
from tomo4d.report.quality import checks
from tomo4d.report.sampling import series_window
from tomo4d.report.slices import slices
from tomo4d.report.solid import solid

_TEMPLATES = Path(__file__).with_name("templates")
_SCRIPTS = "figures", "charts", "slices", "tracing", "solid", "page"
# In bytes. Charts and text have limits of their own, and take under 3 MB together.
_SLICES_BUDGET, _SOLID_BUDGET = 12_000_000, 3_500_000
_MOST_MESSAGES = 100


def render_report(
    root: Path,
    manifest: dict[str, Any],
    title: str | None = None,
    window: tuple[float, float] | None = None,
) -> str:
    manifest = with_times(manifest)
    images, hide = stored_images(root, manifest), provenance.without_folders(manifest)
    grey, labels = grey_series(images), label_images(manifest)
    window = window or (series_window(images[grey]) if grey else (0, 1))
    cuts = slices(manifest, images, window, _SLICES_BUDGET)
    shown, classes = cuts["shown"], manifest["classes"] if labels else []
    findings, summary = checks(manifest, images, shown), []
    names = [item["name"] for item in manifest["inputs"] if item["role"] == "series"]
    data = {
        "title": title or " to ".join(dict.fromkeys([names[0], names[-1]])),
        "ticks": manifest["times"] or manifest["frames"],
        "inSeconds": bool(manifest["times"]),
        "moments": {t: wording.moment(manifest, t) for t in shown},
        "classes": [item | {"colour": hex_colour(i)} for i, item in enumerate(classes)],
        "window": window,
        "valueUnit": manifest["value_unit"] if manifest["value_unit"].startswith("1/") else "",
        "slices": cuts,
        "solid": solid(manifest, images[labels[-1]], shown, _SOLID_BUDGET) if labels else None,
        "curves": [],
        "objects": [],
        "checks": [check.chart for check in findings if check.chart],
    }
    if labels and (root / "tables" / "classes.csv").exists():
        ts, rows = class_rows(root / "tables", manifest)
        data["curves"] = curves(manifest, ts, rows) if len(ts) > 1 else []
        data["objects"] = objects(root / "tables", manifest, rows, shown)
        summary = headlines(manifest, rows)
    script = "\n".join((_TEMPLATES / f"{name}.js").read_text("utf-8") for name in _SCRIPTS)
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES), autoescape=True, trim_blocks=True
    )
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    page = templates.get_template("page.html").render(
        run=manifest,
        data=data,
        summary=summary,
        checks=findings,
        methods=Methods(root, manifest),
        settings=provenance.settings_tables(manifest, hide),
        **{
            kind: [hide(text) for text in provenance.some(manifest[kind], _MOST_MESSAGES)]
            for kind in ("warnings", "notes")
        },
        counted=wording.counted,
        size=wording.voxel_size(manifest),
        style=(_TEMPLATES / "page.css").read_text("utf-8"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    return page.encode(errors="replace").decode()  # A file's name need not be valid Unicode.
