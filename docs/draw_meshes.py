"""Redraw the pictures of meshes and neural surfaces: `python -m docs.draw_meshes`."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image, ImageDraw
from scipy.spatial.transform import Rotation

import tomo4d
from benchmarks.meshes import sponge
from tomo4d.io.shapes import read_shape
from tomo4d.kernels.meshing.clouds import sample
from tomo4d.kernels.meshing.decimation import decimate
from tomo4d.kernels.meshing.geometry import unit
from tomo4d.kernels.meshing.level_set import level_set
from tomo4d.kernels.meshing.masks import mask_surface
from tomo4d.report import pictures

FOLDER = Path(__file__).parent / "pictures"
SIDE, VIEW = 256, Rotation.from_euler("zx", [30, -60], degrees=True)


def drawn(vertices, faces, middle, half):
    """Faces from back to front; without any, the vertices as dots."""
    picture = Image.new("RGB", (3 * SIDE, 3 * SIDE), "white")
    draw, turned = ImageDraw.Draw(picture), VIEW.apply((vertices - middle) / half)
    pixels = 1.5 * SIDE * (1 + turned[:, :2] * [1, -1])
    if faces is None:
        for pixel in pixels.tolist():
            draw.circle(pixel, 4, (40, 90, 140))
    else:
        faces = faces[np.argsort(turned[faces, 2].sum(axis=1))]
        normals = unit(np.cross(*(turned[faces[:, 1:]] - turned[faces[:, :1]]).swapaxes(0, 1)))
        light = 0.25 + 0.75 * (normals @ [-0.35, 0.45, 0.82]).clip(0)
        for face, share in zip(faces[normals[:, 2] > 0], light[normals[:, 2] > 0], strict=True):
            draw.polygon(
                pixels[face].ravel().tolist(), tuple(int(share * c) for c in (150, 200, 250))
            )
    return picture.reduce(3)


def save(captioned, name):
    sheet = pictures.sheet(captioned, len(captioned), SIDE)
    sheet.quantize(64).save(FOLDER / name, optimize=True)


def teapot(places):
    """Roughly a signed distance."""
    x, y, z = places.T
    along = ((places - [0.4, 0, 0]) @ [0.5, -0.2, 0.35] / 0.4125).clip(0, 1)
    parts = [
        0.42 * (np.linalg.norm(places / [0.62, 0.45, 0.42], axis=1) - 1),
        0.06 * (np.linalg.norm((places - [0.3, 0.1, 0.6]) / [0.2, 0.06, 0.38], axis=1) - 1),
        np.hypot(np.hypot(x + 0.62, z - 0.2) - 0.28, y) - 0.08,
        np.linalg.norm(places - [0.4, 0, 0] - np.outer(along, [0.5, -0.2, 0.35]), axis=1) - 0.09,
        np.max([abs(x) - 0.72, abs(y) - 0.52, abs(z + 0.5) - 0.08], axis=0),
    ]
    return -np.logaddexp.reduce(-50 * np.array(parts)) / 50


def main():
    mask = sponge(100)[:36, :36, :36]
    smooth = mask_surface(mask, mask.shape)
    meshes = {
        "--smooth 0": mask_surface(mask, mask.shape, rounds=0),
        "The default": smooth,
        "A tenth of the triangles": decimate(smooth, len(smooth.faces) // 10),
    }
    save({name: drawn(*mesh, 17.5, 31) for name, mesh in meshes.items()}, "meshes.png")

    truth = level_set(teapot, np.full(3, 1.1), 0.015)
    points = sample(truth, 500, np.random.default_rng(0)).points
    shapes = {"The shape": truth, "500 points, no normals": (points, None)}
    with TemporaryDirectory() as folder:
        np.savetxt(cloud := Path(folder) / "points.xyz", points)
        for activation in "waveshaping", "siren":
            path = tomo4d.surface(cloud, Path(folder) / f"{activation}.ply", activation=activation)
            vertices, _, faces = read_shape(path)
            shapes[activation] = vertices, faces
    save({name: drawn(*shape, 0, 1.15) for name, shape in shapes.items()}, "surfaces.png")


if __name__ == "__main__":
    main()
