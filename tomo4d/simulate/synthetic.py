"""A synthetic sample for pre-training, with the grey levels and neighbours of the user's classes."""

import numpy as np
from scipy import ndimage

from tomo4d.kernels.grey_levels import class_means

_DEPTH, _WIDEST = 64, 256
_BLOBS_PER_CLASS = 60


def synthetic_sample(
    slices: np.ndarray, labels: np.ndarray, classes: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """A volume and its labels: a cylinder, and ellipsoids of each class inside its usual host."""
    random, size = np.random.default_rng([seed, 3]), int(np.clip(slices.shape[1], 64, _WIDEST))
    rim = np.concatenate([labels[:, [0, -1]].ravel(), labels[..., [0, -1]].ravel()])
    amounts = np.bincount(labels.ravel(), minlength=classes)[:classes]
    outside = int(np.lexsort([amounts, np.bincount(rim, minlength=classes)[:classes]])[-1])
    body, *others = [int(c) for c in np.argsort(-amounts, kind="stable") if c != outside]
    touching = np.bincount(
        (256 * labels[..., 1:].astype(int) + labels[..., :-1]).ravel(), None, 1 << 16
    )
    touching = touching.reshape(256, 256) + touching.reshape(256, 256).T

    volume = np.full((_DEPTH, size, size), outside, np.uint8)
    volume[:, np.hypot(*(np.indices((size, size)) - (size - 1) / 2)) < 0.4 * size] = body
    radii = {body: 0.1 * size}
    for label in others or [outside]:
        host = max(radii, key=lambda placed: touching[label, placed])
        radii[label] = max(0.55 * radii[host], 2.5)
        room = ndimage.binary_erosion(volume == host, iterations=max(int(radii[label] / 2), 1))
        places = np.argwhere(room if room.any() else volume == body)
        for center in random.choice(places, _BLOBS_PER_CLASS):
            axes = radii[label] * random.uniform(0.4, 1.3) * random.uniform(0.8, 1.2, 3)
            box = tuple(
                slice(max(int(c - a), 0), int(c + a) + 2) for c, a in zip(center, axes, strict=True)
            )
            part = volume[box]
            distances = [
                (i + s.start - c) / a
                for i, s, c, a in zip(np.indices(part.shape), box, center, axes, strict=True)
            ]
            part[(np.square(distances).sum(axis=0) < 1) & (part == host)] = label
    levels = class_means(slices, labels, classes).astype(np.float32)
    return ndimage.gaussian_filter(levels[volume], 0.5), volume
