"""Meshing on one core, beside scikit-image."""

import resource
import shutil
import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import trimesh
from scipy import ndimage
from skimage.measure import marching_cubes

import tomo4d
from benchmarks.timing import best_time, chosen, report
from tests.objects import ball
from tomo4d.io.store import Image
from tomo4d.io.workspace import Workspace
from tomo4d.kernels.meshing.cubes import trace
from tomo4d.kernels.meshing.decimation import decimate
from tomo4d.kernels.meshing.masks import mask_surface
from tomo4d.settings.mesh import MeshSettings
from tomo4d.tasks.blocks import locked_runner
from tomo4d.tasks.mesh import mesh
from tomo4d.tasks.run import Work


def sponge(side):
    noise = np.random.default_rng(0).standard_normal((side,) * 3, np.float32)
    return ndimage.gaussian_filter(noise, 3) > 0.01


def speed():
    cases = {
        "sphere, 256³": ball((256,) * 3, (127.3,) * 3, 100),
        "sponge, 100³": sponge(100),
        "sponge, 216³": sponge(216),
    }
    for name, mask in cases.items():
        theirs = best_time(partial(marching_cubes, mask.astype(np.float32), 0.5), 2)
        smooth = mask_surface(mask, mask.shape)
        report(f"{name}, {len(smooth.faces):,} triangles: scikit-image", f"{1000 * theirs:.0f} ms")
        steps = {
            "marching cubes": partial(trace, mask, mask.shape[1:]),
            "with caps and exact volumes": partial(mask_surface, mask, mask.shape, rounds=0),
            "with smoothing too": partial(mask_surface, mask, mask.shape),
            "decimation to an eighth": partial(decimate, smooth, len(smooth.faces) // 8),
        }
        for step, work in steps.items():
            ours = best_time(work, 2)
            target = ("2×", theirs >= 2 * ours) if step == "marching cubes" else ()
            report(f"  {step}", f"{1000 * ours:.0f} ms, {theirs / ours:.1f}× as fast", *target)


def accuracy():
    """Through the command, with the sphere's middle on the seam between two slabs."""
    for radius, triangles in (5, 200_000), (10, 200_000), (40, 200_000), (40, 2000):
        with TemporaryDirectory() as folder:
            labels, out = Path(folder) / "labels.npy", Path(folder) / "out"
            np.save(labels, ball((112,) * 3, (63.7, 50.2, 55.4), radius).astype(np.uint8))
            tomo4d.mesh(tomo4d.refine(labels, out, refine="none"), triangles=triangles)
            made = trimesh.load_mesh(out / "meshes/class1/class1_0000.ply")
        volume = made.volume / (4 / 3 * np.pi * radius**3) - 1
        area = made.area / (4 * np.pi * radius**2) - 1
        report(
            f"Sphere of radius {radius}, {len(made.faces):,} triangles",
            f"volume {volume:+.2%}, area {area:+.2%}",
            "1% and 2%, closed",
            made.is_watertight and abs(volume) < 0.01 and abs(area) < 0.02,
        )


def large():
    """The default stage on one time point: a rod with pores, and one slab's files repeated."""
    shape, depth, random = (1, 2160, 2560, 2560), 16, np.random.default_rng(0)
    y, x = np.ogrid[:2560, :2560]
    slab = np.repeat([np.hypot(y - 1280, x - 1280) < 1100], depth, axis=0).astype(np.uint8)
    for y, x in random.integers(600, 1900, (20, 2)):
        slab[:, y : y + depth, x : x + depth][ball((depth,) * 3, (7.5,) * 3, 7)] = 2
    with TemporaryDirectory() as folder:
        workspace, settings = Workspace(Path(folder)), MeshSettings(out=folder)
        grey = Image(
            Path(folder) / "volumes.ome.zarr", shape, depth, (1,) * 4, (0,) * 4, (None,) * 2
        )
        record = {
            "grid": {"slab_depth": depth},
            "frames": [0],
            "times": None,
            "classes": [{"value": v, "name": n} for v, n in enumerate(["air", "rod", "pore"])],
            "label_images": ["refined"],
            "label_keys": {"refined": [""]},
        }
        with locked_runner(workspace, settings) as runner:
            (image := grey.labels("refined", "uint8")).create({})
            for shard in image.write(0, 0, slab):
                for index in range(1, len(image.slabs)):
                    shutil.copy(shard, shard.with_name(f"c.0.{index}.0.0"))
            start = time.process_time()
            mesh(Work(settings=settings, runner=runner, manifest=record, earlier={}))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    report(
        "2160 × 2560 × 2560, three classes",
        f"{time.process_time() - start:.1f} CPU-s, {peak:.1f} GB",
    )
    for row in record["meshed"]["meshes"]:
        error = row["volume"] / (np.count_nonzero(slab == row["class"]) * len(image.slabs)) - 1
        report(f"  class {row['class']}, bin {row['bin']}", f"volume {error:+.2%}")


def main(*names):
    for part in chosen([large, speed, accuracy], names):
        part()
