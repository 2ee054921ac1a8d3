"""`endoscopy`: the length of a marked lesion, through predicted depth."""

from typing import Any, NamedTuple

import numpy as np
from PIL import Image
from scipy import ndimage

from tomo4d.errors import InputError
from tomo4d.io.vision.images import Frame
from tomo4d.io.vision.sheets import Sheet
from tomo4d.kernels.vision.metrology import span
from tomo4d.report.vision import annotated, by_depth
from tomo4d.tasks.vision.gathering import Columns, Gathering, Item, mark_columns, points
from tomo4d.tasks.vision.task import Prediction, Row, Task
from tomo4d.tasks.vision.views import Variation, resized

_MARKS = "marks.csv"
_OTHER_VIEW = 0.1  # how far the field of view may be from that of the training images


class _Mark(NamedTuple):
    ends: np.ndarray
    name: str
    size_mm: float
    depth_mm: float
    angle: float  # its length at a depth of 1
    true_mm: float
    is_reference: bool


def _columns(sheet: Sheet) -> Columns:
    ends = {"start": points(sheet, "x1", "y1"), "end": points(sheet, "x2", "y2")}
    if (same := (ends["start"] == ends["end"]).all(axis=1)).any():
        raise sheet.refuse(int(same.argmax()), "x2", "so the mark's two ends are one point")
    return ends | mark_columns(sheet) | {n: sheet.sizes(n) for n in ("size_mm", "reference_mm")}


def _with_truths(sheet: Sheet) -> Columns:
    sheet.require("size_mm")
    return _columns(sheet)


def _half_view(item: Item) -> float:
    """The tangent of half the field of view."""
    assert item.camera
    return (item.camera.cx + 0.5) / item.camera.fx


class Endoscopy(Task):
    name = "endoscopy"
    variation = Variation(most=4, turns=True, in_all=2400)

    def network_class(self) -> Any:
        from tomo4d.models.vision.depth import DepthNet

        return DepthNet

    def gather_lessons(self, found: Gathering) -> None:
        found.depths()
        found.cameras(depth_units=True)

    def plan(self, found: Gathering) -> None:
        self.draft(conditions={"half_view": float(np.median(list(map(_half_view, found.items))))})

    def gather_inputs(self, found: Gathering) -> None:
        if self.settings.marks or found.has_sheet(_MARKS):
            found.sheet([_MARKS], _columns)
        else:
            found.notes.append(f"There is no {_MARKS} or --marks, so only depth is predicted.")
        self._gather_cameras(found)

    def gather_truths(self, found: Gathering) -> None:
        found.sheet([_MARKS], _with_truths)
        self._gather_cameras(found)

    def _gather_cameras(self, found: Gathering) -> None:
        found.cameras()
        trained = self.card.trained_on.conditions["half_view"]
        if any(abs(_half_view(item) / trained - 1) > _OTHER_VIEW for item in found.items):
            found.warnings.append(
                f"The model was trained with a field of view of {2 * np.degrees(np.arctan(trained)):.0f}°,"
                " and this camera has another. Its depths will be wrong."
            )

    def targets(self, item: Item, frame: Frame, shape: tuple[int, int]) -> list[np.ndarray]:
        if np.isnan(log_depth := resized(np.log(item.depth(frame)), shape)).all():
            raise InputError(f"The depth map of {item.path} is empty.")
        return [log_depth[None]]

    def _measured(self, item: Item, frame: Frame) -> tuple[np.ndarray, list[_Mark]]:
        """The depth map in millimetres, and the marks. A reference among them rescales both."""
        camera = item.lens(frame)
        depth = 1000 * np.exp(resized(self.outputs(item, frame)["log_depth"][0], frame.shape))
        if not item.rows:
            return depth, []
        ends, rows = item.marks(frame, "start", "end")
        rays, known = camera.rays(ends), np.isfinite(rows["reference_mm"])
        far = ndimage.map_coordinates(depth, ends.T[::-1], order=1, mode="nearest").T
        ratios = (rows["reference_mm"] / span(rays, far))[known]
        scale = np.median(ratios) if known.any() else 1
        numbers = scale * span(rays, far), scale * far.mean(1), span(rays, np.ones_like(far))
        columns = (values.tolist() for values in (rows["name"], *numbers, rows["size_mm"], known))
        return scale * depth, list(map(_Mark, ends, *columns, strict=False))

    def predict(self, item: Item, frame: Frame) -> Prediction:
        depth, marks = self._measured(item, frame)
        units = 10.0 ** np.floor(np.log10(65535 / depth.max()))
        taught = f"the depth maps of '{self.card.trained_on.data}', which the model was trained on"
        facts = {
            "marks": [
                {"name": m.name, "size_mm": round(m.size_mm, 2), "depth_mm": round(m.depth_mm, 1)}
                for m in marks
            ],
            "scale_from": "the reference mark" if any(m.is_reference for m in marks) else taught,
            "depth_units_per_metre": 1000 * units,
        }
        lines = [(mark.ends, f"{mark.name} {mark.size_mm:.1f} mm") for mark in marks]
        picture = Image.fromarray((depth * units).round().astype(np.uint16))
        return Prediction(picture, facts, annotated(by_depth(frame.picture, depth), lines))

    def score(self, item: Item, frame: Frame) -> list[Row]:
        return [
            {
                "method": self.name,
                "truth": mark.true_mm,
                "answer": mark.size_mm,
                "angle": mark.angle,
            }
            for mark in self._measured(item, frame)[1]
            if np.isfinite(mark.true_mm) and not mark.is_reference
        ]

    def summarise(self, rows: list[Row]) -> dict[str, dict[str, float]]:
        """The constant depth is the one that suits these very marks best: a weighted median."""
        truths, answers, angles = np.array([[r["truth"], r["answer"], r["angle"]] for r in rows]).T
        best = np.quantile(truths / angles, 0.5, weights=angles, method="inverted_cdf")
        return {
            method: {
                "error_mm": float(np.abs(sizes - truths).mean()),
                "error_percent": float(100 * np.abs(sizes / truths - 1).mean()),
            }
            for method, sizes in {self.name: answers, "best constant depth": best * angles}.items()
        }


TASK = Endoscopy
