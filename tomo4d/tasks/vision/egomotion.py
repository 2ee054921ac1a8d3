"""`egomotion`: a classifier from few labels, whose features come from images that have none."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tomo4d.errors import InputError
from tomo4d.io import model_card
from tomo4d.io.vision.images import Frame
from tomo4d.tasks.vision.classifying import SmallImages
from tomo4d.tasks.vision.gathering import Gathering, Item
from tomo4d.tasks.vision.task import Prediction, Row

if TYPE_CHECKING:
    from tomo4d.tasks.vision.school import School

PRETRAINED = "pretrained.safetensors"
_JOLT = 0.13, 0.13, 0.31  # about 2 pixels of 28, and 18°
_PRETRAINING = 0.9  # of the time


def evenly(labels: np.ndarray, count: int, seed: int) -> np.ndarray:
    """`count` of the rows that have a label: one of each class, then another of each, and so on."""
    rows = np.random.default_rng(seed).permutation(np.flatnonzero(labels >= 0))
    rank = np.empty(len(rows), int)
    for label in np.unique(labels[rows]):
        own = labels[rows] == label
        rank[own] = np.arange(own.sum())
    return rows[rank.argsort(kind="stable")[:count]]


class Egomotion(SmallImages):
    name = "egomotion"

    def network_class(self) -> Any:
        from tomo4d.models.vision.classifier import Classifier

        return Classifier

    def gather_lessons(self, found: Gathering) -> None:
        self.label(found)

    def plan(self, found: Gathering) -> None:
        names, labelled = self.names(found), sum(bool(item.label) for item in found.items)
        if not len(names) <= (count := self.settings.label_count or labelled) <= labelled:
            raise InputError(
                f"--label-count must be from {len(names)}, one for each class, to the {labelled:,}"
                " labelled images."
            )
        found.notes.append(f"It learns from {len(found.items):,} images and {count:,} labels.")
        self.plan_for(found, names)
        if self.settings.pretrained:
            self._take_over(model_card.model_folder(self.settings.pretrained))

    def _take_over(self, lender: Path) -> None:
        lent, card = model_card.read_vision_card(lender, self.name), self.card
        if lent.architecture.encoder != card.architecture.encoder:
            raise InputError("--pretrained was trained with another --encoder.")
        if not (lender / PRETRAINED).is_file():
            raise InputError(f"--pretrained has no {PRETRAINED}.")
        self._lent = lender / PRETRAINED
        card.preprocessing.size = self.settings.size or lent.preprocessing.size
        card.trained_on.images = lent.trained_on.images
        how = {
            name: lent.trained_on.settings[name] for name in ("pretraining", "pretraining_steps")
        }
        card.trained_on.settings |= how | {"pretrained": model_card.weights_digest(lender)}

    def fit(self, school: School) -> Any:
        from tomo4d.io.model_weights import load_weights, write_tensors
        from tomo4d.models.vision.classifier import ClassLesson
        from tomo4d.models.vision.egomotion import EgomotionLesson, SlowLesson

        settings, (images, labels) = self.settings, self.shelved(school)
        network = school.built(lambda: self.untrained(self.encoder_folder))
        if settings.pretrained:
            load_weights(network.base(), self._lent)
        elif lesson := {"egomotion": EgomotionLesson, "slow": SlowLesson}.get(settings.pretraining):
            school.teach(lesson(network, images), settings.pretraining_steps, 0, _PRETRAINING)
        write_tensors(school.out / PRETRAINED, network.base().state_dict())
        rows = evenly(labels, settings.label_count or len(labels), settings.seed)
        jolt = _JOLT if settings.jolt else (0, 0, 0)
        tuning = ClassLesson(network, images, labels, rows, False, jolt)
        school.teach(tuning, settings.steps, _PRETRAINING, 1)
        return network

    def predict(self, item: Item, frame: Frame) -> Prediction:
        return self.told(frame, self.classified(self.outputs(item, frame)))

    def score(self, item: Item, frame: Frame) -> list[Row]:
        return [self.row(item, self.name, self.outputs(item, frame)["classes"])]


TASK = Egomotion
