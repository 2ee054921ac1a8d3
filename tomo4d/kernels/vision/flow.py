"""Optical flow, as (row, column, xy) in pixels."""

import numpy as np

from tomo4d.kernels.arrays import thread_count

_LEAST_SIDE = 32  # DIS needs room for its patches at two scales.


def optical_flow(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """Of two grey images, by OpenCV's dense inverse search at their full size."""
    import cv2

    cv2.setNumThreads(thread_count())
    search = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    search.setFinestScale(0)
    room = [(0, max(_LEAST_SIDE - side, 0)) for side in before.shape]
    first, second = (np.pad(image, room, "edge") for image in (before, after))
    flow = search.calc(first, second, None)  # type: ignore[call-overload]
    return flow[: before.shape[0], : before.shape[1]]


def end_point_error(flow: np.ndarray, truth: np.ndarray, where: np.ndarray) -> float:
    return float(np.linalg.norm(flow - truth, axis=-1)[where].mean())
