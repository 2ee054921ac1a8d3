"""Optical flow, as (row, column, xy) in pixels."""

import numpy as np

from tomo4d.kernels.arrays import thread_count

_LEAST_SIDE = 32  # DIS needs room for its patches at two scales.
_EVIDENCE = 2.5  # how many times better than standing still a motion must fit


def optical_flow(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """Of two grey images, by OpenCV's dense inverse search at their full size."""
    import cv2

    cv2.setNumThreads(thread_count())
    search = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    search.setFinestScale(0)
    room = [(0, max(_LEAST_SIDE - side, 0)) for side in before.shape]
    first, second = (np.pad(image, room, "edge") for image in (before, after))
    flow = search.calc(first, second, None)  # type: ignore[call-overload]
    flow[_could_be_still(first, second, flow)] = 0
    return flow[: before.shape[0], : before.shape[1]]


def _could_be_still(before: np.ndarray, after: np.ndarray, flow: np.ndarray) -> np.ndarray:
    """The search spreads an object's motion over the plain ground around it, where any motion fits."""
    import cv2

    first, second = (
        cv2.GaussianBlur(image.astype(np.float32), (0, 0), 0.8) for image in (before, after)
    )
    places = flow + np.moveaxis(np.indices(before.shape, np.float32)[::-1], 0, -1)
    followed = cv2.remap(second, places, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    still, moving = (
        cv2.GaussianBlur((image - first) ** 2, (0, 0), 1) for image in (second, followed)
    )
    # What leaves the picture cannot be followed, so its fit says nothing.
    stays = ((places >= 0) & (places <= np.array(before.shape[::-1]) - 1)).all(axis=-1)
    return stays & (still <= _EVIDENCE * moving)


def end_point_error(flow: np.ndarray, truth: np.ndarray, where: np.ndarray) -> float:
    return float(np.linalg.norm(flow - truth, axis=-1)[where].mean())
