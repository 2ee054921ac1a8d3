"""The stages of `surface`. Each is one block, so a worker does it and a rerun can keep it."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tomo4d.cluster import device
from tomo4d.errors import InputError
from tomo4d.io.files import digest, read_json, remove, write_array, write_json
from tomo4d.io.meshes import upright, write_mesh
from tomo4d.kernels.meshing import clouds
from tomo4d.kernels.meshing.cubes import TooManyTrianglesError
from tomo4d.kernels.meshing.decimation import decimate
from tomo4d.kernels.meshing.geometry import Mesh
from tomo4d.kernels.meshing.level_set import level_set
from tomo4d.report.colours import class_colour
from tomo4d.settings.mesh import MOST_TRIANGLES
from tomo4d.settings.surface import SurfaceSettings
from tomo4d.tasks.blocks import Block, Done, Permit
from tomo4d.tasks.mesh_files import MeshFiles
from tomo4d.tasks.run import Work
from tomo4d.tasks.surface_points import Source, oriented_points

VERSION = 2
_POINTS, _WEIGHTS, _CARD = ".tomo4d/points.npy", "network.safetensors", "network.json"
_POOR_FIT = 0.005  # of the longest side


@dataclass(kw_only=True)
class SurfaceRun(Work[SurfaceSettings]):
    source: Source
    key: str = ""

    def block(self, stage: str, uses: list[str], work: Any, *arguments: Any) -> dict[str, Any]:
        """Its key covers the settings that it `uses`, and the stages before it."""
        used = [getattr(self.settings, name) for name in uses]
        self.key = digest(VERSION, self.key or self.source.key, used)
        block = Block(stage, self.key, partial(work, self.settings, self.out, *arguments))
        return self.runner.run(stage, [block])[0]


def points(run: SurfaceRun) -> None:
    found = run.block("points", ["samples", "estimate_normals", "seed"], _points, run.source)
    for note in found.pop("notes"):
        run.note(note)
    run.manifest["surface"] = found | {"unit": run.source.unit}


def _points(settings: SurfaceSettings, out: Path, source: Source) -> Done:
    cloud, notes, rough = oriented_points(source, settings)
    path = write_array(out / _POINTS, np.array(cloud))
    return Done({"notes": notes, "points": len(cloud.points), "rough_normals": rough}, [path])


def fit(run: SurfaceRun) -> None:
    uses = ["activation", "frequency", "width", "layers", "steps"]
    run.begin_writing()
    rough = run.manifest["surface"]["rough_normals"]
    found = run.block("fit", uses, _fit, run.key, rough, run.runner.permit)
    run.manifest["surface"] |= found
    if found["median_distance"] > _POOR_FIT * found["longest_side"]:
        run.warn(
            f"The surface misses half of the points by over {found['median_distance']:.3g}. Unless"
            " that is their noise, give more --steps or a higher --frequency."
        )


def _fit(
    settings: SurfaceSettings, out: Path, points_key: str, rough: bool, permit: Permit
) -> Done:
    from tomo4d.io.model_weights import CheckpointFile, write_tensors
    from tomo4d.models import surface, training

    points, normals = np.load(out / _POINTS)
    middle, half = clouds.frame(points)
    cloud = clouds.Cloud((points - middle) / half, normals)
    frequency = settings.frequency or surface.usual_frequency(settings.activation, cloud.points)
    shape = surface.Architecture(settings.activation, frequency, settings.width, settings.layers)
    checkpoint = out / ".tomo4d/checkpoints" / digest(points_key, shape, settings.steps)
    lesson, where = surface.SurfaceLesson(cloud, shape, rough), device.current()
    network = training.train(
        lesson, settings.steps, settings.seed, where, CheckpointFile(checkpoint), permit.report
    )
    write_tensors(out / _WEIGHTS, network.state_dict())
    card = {
        "format_version": 1,
        "task": "surface",
        "architecture": shape._asdict(),
        "preprocessing": {"middle": middle, "half_side": half},
        "trained_on": {"name": Path(settings.shape).name, "points": len(points)},
    }
    write_json(out / _CARD, card)
    remove(checkpoint.parent)
    found = {
        "frequencies": network.state_dict()["frequencies"].tolist(),
        "median_distance": half * lesson.validation_error(network, where),
        "longest_side": 2 * half,
    }
    return Done(found, [out / _WEIGHTS, out / _CARD])


def extract(run: SurfaceRun) -> None:
    settings, files = run.settings, MeshFiles(run)
    paths = [run.out / f"surface.{ending}" for ending in sorted({"ply", *settings.formats})]
    files.claim(paths)
    # Which way is up is known only of labels. Other shapes keep their own coordinates.
    to_gltf = upright(run.source.unit) if run.source.unit else None
    uses = ["resolution", "triangles", "trim", "formats"]
    found = run.block("extract", uses, _extract, paths, to_gltf)
    run.manifest["surface"] |= found
    run.manifest["meshed"] = files.settle(paths, {})
    if found["triangles"] > (settings.triangles or np.inf):
        run.warn(f"The surface needs {found['triangles']:,} triangles for its holes and pieces.")
    if found["rounding"] > 0.01:
        run.warn(
            "The shape is so far from the origin that single precision roughens it. OBJ keeps every"
            " digit."
        )


def _extract(
    settings: SurfaceSettings, out: Path, paths: list[Path], to_gltf: np.ndarray | None
) -> Done:
    from tomo4d.io.model_weights import load_weights
    from tomo4d.models import surface

    shape = surface.Architecture(**read_json(out / _CARD)["architecture"])
    network = load_weights(surface.DistanceNet(shape), out / _WEIGHTS).to(device.current())
    points = np.load(out / _POINTS)[0]
    middle, half = clouds.frame(points)
    half_sides, cell = np.ptp(points, axis=0) / (2 * half) + surface.MARGIN, 2 / settings.resolution
    try:
        vertices, faces = level_set(network.distances, half_sides, cell, MOST_TRIANGLES)
    except TooManyTrianglesError:
        raise InputError(
            f"The surface has over {MOST_TRIANGLES:,} triangles. Lower --resolution."
        ) from None
    if not len(faces):
        raise InputError(
            "The network found no surface. Give more --steps or a higher --resolution."
        )
    mesh = clouds.supported(Mesh(vertices * half + middle, faces), points)
    mesh = decimate(mesh, settings.triangles) if settings.triangles else mesh
    if settings.trim and not len((mesh := clouds.trimmed(mesh, points, settings.trim)).faces):
        raise InputError(f"--trim {settings.trim:g} leaves nothing. Give a longer distance.")
    write_mesh(paths, mesh, Path(settings.shape).stem, class_colour(1), to_gltf)
    found = {
        "triangles": len(mesh.faces),
        "area": mesh.area,
        "volume": None if settings.trim else mesh.volume,
        "rounding": float(np.spacing(np.float32(abs(points).max())) / (cell * half)),
    }
    return Done(found, paths)
