"""Scores against a known answer."""

import numpy as np


def confusion(truth: np.ndarray, predicted: np.ndarray, classes: int) -> np.ndarray:
    """Voxel counts, [true class, predicted class]."""
    pairs = truth.astype(np.int32).ravel() * classes + predicted.ravel()
    return np.bincount(pairs, minlength=classes**2).reshape(classes, classes)


def class_iou(counts: np.ndarray) -> np.ndarray:
    """Intersection over union for each class of a confusion matrix; NaN where a class is absent."""
    union = counts.sum(axis=0) + counts.sum(axis=1) - counts.diagonal()
    return counts.diagonal() / np.where(union > 0, union, np.nan)


def wrong_voxels(counts: np.ndarray) -> int:
    return int(counts.sum() - counts.trace())


def psnr(truth: np.ndarray, estimate: np.ndarray) -> float:
    """In decibels, with the largest true value as the peak."""
    return float(10 * np.log10(truth.max() ** 2 / np.mean((estimate - truth) ** 2, dtype=float)))
