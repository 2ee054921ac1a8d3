"""What the tasks that name an image's class share."""

from collections import Counter
from typing import TYPE_CHECKING, Any

import numpy as np

from tomo4d.errors import InputError
from tomo4d.io.vision.encoders import SMALL
from tomo4d.io.vision.images import Frame
from tomo4d.io.vision.sheets import Sheet
from tomo4d.kernels.vision.scores import recalls
from tomo4d.report.vision import subtitled
from tomo4d.tasks.vision.gathering import Columns, Gathering, Item, usual_size
from tomo4d.tasks.vision.task import Prediction, Row, Task

if TYPE_CHECKING:
    from tomo4d.tasks.vision.school import School

MAX_CLASSES = 1000
CLASSES = "classes.csv"
_SMALL_SIDES, _PRETRAINED_SIDE = (16, 32), 96


def _columns(sheet: Sheet) -> Columns:
    sheet.require("class")
    return {"class": sheet.texts("class")}


class Classifying(Task):
    """An image's class is its row's in classes.csv, if there is such a file, or else its folder's name."""

    least_classes = 2

    def label(self, found: Gathering) -> None:
        rows_of = found.rows_in([CLASSES], _columns, optional=True)

        spellings = {name.casefold(): name for name in (self.classes if self.folder else ())}

        def find(item: Item) -> dict[str, Any]:
            typed = rows_of(item).get("class", [""])
            if len(named := {spellings.setdefault(name.casefold(), name) for name in typed}) > 1:
                raise InputError(f"{CLASSES} gives {item.path} more than one class.")
            return {"label": named.pop()}

        if found.has_sheet(CLASSES):
            found.attach(find)

    def keep(self, found: Gathering, classes: Any, why: str) -> None:
        def check(item: Item) -> dict[str, Any]:
            if item.label not in classes:
                raise InputError(f"The class '{item.label}' {why}.")
            return {}

        if not (labelled := [item for item in found.items if item.label]):
            raise InputError(
                "No image has a class. Put each class in a folder of its own, or give each image a"
                f" row in {CLASSES} (image, class)."
            )
        if others := [item.path for item in found.items if not item.label]:
            found.warnings.append(
                f"{len(others):,} images have no class and are left out, such as {others[0]}."
            )
        found.items = labelled
        found.attach(check)

    def gather_lessons(self, found: Gathering) -> None:
        self.label(found)
        least, counts = self.settings.least_images, Counter(item.label for item in found.items)
        enough = {label for label, count in counts.items() if label and count >= least}
        self.keep(found, enough, f"has fewer images than --least-images {least}")

    def gather_truths(self, found: Gathering) -> None:
        self.label(found)
        self.keep(found, self.classes, f"is not one of the model's: {', '.join(self.classes[:20])}")

    def names(self, found: Gathering) -> list[str]:
        names = sorted({item.label for item in found.items} - {""})
        if not self.least_classes <= len(names) <= MAX_CLASSES:
            raise InputError(
                f"It takes from {self.least_classes} to {MAX_CLASSES} classes, each a folder of"
                f" images or a name in {CLASSES}. DATA has {len(names)} with enough images."
            )
        return names

    def shape_for(self, aspect: float) -> tuple[int, int]:
        return super().shape_for(1)

    def row(self, item: Item, method: str, logs: np.ndarray) -> Row:
        return {"method": method, "truth": item.label, "answer": self.classes[logs.argmax()]}

    def with_baselines(self, rows: list[Row]) -> list[Row]:
        own = [row for row in rows if row["method"] == self.name]
        commonest = Counter(row["truth"] for row in own).most_common(1)[0][0]
        guess = {"method": "commonest class", "answer": commonest}
        return rows + [{"image": row["image"], "truth": row["truth"]} | guess for row in own]

    def summary(self, rows: list[Row]) -> dict[str, float]:
        truths, answers = (np.array([row[name] for row in rows]) for name in ("truth", "answer"))
        each = recalls(truths, answers)
        return {
            "balanced_accuracy": float(np.mean(list(each.values()))),
            "accuracy": float((truths == answers).mean()),
            **{f"recall of {name}": share for name, share in each.items()},
        }


class SmallImages(Classifying):
    """Many small images, which are all kept at the network's size."""

    block_images, result_bytes = 512, 20_000

    def plan_for(self, found: Gathering, names: list[str], **options: Any) -> None:
        self.draft(names, classes=len(names), **options)
        own = int(np.clip(usual_size(found.items).max(), *_SMALL_SIDES))
        usual = own if self.settings.encoder == SMALL else _PRETRAINED_SIDE
        self.card.preprocessing.size = self.settings.size or usual

    def shape_for(self, aspect: float) -> tuple[int, int]:
        return (self.card.preprocessing.size or 0,) * 2

    def scratch_bytes(self, images: int) -> int:
        return (
            images * 6 * (self.settings.size or (self.shape_for(1)[0] if self._card else 32)) ** 2
        )

    def shelved(self, school: School, encoder: Any = None) -> tuple[np.ndarray, np.ndarray]:
        """The images, as the `encoder` network gives them if there is one, and their classes or −1."""
        numbers = {name: number for number, name in enumerate(self.classes)}
        shelf, shape = school.shelf(len(school.share.items)), self.shape_for(1)
        for item, planes in school.each(lambda i: self.planes(i, i.source.image(), shape)[None]):
            label = np.array([numbers.get(item.label, -1)])
            shelf.add([*(encoder.encoded(planes) if encoder else [planes]), label])
        images, labels = shelf.columns
        if lost := set(numbers.values()) - set(labels.tolist()):
            raise InputError(f"No image of the class '{self.classes[lost.pop()]}' can be read.")
        return images, labels

    def told(self, frame: Frame, facts: dict[str, Any]) -> Prediction:
        likeliest = Counter(facts["probabilities"]).most_common(3)
        lines = [f"{chance:.0%} {name}" for name, chance in likeliest]
        return Prediction(subtitled(frame.picture, lines, 160), facts)
