"""`measure`: the width and height of marked objects that stand on the ground."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tomo4d.errors import InputError
from tomo4d.io.vision.images import Frame
from tomo4d.io.vision.sheets import Sheet
from tomo4d.kernels.vision import metrology
from tomo4d.report.vision import annotated
from tomo4d.tasks.vision.gathering import Columns, Gathering, Item, mark_columns, points
from tomo4d.tasks.vision.task import Prediction, Row, Task

if TYPE_CHECKING:
    from tomo4d.tasks.vision.school import School

_MARKS = "left", "right", "top"
_SIZES = "width_m", "height_m", "distance_m"
_POSE = {"camera_height_m": "--camera-height", "pitch_deg": "--pitch", "roll_deg": ""}
_LEAST_OBJECTS, _MOST_OBJECTS = 3, 1000


class _Objects(NamedTuple):
    marks: np.ndarray
    rays: np.ndarray
    poses: np.ndarray
    rows: Columns


def _columns(sheet: Sheet) -> Columns:
    if sheet.has("x1") and not sheet.has("left_x"):
        corners = [points(sheet, "x1", "y1"), points(sheet, "x2", "y2")]
        (left, top), (right, bottom) = np.sort(corners, axis=0).swapaxes(1, 2)
        found = [np.c_[left, bottom], np.c_[right, bottom], np.c_[(left + right) / 2, top]]
    else:
        sheet.require(*(f"{mark}_{axis}" for mark in _MARKS for axis in "xy"))
        found = [points(sheet, f"{mark}_x", f"{mark}_y") for mark in _MARKS]
    pose = {name: sheet.numbers(name, optional=True) for name in ("pitch_deg", "roll_deg")}
    return {
        **dict(zip(_MARKS, found, strict=True)),
        **mark_columns(sheet),
        **pose,
        "camera_height_m": sheet.sizes("camera_height_m"),
        "truths": np.stack([sheet.sizes(name) for name in _SIZES], axis=1),
    }


def _with_truths(sheet: Sheet) -> Columns:
    if np.isnan((columns := _columns(sheet))["truths"]).all():
        raise InputError(f"{sheet.path} has no true sizes. Add a column {' or '.join(_SIZES)}.")
    return columns


class Measure(Task):
    name = "measure"

    def network_class(self) -> Any:
        from tomo4d.models.vision.grid import FittedGrid

        return FittedGrid

    def gather_inputs(self, found: Gathering) -> None:
        found.sheet(["marks.csv"], _columns)
        found.cameras()

    def gather_truths(self, found: Gathering) -> None:
        found.sheet(["marks.csv"], _with_truths)
        found.cameras()

    @property
    def _fit(self) -> metrology.GridFit:
        return self.network.fit if self.folder else metrology.UNFITTED

    def _objects(self, item: Item, frame: Frame) -> _Objects:
        marks, rows = item.marks(frame, *_MARKS)
        poses = np.stack([rows[name] for name in _POSE], axis=1)
        for values, (name, option) in zip(poses.T, _POSE.items(), strict=True):
            stated = getattr(item.camera, name)
            if option and stated is None and np.isnan(values).any():
                raise InputError(
                    f"The camera's pose is unknown. Give {option}, or {name} in the camera file or"
                    " the marks."
                )
            values[np.isnan(values)] = stated or 0
        poses[:, 1:] = np.radians(poses[:, 1:])
        rays = item.lens(frame).rays(marks)
        if not (standing := metrology.stands_on_ground(rays, poses, self._fit)).all():
            raise InputError(
                f"The foot marked on line {rows['line'][~standing][0]} is above the horizon of"
                f" {item.path}. Check the marks and the pitch, which is positive looking down."
            )
        return _Objects(marks, rays, poses, rows)

    def fit(self, school: School) -> Any:
        read = [own for _, own in school.each(lambda i: self._objects(i, i.source.image()))]
        parts = zip(*((own.rays, own.poses, own.rows["truths"]) for own in read), strict=True)
        rays, poses, truths = map(np.concatenate, parts)
        known = np.flatnonzero(np.isfinite(truths).any(axis=1))
        if len(known) < _LEAST_OBJECTS:
            raise InputError(f"Fitting needs at least {_LEAST_OBJECTS} objects of known size.")
        known = known[:: -(-len(known) // _MOST_OBJECTS)]
        fit = metrology.fit_grid(rays[known], poses[known], truths[known])
        return self.network_class()(fit)

    def predict(self, item: Item, frame: Frame) -> Prediction:
        marks, rays, poses, rows = self._objects(item, frame)
        sizes = metrology.grid_mapping(rays, poses, self._fit)
        tilted = metrology.grid_mapping(rays, poses + np.radians([0, 1, 0]), self._fit)
        change = np.abs(tilted[:, 2] / sizes[:, 2] - 1)
        objects, lines = [], []
        for index, (left, right, top) in enumerate(marks):
            name, (width, height, _) = rows["name"][index], sizes[index]
            if height < 0:
                raise InputError(f"The top marked on line {rows['line'][index]} is under its foot.")
            found = dict(zip(_SIZES, sizes[index].round(4), strict=True))
            objects.append({"name": name, **found, "change_per_degree": change[index].round(3)})
            words = f"{name} {width:.3g} m wide, {height:.3g} m high"
            lines.append(([left, right, (left + right) / 2, top], words))
        return Prediction(annotated(frame.picture, lines), {"objects": objects})

    def score(self, item: Item, frame: Frame) -> list[Row]:
        _, rays, poses, rows = self._objects(item, frame)
        methods = (
            {"fitted grid": metrology.grid_mapping(rays, poses, self._fit)} if self.folder else {}
        )
        methods["grid"] = metrology.grid_mapping(rays, poses)
        methods["single-view metrology"] = metrology.single_view_metrology(rays, poses)
        return [
            {"method": method, **errors}
            for method, sizes in methods.items()
            for size, truth in zip(sizes, rows["truths"], strict=True)
            if (errors := _errors(size, truth))
        ]


def _errors(size: np.ndarray, truth: np.ndarray) -> dict[str, float]:
    """`size` is the thesis's score: the error of width plus height."""
    ratios = {"size": size[:2].sum() / truth[:2].sum()}
    ratios |= {name[:-2]: ratio for name, ratio in zip(_SIZES, size / truth, strict=True)}
    return {
        f"{n}_error_percent": 100 * abs(float(r) - 1) for n, r in ratios.items() if np.isfinite(r)
    }


TASK = Measure
