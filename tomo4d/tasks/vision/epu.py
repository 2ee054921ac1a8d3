"""`epu`: an image's class, and which perceptual features decided it."""

from collections import Counter
from typing import Any

import numpy as np

from tomo4d.io.vision.images import Frame
from tomo4d.kernels.vision.opponents import FEATURES, opponent_maps, relevance_map
from tomo4d.report.pictures import sheet
from tomo4d.report.vision import as_map, bars, glowing
from tomo4d.tasks.vision.classifying import Classifying
from tomo4d.tasks.vision.gathering import Gathering, Item
from tomo4d.tasks.vision.task import Prediction, Row
from tomo4d.tasks.vision.views import Variation, resized

_PANEL = 256


class Epu(Classifying):
    name = "epu"

    def __init__(self, settings: Any) -> None:
        super().__init__(settings)
        if not getattr(settings, "upright", False):
            self.variation = Variation(most=8, turns=True, in_all=1200)

    def network_class(self) -> Any:
        from tomo4d.models.vision.epu import EpuNet

        return EpuNet

    @property
    def _is_plain(self) -> bool:
        return self.options["plain"]

    def plan(self, found: Gathering) -> None:
        self.draft(names := self.names(found), classes=len(names), plain=self.settings.plain)

    def prepared(self, planes: np.ndarray) -> np.ndarray:
        return planes if self._is_plain else opponent_maps(planes)

    def targets(self, item: Item, frame: Frame, shape: tuple[int, int]) -> list[np.ndarray]:
        return [np.array(self.classes.index(item.label))]

    def _explained(self, outputs: dict[str, np.ndarray]) -> dict[str, Any]:
        """A contribution is a feature's score for the class, less its mean score for the others."""
        if self._is_plain:
            return {}
        chosen, scores = outputs["classes"].argmax(), outputs["scores"].astype(float)
        shares = (scores[:, chosen] - np.delete(scores, chosen, 1).mean(axis=1)) / 2
        return {
            "decided_by": FEATURES[shares.argmax()],
            "contributions": dict(zip(FEATURES, shares.round(4).tolist(), strict=True)),
            "scores": {
                feature: dict(zip(self.classes, own, strict=True))
                for feature, own in zip(FEATURES, scores.round(4).tolist(), strict=True)
            },
        }

    def predict(self, item: Item, frame: Frame) -> Prediction:
        outputs = self.outputs(item, frame)
        facts = self.classified(outputs) | self._explained(outputs)
        name, size = facts["class"], (_PANEL, _PANEL)
        evidence = outputs["evidence"]
        evidence = evidence[:, self.classes.index(name)] - evidence.mean(axis=1)
        picture = frame.picture.resize(size)
        panels = {f"{facts['probabilities'][name]:.0%} {name}": picture}
        if not self._is_plain:
            panels["Against or for that class"] = bars(facts["contributions"], size)
        shares = facts.get("contributions", {"Evidence": 1})
        for (feature, share), own in zip(shares.items(), evidence, strict=True):
            # The map of a feature that did not count is noise, so it fades.
            relevance = relevance_map(resized(own, size)) * share / max(*shares.values(), 1e-6)
            panels[feature] = glowing(picture, as_map(relevance, size))
        return Prediction(sheet(panels, 3, _PANEL), facts)

    def score(self, item: Item, frame: Frame) -> list[Row]:
        outputs = self.outputs(item, frame)
        decider = self._explained(outputs).get("decided_by", "")
        return [self.row(item, self.name, outputs["classes"]) | {"decided_by": decider}]

    def summary(self, rows: list[Row]) -> dict[str, float]:
        deciders = Counter(row.get("decided_by", "") for row in rows)
        named = () if "" in deciders else FEATURES
        return super().summary(rows) | {f"decided by {n}": deciders[n] / len(rows) for n in named}


TASK = Epu
