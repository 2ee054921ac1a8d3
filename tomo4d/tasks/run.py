"""What the stages of one job share."""

import logging
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tomo4d.errors import InputError
from tomo4d.io.store import Image
from tomo4d.kernels.shifts import Shift
from tomo4d.kernels.variation import Smoothing
from tomo4d.settings.tomography import ReconstructSettings
from tomo4d.tasks.blocks import Runner
from tomo4d.tasks.exposure import Source
from tomo4d.tasks.plan import Plan, Series
from tomo4d.tasks.survey import Alignment

log = logging.getLogger("tomo4d")


@dataclass
class Stored:
    """Volumes in OUT, and the key of each time point."""

    keys: dict[int, str] = field(default_factory=dict, kw_only=True)
    image: Image | None = field(default=None, kw_only=True)
    # Where the image is only a preview: each time point's `Recipe`, to make its slices on demand.
    unstored: dict[int, Any] = field(default_factory=dict, kw_only=True)


@dataclass
class Progress(Stored):
    """How far the series, or the reference scans, have come. Keyed by time point."""

    name: str
    series: Series
    sources: list[Source] = field(default_factory=list)
    alignments: dict[int, Alignment] = field(default_factory=dict)
    smoothings: dict[int, Smoothing] = field(default_factory=dict)
    # Of the series: the references that guide each time point, and how far it is from them.
    guides: dict[int, dict[int, Shift]] = field(default_factory=dict)
    whole: Image | None = None  # Of the references: uncropped, and with their margin.


@dataclass(kw_only=True)
class Work[AnySettings]:
    settings: AnySettings
    runner: Runner
    manifest: dict[str, Any]
    earlier: dict[str, Any]  # run.json as this job found it
    volumes: Stored = field(default_factory=Stored)

    @property
    def out(self) -> Path:
        return self.runner.workspace.root

    def stored(self, path: str) -> Image:
        """The image at this path in OUT."""
        return Image.at(self.out / path, self.manifest["grid"]["slab_depth"])

    def labels(self, name: str | None = None) -> Image:
        """By default the refined ones, which a series that still grows does not have yet."""
        if not (names := self.manifest.get("label_images")):
            raise InputError(
                f"{self.out} holds no labels of its present volumes. Make them with `tomo4d run`."
            )
        return self.stored(f"volumes.ome.zarr/labels/{name or names[-1]}")

    def begin_writing(self) -> None:
        """Until now nothing that users read has changed, so a refusal leaves a finished OUT finished."""
        self.manifest["volumes_started"] = True
        self.runner.workspace.write_manifest(self.manifest)

    def note(self, text: str) -> None:
        self._say("notes", logging.INFO, text)

    def warn(self, text: str) -> None:
        self._say("warnings", logging.WARNING, text)

    def _say(self, kind: str, level: int, text: str) -> None:
        if text not in self.manifest.setdefault(kind, []):
            self.manifest[kind].append(text)
            log.log(level, text)


@dataclass(kw_only=True)
class Run[SomeSettings: ReconstructSettings](Work[SomeSettings]):
    """A job that starts from raw scans."""

    plan: Plan
    volumes: Progress
    reference: Progress | None
    upsampler_key: str = ""
    window: tuple[float, float] | None = None  # of uint16 volumes
    growing: bool = False  # More time points may follow, so nothing may depend on the later ones.

    @property
    def parts(self) -> list[Progress]:
        return [part for part in (self.reference, self.volumes) if part]
