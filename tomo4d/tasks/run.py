"""What the stages of one run share."""

import logging
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, TypeVar

from tomo4d.io.store import Image
from tomo4d.settings.tomography import ReconstructSettings
from tomo4d.tasks.blocks import Runner
from tomo4d.tasks.exposure import Source
from tomo4d.tasks.plan import Plan, Series
from tomo4d.tasks.survey import Alignment

log = logging.getLogger("tomo4d")
SomeSettings = TypeVar("SomeSettings", bound=ReconstructSettings, covariant=True)


@dataclass
class Progress:
    """How far the series, or the reference scans, have come. Keyed by time point."""

    name: str
    series: Series
    sources: list[Source] = field(default_factory=list)
    alignments: dict[int, Alignment] = field(default_factory=dict)
    keys: dict[int, str] = field(default_factory=dict)
    image: Image | None = None


@dataclass
class Run(Generic[SomeSettings]):
    settings: SomeSettings
    plan: Plan
    runner: Runner
    manifest: dict[str, Any]
    volumes: Progress
    reference: Progress | None

    @property
    def out(self) -> Path:
        return self.runner.workspace.root

    @property
    def parts(self) -> list[Progress]:
        return [part for part in (self.reference, self.volumes) if part]

    def note(self, text: str) -> None:
        self._say("notes", logging.INFO, text)

    def warn(self, text: str) -> None:
        self._say("warnings", logging.WARNING, text)

    def _say(self, kind: str, level: int, text: str) -> None:
        if text not in self.manifest.setdefault(kind, []):
            self.manifest[kind].append(text)
            log.log(level, text)
