"""Every score in docs/vision: python -m benchmarks.quality.vision [PART]... [--keep FOLDER]

Scenes are tested with seeds from 100, which were not used to choose anything.
"""

import shutil
import time
from collections import defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import numpy as np
from PIL import Image, ImageFilter

from benchmarks.quality import survey
from benchmarks.quality.vision_runs import DATA, rendered, show, trained
from benchmarks.timing import best_time, report
from tomo4d import vision
from tomo4d.io.vision.images import read_image, write_picture
from tomo4d.jobs.vision import verbs
from tomo4d.kernels.vision import metrology
from tomo4d.settings.vision import ObstaclesPredict
from tomo4d.simulate.vision import cubes
from tomo4d.simulate.vision.solids import camera_of

CELLS = DATA / "classification" / "wbc"


def gaze(folder):
    """45 OSIE photographs to train and 15 to test; then simulated raw gaze, with classes."""
    osie = DATA / "saliency" / "osie"
    for network in "enhanced", "basic":
        model = trained("gaze", osie, folder / f"gaze-{network}", hold_out=0.25, network=network)
        scores = vision.evaluate("gaze", osie, model=model)
        show(f"OSIE, {network}", scores, "auc_judd", "at least 0.83", lambda auc: auc >= 0.83)
    train = rendered(folder, "gaze", "viewings", count=150, width=128)
    test = rendered(folder, "gaze", "viewings-test", count=80, width=128, seed=100)
    for name, weight in {"co-operative": {}, "alone": {"cooperation": 0}}.items():
        model = trained("gaze", train, folder / f"gaze-{name}", size=112, **weight)
        show(f"rendered, {name}", vision.evaluate("gaze", test, model=model), "auc_judd")


def _cell_scenes(out, cells, count, seed, side=160):
    """A cell of 0.3 to 1.2 times its size, anywhere on a mosaic of other slides' backgrounds."""
    random = np.random.default_rng(seed)

    def drawn():
        path = cells[random.integers(len(cells))]
        picture, mask = Image.open(path).convert("RGB"), Image.open(CELLS / "masks" / path.name)
        turn = Image.Transpose(random.integers(7))
        return picture.transpose(turn), mask.convert("L").point(lambda v: 255 * (v > 0)).transpose(
            turn
        )

    def paste(scene, picture, where, at):
        scene.paste(picture, at, where.filter(ImageFilter.GaussianBlur(2)))

    for number in range(0 if out.exists() else count):
        cell, mask = drawn()
        scene = Image.new(
            "RGB",
            (side, side),
            tuple(np.median(np.array(cell)[np.array(mask) == 0], 0).astype(int)),
        )
        for _ in range(10):
            other, taken = drawn()
            clear = np.array(taken.filter(ImageFilter.BoxBlur(8))) == 0
            clear = np.pad(clear[4:-4, 4:-4], 4)
            paste(
                scene,
                other,
                Image.fromarray(255 * clear.astype(np.uint8)),
                tuple(random.integers(-60, side - 60, 2)),
            )
        size = tuple(
            (np.array(cell.size) * np.exp(random.uniform(*np.log([0.3, 1.2])))).astype(int)
        )
        cell, mask = cell.resize(size), mask.resize(size).point(lambda v: 255 * (v > 127))
        box = np.array(mask.getbbox())
        at = tuple(random.integers(-box[:2], side - box[2:] + 1))
        # Its own surroundings come along, so that no seam gives the outline away.
        paste(scene, cell, mask.filter(ImageFilter.MaxFilter(9)), at)
        truth = Image.new("L", scene.size)
        truth.paste(mask, at)
        write_picture(out / "images" / f"{number}.png", scene)
        write_picture(out / "masks" / f"{number}.png", truth)
    return out


