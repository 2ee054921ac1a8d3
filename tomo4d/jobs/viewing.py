"""`view`: an OUT in napari, with a layer for painting labels."""

import logging
import os
import shlex
import sys
from collections.abc import Iterable
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

from tomo4d.cluster.executor import require_extra
from tomo4d.errors import InputError
from tomo4d.io.levels import Level
from tomo4d.io.painting import open_painting
from tomo4d.io.result import GREY, grey_series, is_series, label_images, stored_images, with_times
from tomo4d.io.store import Image
from tomo4d.io.workspace import Workspace
from tomo4d.report.colours import class_colour
from tomo4d.report.sampling import series_window
from tomo4d.report.wording import moment
from tomo4d.settings.presenting import ViewSettings
from tomo4d.settings.tomography import MAX_CLASSES
from tomo4d.tasks.choices import frame_index

log = logging.getLogger("tomo4d")
_SMALL_SIDE = 512  # Up to this a volume is shown without a pyramid, so that 3D shows every voxel.


def view(out: str | Path, **settings: Any) -> Any:
    """Open napari and return its viewer: at once in IPython, and otherwise when it is closed."""
    # Training loads Triton, whose LLVM crashes the process if Mesa's OpenGL has loaded its own first.
    with suppress(ImportError):
        import_module("triton")
    return view_job(ViewSettings.checked({"out": out, **settings}))


def view_job(settings: ViewSettings) -> Any:
    scene = Scene(settings)
    _require_window(scene.root / "report.html")
    import napari

    viewer = napari.Viewer(title=f"tomo4d: {scene.root.name}")
    try:
        scene.fill(viewer)
    except BaseException:
        viewer.close()
        raise
    napari.run()
    return viewer


def _require_window(report: Path) -> None:
    """napari makes a viewer without Qt or OpenGL, and fails only when it is used."""
    require_extra("napari", "view", "`tomo4d view`")
    screens = "DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM"
    if sys.platform == "linux" and not any(map(os.environ.get, screens)):  # Qt would abort.
        raise InputError(
            "There is no display to open napari on. Use `ssh -X` or a remote desktop, or look at"
            f" {report}."
        )
    try:
        qt, gui = import_module("napari.qt"), import_module("qtpy.QtGui")
    except ImportError as error:
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise InputError(
            f'napari cannot start Qt ({cause}). In a clone of tomo4d: pip install ".[view]"'
        ) from None
    qt.get_qapp()
    if not gui.QOpenGLContext().create():
        raise InputError(
            "This display has no OpenGL, which napari needs. Use a remote desktop, or look at"
            f" {report}."
        )


def _colormap(values: Iterable[int]) -> dict[int | None, Any]:
    """0 is clear, as napari's users expect."""
    colours = {v: [part / 255 for part in class_colour(i)] for i, v in enumerate(values) if v}
    return {0: "transparent", None: "white"} | colours


