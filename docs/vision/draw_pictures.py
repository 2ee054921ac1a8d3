"""Redraw the vision pages' pictures, all of rendered scenes.

python -m benchmarks.quality.vision --keep FOLDER
python -m docs.vision.draw_pictures FOLDER
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from PIL import Image

from tomo4d import vision

HERE = Path(__file__).parent / "pictures"
# Each task's model in FOLDER, and what its scenes are rendered with.
TASKS = {
    "gaze": ("gaze-co-operative", {}),
    "salient": ("lifes-predicted", {}),
    "obstacles": (None, {}),
    "obstacles-rgb": ("rgb", {}),
    "measure": (None, {}),
    "endoscopy": ("depth", {}),
    "epu": ("epu-colour-2", {"width": 96}),
    "edges": ("edges-rendered", {}),
    "motion": ("motion", {"width": 256}),
    "describe": ("describe-stills", {"unseen": True}),
}


def draw(task, folder, scratch):
    model, settings = TASKS[task]
    data = vision.simulate(task, scratch / "data", count=3, seed=200, **settings)
    inputs = data / "*/0.png" if task == "motion" else data
    out = vision.predict(
        task, inputs, scratch / "out", **({"model": folder / model} if model else {})
    )
    pictures = [Image.open(p) for p in sorted(out.glob("*.jpg")) or sorted(out.glob("*.png"))]
    pictures = pictures[:1] if task == "epu" else pictures
    height = max(picture.height for picture in pictures)
    page = Image.new("RGB", (len(pictures) * (pictures[0].width + 4) - 4, height), "white")
    for index, picture in enumerate(pictures):
        page.paste(picture, (index * (picture.width + 4), 0))
    page.save(HERE / f"{task}.jpg", quality=80)


if __name__ == "__main__":
    HERE.mkdir(exist_ok=True)
    for task in sys.argv[2:] or TASKS:
        with TemporaryDirectory() as scratch:
            draw(task, Path(sys.argv[1]), Path(scratch))
