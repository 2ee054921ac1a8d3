"""Each class's size against time."""

import base64
import io
from typing import Any

from matplotlib.figure import Figure

from tomo4d.report.colours import class_colour


def class_curve(rows: list[dict[str, Any]], index: int) -> str:
    """One class's rows of the table, as the data URL of an SVG."""
    time, time_label = (
        ("frame", "time point") if rows[0]["time_s"] is None else ("time_s", "time (s)")
    )
    figure = Figure(figsize=(4, 2.6), layout="constrained")
    axes, x = figure.subplots(), [row[time] for row in rows]
    colour = "#" + bytes(class_colour(index)).hex()
    axes.plot(
        x, [row["voxels_unrefined"] for row in rows], ":", color=colour, label="each on its own"
    )
    axes.plot(
        x,
        [row["voxels"] for row in rows],
        marker="o" * (len(rows) < 40),
        markersize=3,
        color=colour,
        label="refined",
    )
    axes.set(
        xlabel=time_label,
        ylabel="voxels",
        ylim=(0, 1.1 * max(max(r["voxels"], r["voxels_unrefined"], 1) for r in rows)),
    )
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, fontsize="small")
    stream = io.BytesIO()
    figure.savefig(stream, format="svg", metadata={"Date": None, "Creator": None})
    return "data:image/svg+xml;base64," + base64.b64encode(stream.getvalue()).decode()