class Scene:
    """The layers of an OUT. It needs no window, only napari's model of one."""

    def __init__(self, settings: ViewSettings) -> None:
        self.settings, self.root = settings, Path(settings.out).expanduser().absolute()
        self.manifest = with_times(Workspace(self.root).finished_run())
        self.images = stored_images(self.root, self.manifest)
        frames, self.frame = self.manifest["frames"], settings.labels_frame
        if self.frame is None and "reference" not in self.images:
            self.frame = frames[0]
        self._t = 0 if self.frame is None else frame_index(frames, self.frame, "--labels-frame")
        own = "painted.zarr" if settings.labels_frame is None else f"painted-{self.frame}.zarr"
        self.painting = Path(settings.painting or self.root / own).expanduser().absolute()

    def fill(self, viewer: Any) -> None:
        grey, labels = grey_series(self.images), label_images(self.manifest)
        window = self.settings.window or (grey and series_window(self.images[grey]))
        # Before there are labels, painting is what the user came for.
        painting = not labels or bool(self.settings.model_fields_set & {"labels_frame", "painting"})
        on_reference = painting and self.frame is None
        for name in sorted(self.images, key=lambda name: (name not in GREY, name in labels)):
            for scan in [None] if is_series(name) else range(self.images[name].shape[0]):
                shown = name == grey or (name == "reference" and not scan and on_reference)
                shown |= name in labels[-1:] and not painting
                self._add(viewer, name, scan, window, shown)
        viewer.dims.axis_labels = ("t", "z", "y", "x")
        viewer.dims.set_point(0, self._t)
        first = next(image for image in self.images.values() if 0 in image.shrinks)
        viewer.dims.set_point(1, first.origin[1] + first.shape[1] // 2 * first.scale[1])
        layer = self._add_painting(viewer, first) if grey else None
        if layer and painting:
            layer.mode = "paint"
        caption = viewer.canvas.overlays.text
        caption.visible = viewer.canvas.overlays.scale_bar.visible = True

        def describe(_: Any = None) -> None:
            caption.text = self._caption(viewer, layer)

        viewer.dims.events.point.connect(describe)
        for each in viewer.layers:
            each.events.visible.connect(describe)
        describe()

    def _caption(self, viewer: Any, painting: Any) -> str:
        """It says what is under the brush, since the painting is drawn over every time point."""
        t = min(max(round(viewer.dims.point[0]), 0), len(self.manifest["frames"]) - 1)
        on_reference = "reference" in viewer.layers and viewer.layers["reference"].visible
        text = "The reference" if on_reference else moment(self.manifest, t)
        right = on_reference if self.frame is None else t == self._t and not on_reference
        if painting is None or right or not painting.visible:
            return text
        target = "the reference layer" if self.frame is None else f"time point {self.frame}"
        return f"{text}\nTo paint, show {target}."

    def _placement(self, image: Image, ndim: int, level: int = 0) -> dict[str, Any]:
        """Time is counted in stored time points, since real times may be uneven."""
        shrink, unit = image.shrinks[level], "um" if image.units[1] else "pixel"
        scale = shrink * image.scale[1:]
        origin = image.origin[1:] + (scale - image.scale[1:]) / 2
        return {
            "scale": (1, *scale)[-ndim:],
            "translate": (0, *origin)[-ndim:],
            "units": ("pixel", unit, unit, unit)[-ndim:],
        }

    def _add(self, viewer: Any, name: str, scan: int | None, window: Any, visible: bool) -> None:
        image = self.images[name]
        levels = [Level(image, level, scan) for level in image.shrinks]
        if max(image.shape[1:]) <= _SMALL_SIDE:
            levels = levels[:1]
        data = levels if levels[1:] else levels[0]
        common = self._placement(image, levels[0].ndim, levels[0].level)
        common |= {"name": f"{name} {scan + 1}" if scan else name, "visible": visible}
        common["multiscale"] = len(levels) > 1
        if name in label_images(self.manifest):
            values, names = (
                [c[key] for c in self.manifest["classes"]] for key in ("value", "name")
            )
            common |= {"colormap": _colormap(values), "features": {"index": values, "class": names}}
            viewer.add_labels(data, opacity=0.5, **common)
        elif name == "tracks":
            viewer.add_labels(data, **common)
        elif name in GREY:
            viewer.add_image(data, contrast_limits=window, rgb=False, **common)
        else:
            top = 100 if name == "confidence" else max(self.manifest["frames"][-1], 1)
            viewer.add_image(
                data, contrast_limits=(0, top), colormap="viridis", rgb=False, **common
            )

    def _add_painting(self, viewer: Any, like: Image) -> Any:
        try:
            array = open_painting(self.painting, like.shape[1:], self.frame)
        except OSError as error:  # A colleague's OUT can still be looked at.
            log.warning("Nothing can be painted (%s). Name a place with --painting.", error)
            return None
        colours = _colormap(range(1, MAX_CLASSES + 1))  # as the results will have them
        layer = viewer.add_labels(
            array, name="painted", colormap=colours, **self._placement(like, 3)
        )
        layer.opacity = 1
        layer.brush_size = max(max(like.shape[2:]) // 60, 2)

        def hide_in_3d(_: Any) -> None:
            if viewer.dims.ndisplay == 3 and array.size > array.most_read:
                layer.visible = False

        # napari calls its own listeners before all others, and they would read the painting.
        hide_in_3d.__module__ = "napari.tomo4d"
        viewer.dims.events.ndisplay.connect(hide_in_3d, position="first")
        log.info(
            "Paint some of every class on about three slices, each with its own number from 1. What"
            " stays 0 is ignored. Every stroke is saved. Then:\n  %s",
            self.next_command(),
        )
        return layer

    def next_command(self) -> str:
        words = ["run", "-o", str(self.root)]
        if self.manifest["job"] == "segment":
            words = ["segment", *self.manifest["settings"]["volumes"], *words[1:]]
        words += ["--labels", str(self.painting)]
        return shlex.join(
            ["tomo4d", *words, *(["--labels-frame", str(self.frame)] * (self.frame is not None))]
        )
