"""`gaze`: where people will look."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from tomo4d.errors import InputError
from tomo4d.io.tables import write_table
from tomo4d.io.vision.images import Frame
from tomo4d.io.vision.sheets import Sheet
from tomo4d.kernels.vision import fixations, scores
from tomo4d.kernels.vision.saliency import centre_prior
from tomo4d.report.vision import as_map, glowing
from tomo4d.tasks.vision.gathering import Columns, Gathering, Item, points
from tomo4d.tasks.vision.task import Prediction, Row, Task
from tomo4d.tasks.vision.views import Variation, resized

if TYPE_CHECKING:
    from tomo4d.tasks.vision.school import School

_DEGREES_WIDE = 33
_PEAKS = 5


def _columns(sheet: Sheet) -> Columns:
    if sheet.path.name.lower() == "fixations.csv":
        return {"points": points(sheet, "x", "y")}
    sheet.require("subject", "x", "y")
    return {
        "points": np.stack([sheet.numbers(name, optional=True) for name in "xy"], axis=1),
        "time_ms": sheet.numbers("time_ms"),
        "subject": sheet.texts("subject"),
    }


class Gaze(Task):
    name = "gaze"
    variation = Variation(most=6, zooms=(0.8, 1.3), in_all=300)

    def network_class(self) -> Any:
        from tomo4d.models.vision.gaze import GazeNet

        return GazeNet

    def gather_truths(self, found: Gathering) -> None:
        found.sheet(["fixations.csv", "gaze.csv"], _columns)

    def plan(self, found: Gathering) -> None:
        labels, weight = sorted({item.label for item in found.items}), self.settings.cooperation
        classes = labels if weight and len(labels) > 1 and all(labels) else []
        if classes:
            found.notes.append(f"A classifier of {', '.join(classes)} is trained along with it.")
        enhanced = self.settings.network == "enhanced"
        self.draft(classes, enhanced=enhanced, classes=len(classes), cooperation=weight)

    def _degree(self, frame: Frame) -> float:
        return self.settings.pixels_per_degree or frame.picture.width / _DEGREES_WIDE

    def _from_raw(self, item: Item, frame: Frame) -> list[Row]:
        rows, fastest = item.rows, self.settings.saccade_speed * self._degree(frame)
        return [
            {"image": str(item.path), "subject": subject, "x": x, "y": y, "duration_ms": duration}
            for subject in dict.fromkeys(rows["subject"])
            for own in [rows["subject"] == subject]
            for x, y, duration in fixations.find_fixations(
                rows["time_ms"][own], rows["points"][own], fastest
            ).round(1)
        ]

    def _fixations(self, item: Item, frame: Frame) -> np.ndarray:
        """Those on the image, as (x, y)."""
        found = item.rows["points"]
        if "time_ms" in item.rows:
            found = np.reshape([(r["x"], r["y"]) for r in self._from_raw(item, frame)], (-1, 2))
        inside = found[((found > -0.5) & (found < np.array(frame.picture.size) - 0.5)).all(axis=1)]
        if 2 * len(inside) <= len(found) or inside.max() <= 1:
            raise InputError(
                f"{item.path} has no fixations, or most lie outside it. x and y must be its pixels"
                " from the top left, and time_ms milliseconds."
            )
        return inside

    def _fixated(self, item: Item, frame: Frame, shape: tuple[int, int]) -> np.ndarray:
        at = (self._fixations(item, frame)[:, ::-1] + 0.5) * shape / frame.shape
        fixated = np.zeros(shape, bool)
        fixated[tuple(at.astype(int).T)] = True
        return fixated

    def targets(self, item: Item, frame: Frame, shape: tuple[int, int]) -> list[np.ndarray]:
        looked = fixations.density(
            self._fixations(item, frame), self._degree(frame), frame.shape, shape
        )
        label = self.classes.index(item.label) if self.classes else 0
        fixated = self._fixated(item, frame, shape).astype(np.float32)
        return [looked[None], fixated[None], np.array(label)]

    def fit(self, school: School) -> Any:
        raw = replace(school.share, items=[i for i in school.share.items if "time_ms" in i.rows])
        found = raw.each(lambda item: self._from_raw(item, item.source.image()), part=0)
        if rows := [row for _, rows in found for row in rows]:
            write_table(school.out / "fixations.csv", rows)
        return super().fit(school)

    def saliency(self, outputs: dict[str, np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
        """With a peak of 1."""
        smooth = resized(outputs["map"], shape)
        return np.where(smooth > outputs["threshold"], smooth / max(smooth.max(), 1e-12), 0)

    def predict(self, item: Item, frame: Frame) -> Prediction:
        outputs, size = self.outputs(item, frame), frame.picture.size
        grey = as_map(self.saliency(outputs, frame.shape), size)
        found = fixations.peaks(outputs["map"] / max(outputs["map"].max(), 1e-12), _PEAKS)
        facts: dict[str, Any] = {
            "peaks": [
                {
                    "x": round(x * size[0] - 0.5),
                    "y": round(y * size[1] - 0.5),
                    "height": round(h, 3),
                }
                for x, y, h in found.tolist()
            ]
        }
        return Prediction(grey, facts | self.classified(outputs), glowing(frame.picture, grey))

    def score(self, item: Item, frame: Frame) -> list[Row]:
        outputs, fixated = self.outputs(item, frame), self._fixated(item, frame, frame.shape)
        maps = {
            "gaze": self.saliency(outputs, frame.shape),
            "centre prior": centre_prior(frame.shape),
        }
        rows: list[Row] = [
            {
                "method": method,
                "auc_judd": scores.auc_judd(saliency, fixated),
                "nss": scores.scanpath_saliency(saliency, fixated),
            }
            for method, saliency in maps.items()
        ]
        if item.label in self.classes:
            rows[0]["class_accuracy"] = float(self.classified(outputs)["class"] == item.label)
        return rows


TASK = Gaze
