"""Where people look: the basic, enhanced and co-operative models (Dimas 2022, sections 3.1 and 3.2)."""

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from tomo4d.kernels.vision.scores import auc_judd
from tomo4d.models.vision.decoder import Decoder, Refinement, shrunk
from tomo4d.models.vision.encoder import Encoder, convolution
from tomo4d.models.vision.network import Outputs, VisionNetwork

_WIDTH, _HIDDEN = 24, 100
_AUC_GIVEN_UP = 0.001


class GazeNet(VisionNetwork):
    finest, batch = 8, 8

    def __init__(self, encoder: Encoder, enhanced: bool, classes: int, cooperation: float) -> None:
        super().__init__(encoder)
        self.enhanced, self.cooperation = enhanced, cooperation
        self.decoder = Decoder(self.levels, 3, _WIDTH, dropout=0.5)
        self.reconstruction = nn.Sequential(
            *(convolution(_WIDTH, _WIDTH) for _ in range(3 * enhanced))
        )
        self.head, self.refinement = nn.Conv2d(_WIDTH, 1, 1), Refinement()
        self.classifier = None
        if classes:
            seen = sum(channels for _, channels in self.levels)
            self.classifier = nn.Sequential(
                *(nn.LayerNorm(seen), nn.Dropout(0.5), nn.Linear(seen, _HIDDEN), nn.ReLU()),
                *(nn.Linear(_HIDDEN, _HIDDEN), nn.ReLU(), nn.Linear(_HIDDEN, classes)),
            )

    def forward(self, planes: torch.Tensor, *levels: torch.Tensor) -> Outputs:
        decoded = self.decoder(planes, list(levels))
        logits = self.head(decoded + self.reconstruction(decoded) if self.enhanced else decoded)
        outputs = {"logits": logits, **self.refinement(logits)}
        if self.classifier:  # It sees only what the map lets through.
            weights = [shrunk(logits.sigmoid(), level) for level in levels]
            seen = [
                (level * weight).sum((2, 3)) / (weight.sum((2, 3)) + 1e-6)
                for level, weight in zip(levels, weights, strict=True)
            ]
            outputs["classes"] = self.classifier(torch.cat(seen, 1)).log_softmax(1)
        return outputs

    def loss(self, outputs: Outputs, *targets: torch.Tensor) -> torch.Tensor:
        density, _, label = targets
        logits = outputs["logits"]
        loss = functional.binary_cross_entropy_with_logits(logits, shrunk(density, logits))
        if self.classifier:
            loss = loss + self.cooperation * functional.nll_loss(outputs["classes"], label)
        return loss

    def begin(self, *targets: torch.Tensor) -> None:
        assert self.head.bias is not None
        self.head.bias.fill_(targets[0].mean().logit(1e-3))

    def end(self, outputs: Outputs, *targets: torch.Tensor) -> None:
        """The highest threshold that costs next to no AUC."""
        maps = outputs["map"].cpu().numpy()
        fixated = (shrunk(targets[1], outputs["map"])[:, 0] > 0).cpu().numpy()
        if self.enhanced and fixated.any() and not fixated.all():
            least = auc_judd(maps, fixated) - _AUC_GIVEN_UP
            levels = np.quantile(maps, np.linspace(0, 0.9, 19))
            good = [a for a in levels if auc_judd(maps * (maps > a), fixated) >= least]
            self.refinement.threshold.fill_(max(good, default=0))
