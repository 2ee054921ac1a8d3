"""`motion`: how a still image is likely to move. Optical flow in clips is its teacher."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from tomo4d.errors import InputError
from tomo4d.io.vision.flow import read_flow
from tomo4d.io.vision.images import Frame
from tomo4d.io.vision.sources import Clip
from tomo4d.kernels.vision.flow import end_point_error, optical_flow
from tomo4d.report.vision import arrows, as_map, flow_colours
from tomo4d.tasks.vision.gathering import Gathering, Item
from tomo4d.tasks.vision.task import Prediction, Row, Task
from tomo4d.tasks.vision.views import Variation, resized

if TYPE_CHECKING:
    from tomo4d.tasks.vision.school import School

_PAIRS = 2000  # to train on, from all the clips together
_SCORED_PAIRS = 50  # of each clip
_TEACHERS_PIXELS = 200_000
_MOVING = 0.005  # of the image's longer side, each frame


def _resized(flow: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    return np.stack([resized(plane, shape) for plane in flow])


def _in_pixels(flow: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """From (xy, row, column) in hundredths of the image, at any size."""
    return np.moveaxis(_resized(flow, shape), 0, -1) * np.array(shape[::-1], np.float32) / 100


def _taught(before: Frame, after: Frame) -> np.ndarray:
    shrink = min((_TEACHERS_PIXELS / np.prod(before.shape)) ** 0.5, 1)
    width, height = (max(round(side * shrink), 1) for side in before.picture.size)
    greys = (np.asarray(f.picture.convert("L").resize((width, height))) for f in (before, after))
    return np.moveaxis(optical_flow(*greys) * 100 / np.array([width, height], np.float32), -1, 0)


class Motion(Task):
    name = "motion"
    version = 2
    modules = ("cv2",)
    map_names = ("entropy", "clusters")
    learns_from_videos = True
    block_images = 16

    def __init__(self, settings: Any) -> None:
        super().__init__(settings)
        if not getattr(settings, "mirror", True):
            self.variation = Variation(least=1, most=1)

    def network_class(self) -> Any:
        from tomo4d.models.vision.motion import MotionNet

        return MotionNet

    def gather_truths(self, found: Gathering) -> None:
        def check(item: Item) -> dict[str, Any]:
            if not item.source.moves:
                raise InputError(
                    f"{item.path} is no part of a clip. Frames need names that differ only in a"
                    " number."
                )
            return {}

        found.clips()
        found.attach(check)

    def plan(self, found: Gathering) -> None:
        self.draft(clusters=self.settings.clusters)

    def _pairs(self, item: Item, most: int) -> Iterator[tuple[Frame, Frame]]:
        step, is_empty = max(-(-(item.source.count() - 1) // most), 1), True
        starts = (item.source.frames(slice(first, first + most * step, step)) for first in (0, 1))
        for before, after in zip(*starts, strict=False):
            if before.shape != after.shape:
                raise InputError(f"The frames of {item.path} are not all of one size.")
            is_empty = False
            yield before, after
        if is_empty:
            raise InputError(f"{item.path} has under two frames, or --frames selects too few.")

    def examples(self, item: Item, shape: tuple[int, int], most: int) -> list[list[np.ndarray]]:
        return [
            [self.planes(item, before, shape), _resized(_taught(before, after), shape)]
            for before, after in self._pairs(item, most)
        ]

    def view(self, arrays: list[np.ndarray], number: int, seed: list[int]) -> list[np.ndarray]:
        planes, flow = super().view(arrays, number, seed)
        return [planes, np.stack([-flow[0], flow[1]]) if number & 1 else flow]

    def scratch_bytes(self, images: int) -> int:
        return super().scratch_bytes(max(images, _PAIRS))

    def fit(self, school: School) -> Any:
        from tomo4d.models.vision.motion import FIELD

        network = school.built(lambda: self.untrained(self.encoder_folder))
        lesson = school.views(network, max(_PAIRS // len(school.share.items), 1))
        mean = lesson.targets[0].mean(axis=0, dtype=np.float32)
        network.mean_field.copy_(network.tensor(_resized(mean, (FIELD, FIELD))))
        lesson.begin()
        school.teach(lesson, self.settings.steps)
        return network

    def predict(self, item: Item, frame: Frame) -> Prediction:
        outputs, size = self.outputs(item, frame), frame.picture.size
        flow, centres = _in_pixels(outputs["flow"], frame.shape), self.network.centres.cpu().numpy()
        bits, centres = outputs["entropy"] / np.log(2), centres * size / 100
        fast = float(np.quantile(np.linalg.norm(centres, axis=1), 0.75))
        facts = {
            "mean_speed": round(float(np.linalg.norm(flow, axis=-1).mean()), 4),
            "entropy_bits": round(float(bits.mean()), 4),
            "clusters": centres.round(3).tolist(),
        }
        likeliest = Image.fromarray(outputs["cluster"].astype(np.uint8))
        maps = (
            as_map(bits / np.log2(len(centres)), size),
            likeliest.resize(size, Image.Resampling.NEAREST),
        )
        overlay = arrows(frame.picture, flow / fast)
        return Prediction(flow_colours(flow / fast), facts, overlay, maps, flow)

    def _true_flow(self, item: Item, frame: Frame) -> Path | None:
        """It leads to the very next frame, so it does not hold if --frames leaves some out."""
        if not isinstance(item.source, Clip) or self.settings.frames:
            return None
        path = item.source.parts[frame.number or 0].path.with_suffix(".flo")
        return path if path.is_file() else None

    def score(self, item: Item, frame: Frame) -> list[Row]:
        rows: list[Row] = []
        for before, after in self._pairs(item, _SCORED_PAIRS):
            shape, file = before.shape, self._true_flow(item, before)
            truth = read_flow(file, shape) if file else _in_pixels(_taught(before, after), shape)
            speed = np.linalg.norm(truth, axis=-1)
            places = {"end_point_error": speed >= 0, "where it moves": speed > _MOVING * max(shape)}
            flows = {
                self.name: _in_pixels(self.outputs(item, before)["flow"], shape),
                "zero flow": np.zeros(2),
                "mean flow field": _in_pixels(self.network.mean_field.cpu().numpy(), shape),
            }
            about = {"frame": before.number, "truth": "given" if file else "optical flow"}
            rows += [
                {"method": method, **about}
                | {
                    name: end_point_error(flow, truth, at)
                    for name, at in places.items()
                    if at.any()
                }
                for method, flow in flows.items()
            ]
        return rows


TASK = Motion
