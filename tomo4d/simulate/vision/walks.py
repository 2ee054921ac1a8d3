"""What a walker's RGB-D camera sees: things in the way, and things that only seem to be."""

from pathlib import Path
from typing import Any

import numpy as np

from tomo4d.io.tables import write_table
from tomo4d.kernels.vision.camera import Pose
from tomo4d.kernels.vision.obstacles import DIRECTIONS
from tomo4d.simulate.vision.saving import numbered, save_camera, save_depth, save_image
from tomo4d.simulate.vision.solids import Ball, Box, Rendering, Solid, camera_of, render, sensed

USER_HEIGHT, REACH = 1.75, 2.0
_LOWEST = 0.1  # Anything flatter is stepped on.
# The least and most of each kind's width, height, length, and gap beneath it.
_KINDS = {
    "crate": ((0.3, 1.2), (0.3, 1.3), (0.3, 1), (0, 0)),
    "stone": ((0.2, 0.5), (0.12, 0.3), (0.2, 0.5), (0, 0)),
    "pole": ((0.04, 0.3), (1, 3), (0.04, 0.3), (0, 0)),
    "wall": ((1.5, 5), (1, 3), (0.2, 0.3), (0, 0)),
    "ball": ((0.3, 1), (0, 0), (0, 0), (0, 0)),
    "beam": ((2, 5), (0.1, 0.3), (0.1, 0.3), (1.2, 2.4)),
    "mat": ((0.5, 1.5), (0.01, 0.03), (0.5, 1.5), (0, 0)),
    "pit": ((0.6, 2), (0.3, 0.8), (0.6, 1.5), (0, 0)),
}
_CHANCES = np.array([4, 3, 4, 2, 3, 1, 2, 1]) / 20


def _solid(random: np.random.Generator, ground: float, distance: float) -> Solid:
    kind = list(_KINDS)[random.choice(len(_KINDS), p=_CHANCES)]
    width, height, length, gap = (random.uniform(*limits) for limits in _KINDS[kind])
    bearing, distance = random.uniform(-0.5, 0.5), distance + (length or width) / 2
    x, z = distance * np.sin(bearing), distance * np.cos(bearing)
    if kind == "ball":
        return Ball(np.array([x, ground - width / 2, z]), width / 2)
    y = ground + height / 2 - 1e-3 if kind == "pit" else ground - gap - height / 2
    half = np.array([width, height, length]) / 2
    return Box(np.array([x, y, z]), half, random.uniform(-0.6, 0.6) - bearing, kind == "pit")


def _truth(scene: Rendering, solids: list[Solid], ground: float) -> dict[str, Any]:
    """From the exact points: the nearest visible part of a pit, or of a solid at the user's height."""
    x, down, z = scene.points
    is_pit = np.isin(scene.owner, [n for n, solid in enumerate(solids) if solid.is_pit])
    in_the_way = (scene.owner >= 0) & (ground - down > _LOWEST) & (ground - down < USER_HEIGHT)
    distance = np.where(in_the_way | is_pit, np.hypot(x, z), np.inf)
    distance[is_pit] *= ground / down[is_pit]
    if (nearest := float(distance.min())) > REACH:
        return {"obstacle": 0, "distance_m": "", "direction": ""}
    near = (scene.owner == scene.owner.flat[distance.argmin()]) & (distance < nearest + 0.3)
    across = (np.nonzero(near)[1].mean() + 0.5) / distance.shape[1]
    direction = DIRECTIONS[int(len(DIRECTIONS) * across)]
    return {"obstacle": 1, "distance_m": round(nearest, 3), "direction": direction}


def write(out: Path, count: int, width: int, seed: int) -> None:
    (camera, shape), rows = camera_of(width), []
    for name, random in numbered(count, seed):
        pose = Pose(random.uniform(1.45, 1.7), *np.radians(random.uniform((10, -6), (40, 6))))
        distances = [random.uniform(0.6, 3.2), *random.uniform(1.5, 7, random.integers(1, 5))]
        solids = [_solid(random, pose.height, distance) for distance in distances]
        scene = render(camera, shape, pose, solids, random)
        save_image(out / "color" / name, scene.colours)
        save_depth(out / "depth" / name, 1000 * sensed(scene.depth, random))
        rows.append({"image": name, **_truth(scene, solids, pose.height)})
    write_table(out / "labels.csv", rows)
    save_camera(out, camera, depth_units_per_metre=1000)