def salient(folder):
    """Scenes made of white cells, tested on other cells; and rendered scenes, which have depth."""
    cells = sorted(CELLS.glob("images/*/*.png"), key=lambda path: path.name)
    train = _cell_scenes(folder / "cells", [c for n, c in enumerate(cells) if n % 4], 300, 0)
    test = _cell_scenes(folder / "cells-test", cells[::4], 120, 100)
    lifes = rendered(folder, "salient", "lifes", count=400, width=160)
    other = rendered(folder, "salient", "lifes-test", count=120, width=160, seed=100)

    def on_cells(name, **settings):
        model = trained("salient", train, folder / f"cells-{name}", **settings)
        scores = vision.evaluate("salient", test, model=model)
        show(f"cells, {name}", scores, "f_measure", "at least 0.90", lambda f: f >= 0.9)

    on_cells("none")
    for source in "predicted", "none", "sensor":
        model = trained("salient", lifes, folder / f"lifes-{source}", depth_from=source, size=96)
        show(f"rendered, {source}", vision.evaluate("salient", other, model=model), "f_measure")
    on_cells("predicted", depth_model=folder / "lifes-predicted")


def obstacles(folder):
    """300 rendered frames of 640 × 480, with a stereo sensor's noise and holes."""
    test = rendered(folder, "obstacles", "walks-640", count=300, width=640, seed=100)
    show(
        "frames",
        vision.evaluate("obstacles", test),
        "accuracy",
        "at least 0.93",
        lambda a: a >= 0.93,
    )
    scores = vision.evaluate("obstacles", test, saliency_weight=1)
    show("saliency at full weight", {"obstacles": scores["obstacles"]}, "accuracy")


def speed(folder):
    """`obstacles` at 640 × 480: on one real frame in one thread, and the whole job on 300 files."""
    room = DATA / "rgbd" / "room" / "color" / "1.png"
    task, found = verbs.gathered("obstacles", ObstaclesPredict(inputs=room, out=folder))
    task.gather_inputs(found)
    frame = read_image(room)
    rate = 1 / best_time(lambda: task.predict(found.items[0], frame), 30)
    report("a frame, with its overlay", f"{rate:.0f} a second", "at least 30", rate >= 30)
    test = rendered(folder, "obstacles", "walks-640", count=300, width=640, seed=100)
    with TemporaryDirectory() as out:
        start = time.perf_counter()
        vision.predict("obstacles", test, out)
        report("from files to files", f"{300 / (time.perf_counter() - start):.0f} a second")


def obstacles_rgb(folder):
    """3,000 rendered frames to train, without their labels, and 400 to test."""
    train = rendered(folder, "obstacles-rgb", "walks", count=3000, width=160, seed=2)
    test = rendered(folder, "obstacles-rgb", "walks-test", count=400, width=160, seed=101)
    scores = vision.evaluate(
        "obstacles-rgb", test, model=trained("obstacles-rgb", train, folder / "rgb")
    )
    show("frames", scores, "accuracy", "at least 0.85", lambda accuracy: accuracy >= 0.85)


def _marked(count, seed, marking=0.0, pose_noise=(0, 0, 0), pose_bias=(0, 0, 0), boxes=False):
    """Rays, stated poses and true sizes. Pose errors are in metres, degrees and degrees."""
    random, (camera, shape) = np.random.default_rng(seed), camera_of(640, cubes.DEGREES_WIDE)
    drawn = [cubes.draw_cube(random, camera, shape) for _ in range(count)]
    marks = np.array([cubes.seen(cube, camera, cubes.MARKS) for cube in drawn])
    if boxes:
        corners = np.array([cubes.seen(cube, camera) for cube in drawn])
        (left, top), (right, bottom) = corners.min(axis=1).T, corners.max(axis=1).T
        marks = np.moveaxis([[left, bottom], [right, bottom], [(left + right) / 2, top]], -1, 0)
    rays = camera.rays(random.normal(marks, marking).round())
    errors = random.normal(pose_bias, pose_noise, (count, 3)) * [1, np.pi / 180, np.pi / 180]
    return (
        rays,
        np.array(cubes.POSE) + errors,
        np.array([[2 * c.half[0]] * 2 + [np.nan] for c in drawn]),
    )


