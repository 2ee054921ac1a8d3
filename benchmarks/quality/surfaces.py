"""`surface` on the three public meshes, from few points, beside screened Poisson reconstruction.

    python -m benchmarks.quality.surfaces [--shapes bunny_hr] [--points 500] [--methods siren]

It needs pymeshlab and pyvista. Distances are in thousandths of the true shape's diagonal.
"""

import time
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import numpy as np
import pyvista
import trimesh
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

import tomo4d
from tests.scans import DATA
from tomo4d.kernels.meshing.clouds import frame
from tomo4d.models.surface import usual_frequency

SHAPES, POINTS = ("bunny_hr", "boot", "demosthenes-low-res"), (500, 2000, 20_000)
METHODS = ("waveshaping", "siren", "relu", "poisson")
# SIREN at the ω where WaveShaping starts; and WaveShaping without the true normals.
CONTROLS = ("siren-matched", "no-normals")
CHAMFER_POINTS, MOVED_POINTS = 10_000, 2048


def chamfer(one, other):
    """The mean distance from points on each surface to the other's triangles."""

    def one_way(source, target):
        points = trimesh.sample.sample_surface(source, CHAMFER_POINTS, seed=1)[0]
        triangles = pyvista.PolyData.from_regular_faces(target.vertices, target.faces)
        closest = triangles.find_closest_cell(points, return_closest_point=True)[1]
        return np.linalg.norm(points - closest, axis=1).mean()

    return (one_way(one, other) + one_way(other, one)) / 2


def spread_points(mesh, seed):
    """Each is the furthest from those before, which halves the noise in an earth mover's distance."""
    points = trimesh.sample.sample_surface(mesh, 8 * MOVED_POINTS, seed=seed)[0]
    distances, chosen = np.full(len(points), np.inf), []
    for _ in range(MOVED_POINTS):
        chosen.append(points[distances.argmax()])
        distances = np.minimum(distances, cdist(chosen[-1:], points)[0])
    return np.array(chosen)


def earth_movers(one, other):
    """The mean distance in the best one-to-one matching."""
    distances = cdist(spread_points(one, 2), spread_points(other, 3))
    return distances[linear_sum_assignment(distances)].mean()


def reconstruct(method, points, normals, out):
    if method == "poisson":
        import pymeshlab

        meshes = pymeshlab.MeshSet()
        meshes.add_mesh(pymeshlab.Mesh(points, v_normals_matrix=normals))
        meshes.generate_surface_reconstruction_screened_poisson(threads=1)
        meshes.save_current_mesh(str(out.with_suffix(".ply")))
        return out.with_suffix(".ply")
    middle, half = frame(points)
    settings = {
        "siren-matched": {
            "activation": "siren",
            "frequency": usual_frequency("waveshaping", (points - middle) / half),
        },
        "no-normals": {"estimate_normals": True},
    }.get(method, {"activation": method})
    np.savetxt(out.with_suffix(".xyz"), np.hstack([points, normals]))
    return tomo4d.surface(out.with_suffix(".xyz"), out, **settings) / "surface.ply"


@click.command()
@click.option("--shapes", multiple=True, default=SHAPES, type=click.Choice(SHAPES))
@click.option("--points", "counts", multiple=True, default=POINTS, type=int)
@click.option("--methods", multiple=True, default=METHODS, type=click.Choice(METHODS + CONTROLS))
@click.option("--keep", type=Path, help="A folder for the meshes, to look at afterwards.")
def main(shapes, counts, methods, keep):
    with TemporaryDirectory() as folder:
        for name in shapes:
            truth = trimesh.load_mesh(DATA / "meshes" / f"{name}.obj")
            unit = np.linalg.norm(truth.extents) / 1000
            click.echo(f"{name}: earth mover's to itself {earth_movers(truth, truth) / unit:.1f}")
            for count, method in product(counts, methods):
                points, faces = trimesh.sample.sample_surface(truth, count, seed=0)
                out, start = Path(keep or folder) / f"{name}-{count}-{method}", time.process_time()
                out.parent.mkdir(parents=True, exist_ok=True)
                path = reconstruct(method, points, truth.face_normals[faces], out)
                seconds, made = time.process_time() - start, trimesh.load_mesh(path, process=False)
                click.echo(
                    f"{name:<20}{count:>7} {method:<14} Chamfer {chamfer(made, truth) / unit:6.2f} "
                    f" earth mover's {earth_movers(made, truth) / unit:5.1f} {seconds:5.0f} CPU-s"
                )


if __name__ == "__main__":
    main()
