"""Motion from a still, as a choice among clusters of flow vectors (Walker et al. 2015)."""

import warnings

import numpy as np
import torch
from scipy.cluster.vq import kmeans2
from torch import nn
from torch.nn import functional

from tomo4d.models.vision.decoder import Decoder
from tomo4d.models.vision.encoder import Encoder
from tomo4d.models.vision.network import Outputs, VisionNetwork

FIELD = 32  # The side of the training clips' mean flow field, which is kept as a baseline.
_WIDTH = 48
_CLUSTERED = 50_000


class MotionNet(VisionNetwork):
    """Flow is in hundredths of the image's width and height."""

    centres: torch.Tensor
    mean_field: torch.Tensor

    def __init__(self, encoder: Encoder, clusters: int) -> None:
        super().__init__(encoder)
        self.decoder, self.head = Decoder(self.levels, 3, _WIDTH), nn.Conv2d(_WIDTH, clusters, 1)
        self.register_buffer("centres", torch.zeros(clusters, 2))
        self.register_buffer("mean_field", torch.zeros(2, FIELD, FIELD))

    def forward(self, planes: torch.Tensor, *levels: torch.Tensor) -> Outputs:
        logs = self.head(self.decoder(planes, list(levels))).float().log_softmax(1)
        if self.training:
            return {"logs": logs}
        chances = logs.exp()
        return {
            "flow": torch.einsum("bkyx,kc->bcyx", chances, self.centres),
            "entropy": -(chances * logs).sum(1),
            "cluster": logs.argmax(1),
        }

    def _nearest(self, flow: torch.Tensor) -> torch.Tensor:
        return torch.cdist(flow.movedim(1, -1).flatten(0, -2), self.centres).argmin(1)

    def loss(self, outputs: Outputs, *targets: torch.Tensor) -> torch.Tensor:
        logs = outputs["logs"]
        # A mean over a block would invent a motion between an object's and its background's.
        flow = functional.interpolate(targets[0], logs.shape[2:], mode="nearest-exact")
        with torch.autocast(flow.device.type, enabled=False):
            return functional.nll_loss(logs.movedim(1, -1).flatten(0, 2), self._nearest(flow))

    def begin(self, *targets: torch.Tensor) -> None:
        random = np.random.default_rng(0)
        vectors = targets[0].movedim(1, -1).reshape(-1, 2).cpu().numpy()
        vectors = random.choice(vectors, _CLUSTERED) + random.normal(0, 1e-4, (_CLUSTERED, 2))
        with warnings.catch_warnings(action="ignore"):  # An empty cluster only goes unused.
            centres, members = kmeans2(vectors, len(self.centres), 20, minit="++", rng=random)
        self.centres.copy_(torch.from_numpy(centres))
        assert self.head.bias is not None
        shares = (np.bincount(members, minlength=len(centres)) + 1) / _CLUSTERED
        self.head.bias.copy_(torch.from_numpy(np.log(shares)))
