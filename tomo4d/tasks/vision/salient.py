"""`salient`: the object that stands out."""

from pathlib import Path
from typing import Any

import numpy as np

from tomo4d.errors import InputError
from tomo4d.io import model_card
from tomo4d.io.vision.images import Frame, read_mask
from tomo4d.kernels.vision.saliency import centre_prior
from tomo4d.kernels.vision.scores import f_measures
from tomo4d.report.vision import as_map, glowing
from tomo4d.tasks.vision.gathering import Gathering, Item
from tomo4d.tasks.vision.task import Prediction, Row, Task
from tomo4d.tasks.vision.views import Variation, resized

_CENTRE_LEVEL = 0.6  # The centre prior's mask is then an ellipse half as wide as the image.


class Salient(Task):
    name = "salient"
    variation = Variation(most=8, zooms=(0.45, 1.3))

    def network_class(self) -> Any:
        from tomo4d.models.vision.salient import MonoSod

        return MonoSod

    def gather_inputs(self, found: Gathering) -> None:
        if self.options["depth_from"] == "sensor":
            found.depths()

    def gather_truths(self, found: Gathering) -> None:
        self.gather_inputs(found)
        found.masks()

    def gather_lessons(self, found: Gathering) -> None:
        source, lender = self.settings.depth_from, self.settings.depth_model
        if source == "auto":
            source = "predicted" if lender or found.has_depths() else "none"
            said = {"none": "There are no depth maps, so it learns from colour alone."}
            found.notes.append(said.get(source, "It learns from colour and predicted depth."))
        if lender and source != "predicted":
            raise InputError(f"--depth-model predicts depth, so --depth-from cannot be {source}.")
        if source != "none" and not lender:
            found.depths()
        found.masks()
        self._source = source

    def plan(self, found: Gathering) -> None:
        if not self.settings.depth_model:
            self.draft(depth_from=self._source)
            return
        self._lender = model_card.model_folder(self.settings.depth_model)
        lent = model_card.read_vision_card(self._lender, self.name)
        self.draft(depth_from="predicted", borrowed=model_card.weights_digest(self._lender))
        ours, theirs = self.card.architecture.encoder, lent.architecture.encoder
        if (
            lent.architecture.options["depth_from"] != "predicted"
            or (ours and ours.fingerprint) != (theirs and theirs.fingerprint)
            or self.settings.fine_tune
            or lent.trained_on.settings["fine_tune"]
        ):
            raise InputError(
                "--depth-model must have been trained with --depth-from predicted and this"
                " --encoder, and neither model with --fine-tune."
            )

    def untrained(self, pretrained: Path | None = None) -> Any:
        network = super().untrained(pretrained)
        if pretrained and self.settings.depth_model:
            from tomo4d.io.model_weights import load_weights

            lent = load_weights(super().untrained(), self._lender / model_card.WEIGHTS)
            network.depth.load_state_dict(lent.depth.state_dict())
        return network

    def _nearness(self, item: Item, frame: Frame, shape: tuple[int, int]) -> np.ndarray:
        """Relative to the rest of the image, so the depth map's units do not matter."""
        log_depth = resized(np.log(item.depth(frame)), shape)
        if np.isnan(log_depth).all():
            raise InputError(f"The depth map of {item.path} is empty.")
        return 0.5 - (log_depth - np.nanmedian(log_depth))[None] / 3

    def planes(self, item: Item, frame: Frame, shape: tuple[int, int]) -> np.ndarray:
        colours = super().planes(item, frame, shape)
        if self.options["depth_from"] != "sensor":
            return colours
        return np.concatenate([colours, np.nan_to_num(self._nearness(item, frame, shape))])

    def _mask(self, item: Item, frame: Frame) -> np.ndarray:
        assert item.mask
        return read_mask(item.mask, frame.shape)

    def targets(self, item: Item, frame: Frame, shape: tuple[int, int]) -> list[np.ndarray]:
        mask = resized(self._mask(item, frame), shape)[None]
        learns_depth = item.depths and self.options["depth_from"] == "predicted"
        return [mask, self._nearness(item, frame, shape)] if learns_depth else [mask]

    def _map(self, item: Item, frame: Frame) -> tuple[np.ndarray, float]:
        outputs = self.outputs(item, frame)
        return resized(outputs["map"], frame.shape), float(outputs["threshold"])

    def predict(self, item: Item, frame: Frame) -> Prediction:
        saliency, threshold = self._map(item, frame)
        mask = saliency > threshold
        rows, columns = (np.flatnonzero(mask.any(axis=axis)).tolist() for axis in (1, 0))
        facts = {
            "area_share": round(float(mask.mean()), 5),
            "box": [columns[0], rows[0], columns[-1], rows[-1]] if rows else None,
            "threshold": round(threshold, 4),
            "depth_from": self.options["depth_from"],
        }
        grey = as_map(saliency * mask, frame.picture.size)
        return Prediction(grey, facts, glowing(frame.picture, grey))

    def score(self, item: Item, frame: Frame) -> list[Row]:
        truth = self._mask(item, frame)
        maps = {
            "salient": self._map(item, frame),
            "centre prior": (centre_prior(frame.shape), _CENTRE_LEVEL),
        }
        return [
            {
                "method": method,
                "f_measure": float(f_measures(mask, truth)[0]),
                "iou": float((mask & truth).sum() / union)
                if (union := (mask | truth).sum())
                else 1.0,
                "mean_absolute_error": float(np.abs(saliency * mask - truth).mean()),
            }
            for method, (saliency, threshold) in maps.items()
            for mask in [saliency > threshold]
        ]


TASK = Salient
