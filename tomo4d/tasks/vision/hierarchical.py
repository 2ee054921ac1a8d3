"""`hierarchical`: a coarse classifier, and specialists for the classes that it confuses."""

from itertools import compress
from typing import TYPE_CHECKING, Any

import numpy as np

from tomo4d.errors import InputError
from tomo4d.io.files import write_json
from tomo4d.io.vision.images import Frame
from tomo4d.kernels.vision.hierarchy import confusion, grouped
from tomo4d.tasks.vision.classifying import SmallImages
from tomo4d.tasks.vision.gathering import Gathering, Item
from tomo4d.tasks.vision.task import Prediction, Row

if TYPE_CHECKING:
    from tomo4d.tasks.vision.school import School

FORMAT = {"format": "tomo4d-hierarchy", "format_version": 1}
_JOLT = 0.11, 0.11, 0
_KEPT_SHARE, _MOST_KEPT = 0.1, 200  # of each class, to find what the flat network confuses
_FLAT = 0.6  # of the time


class Hierarchical(SmallImages):
    name = "hierarchical"
    least_classes = 3

    def network_class(self) -> Any:
        from tomo4d.models.vision.hierarchical import HierarchicalNet

        return HierarchicalNet

    def plan(self, found: Gathering) -> None:
        names = self.names(found)
        if (groups := self.settings.groups or round(len(names) ** 0.5)) >= len(names):
            raise InputError(f"--groups must be fewer than the {len(names)} classes.")
        self.plan_for(found, names, groups=groups)

    def _groups(self, members: np.ndarray) -> list[list[str]]:
        return [list(compress(self.classes, own)) for own in members]

    def fit(self, school: School) -> Any:
        from tomo4d.models.vision.hierarchical import FlatLesson, SpecialistLesson

        settings, network = self.settings, school.built(lambda: self.untrained(self.encoder_folder))
        is_encoded = school.encodes_once(network, self.shape_for(1), len(school.share.items))
        images, labels = self.shelved(school, network if is_encoded else None)
        random, every = np.random.default_rng(settings.seed), np.arange(len(labels))
        classes = [random.permutation(every[labels == n]) for n in range(len(self.classes))]
        counts = [int(np.clip(_KEPT_SHARE * len(own), 1, _MOST_KEPT)) for own in classes]
        kept = np.concatenate([own[:n] for own, n in zip(classes, counts, strict=True)])
        # A class's only image has to serve twice.
        rest = np.concatenate(
            [own[min(n, len(own) - 1) :] for own, n in zip(classes, counts, strict=True)]
        )

        flat = FlatLesson(network, images, labels, rest, is_encoded, _JOLT)
        school.teach(flat, settings.steps, 0, _FLAT)
        confused = confusion(flat.chances(kept), labels[kept])
        network.divide(members := grouped(confused, len(network.specialists)))
        found = {"groups": self._groups(members), "classes": self.classes}
        write_json(
            school.out / "hierarchy.json",
            FORMAT | found | {"confusion": confused.astype(float).round(4)},
        )
        fine = SpecialistLesson(network, images, labels, every, is_encoded, _JOLT)
        school.teach(fine, settings.specialist_steps, _FLAT, 1)
        return network

    def predict(self, item: Item, frame: Frame) -> Prediction:
        outputs = self.outputs(item, frame)
        best = outputs["groups"].argmax()
        group = {
            "group": self._groups(self.network.members.cpu().numpy())[best],
            "group_probability": round(float(outputs["groups"][best]), 4),
        }
        return self.told(frame, self.classified(outputs) | group)

    def score(self, item: Item, frame: Frame) -> list[Row]:
        outputs = self.outputs(item, frame)
        return [
            self.row(item, self.name, outputs["classes"]),
            self.row(item, "flat", outputs["flat"]),
        ]


TASK = Hierarchical