def measure(folder):
    """Mean error of width plus height, fitted on 20 cubes and tested on 1,000 others."""
    cases = {
        "marks to the nearest pixel": {},
        "marks off by 1 pixel": {"marking": 1},
        "marks off by 3 pixels": {"marking": 3},
        "each pose off by 2 cm and 0.5°": {"pose_noise": (0.02, 0.5, 0.5)},
        "a fixed camera stated 5 cm and 1° off": {"pose_bias": (0.05, 1, 1)},
        "boxes round whole cubes": {"boxes": True},
    }
    for index, (name, case) in enumerate(cases.items()):
        fit, (rays, poses, truths) = (
            metrology.fit_grid(*_marked(20, 0, **case)),
            _marked(1000, 100, **case),
        )
        methods = {
            "fitted": metrology.grid_mapping(rays, poses, fit),
            "unfitted": metrology.grid_mapping(rays, poses),
            "single-view": metrology.single_view_metrology(rays, poses),
        }
        errors = {
            n: 100 * np.abs(s[:, :2].sum(1) / truths[:, :2].sum(1) - 1).mean()
            for n, s in methods.items()
        }
        verdict = ("at most 1.7%", errors["fitted"] <= 1.7) if index == 0 else ()
        report(name, ", ".join(f"{n} {error:.2f}%" for n, error in errors.items()), *verdict)


def endoscopy(folder):
    """400 rendered tubes to train and 200 to test."""
    train = rendered(folder, "endoscopy", "tubes", count=400, width=160, seed=2)
    test = rendered(folder, "endoscopy", "tubes-test", count=200, width=160, seed=100)
    scores = vision.evaluate("endoscopy", test, model=trained("endoscopy", train, folder / "depth"))
    half = scores["best constant depth"]["error_mm"] / 2
    show("polyps", scores, "error_mm", f"at most {half:.2f}", lambda error: error <= half)


def epu(folder, folds=3):
    """Cross-validation on the four white-cell classes with 13 or more images."""
    classes = [sorted(c.iterdir()) for c in sorted((CELLS / "images").iterdir())]
    classes, hits = (
        [images for images in classes if len(images) > 1],
        defaultdict(lambda: defaultdict(float)),
    )
    for fold in range(folds):
        place = folder / f"fold-{fold}"
        for images in classes:
            for index, image in enumerate(images):
                home = place / ("test" if index % folds == fold else "train") / image.parent.name
                home.mkdir(parents=True, exist_ok=True)
                shutil.copy2(image, home)
        for name in "epu", "plain":
            model = trained("epu", place / "train", place / name, plain=name == "plain")
            scores = vision.evaluate("epu", place / "test", model=model)["epu"]
            for images in classes:
                label, share = images[0].parent.name, len(images[fold::folds]) / len(images)
                hits[name][label] += share * scores[f"recall of {label}"]
    scores = {
        name: {"balanced": np.mean(list(each.values())), **each} for name, each in hits.items()
    }
    least = max(0.85, scores["plain"]["balanced"] - 0.02)
    show("cells", scores, "balanced", f"at least {least:.3f}", lambda score: score >= least)


def explanations(folder):
    """Discs whose class is only their colour or only their texture: 60 to train and 60 to test."""
    for cue, classes in ("colour", 2), ("texture", 2), ("colour", 3), ("texture", 3):
        name, kind = f"{cue}-{classes}", {"cue": cue, "classes": classes, "count": 60}
        train = rendered(folder, "epu", name, **kind)
        test = rendered(folder, "epu", f"{name}-test", seed=100, **kind)
        model = trained("epu", train, folder / f"epu-{name}", size=64, steps=150)
        show(name, {"epu": vision.evaluate("epu", test, model=model)["epu"]}, "accuracy")


PARTS = gaze, salient, obstacles, speed, obstacles_rgb, measure, endoscopy, epu, explanations
PARTS += survey.PARTS


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice([part.__name__ for part in PARTS]))
@click.option(
    "--keep", type=Path, help="A folder for the scenes and models, to look at afterwards."
)
def main(parts, keep):
    with TemporaryDirectory() as folder:
        for part in PARTS:
            if part.__name__ in parts or not parts:
                click.echo(f"\n{part.__name__}: {part.__doc__}")
                part(keep or Path(folder))


if __name__ == "__main__":
    main()
