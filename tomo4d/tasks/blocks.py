"""Running a stage's blocks once: records decide what is missing or stale."""

import json
import logging
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from tomo4d.cluster.workers import Workers
from tomo4d.io.undo import Journal
from tomo4d.io.workspace import Workspace, is_disk_full
from tomo4d.settings.compute import ComputeSettings
from tomo4d.tasks import progress

log = logging.getLogger("tomo4d")
_RETRIES = 2


class Done(NamedTuple):
    result: dict[str, Any]
    files: list[Path]


class Block(NamedTuple):
    name: str
    key: str  # covers the step's settings, its algorithm's version and the keys of what it reads
    work: Callable[[], Done]


class CancelledError(Exception):
    pass


@dataclass(frozen=True)
class Permit:
    """A file that exists while the run wants its workers to go on. A long block reports in it."""

    path: Path

    def check(self) -> None:
        if not self.path.exists():
            raise CancelledError

    def report(self, fraction: float) -> None:
        try:
            with self.path.open("r+") as file:
                file.write(f"{fraction:.4f}")
        except FileNotFoundError:
            raise CancelledError from None

    def fraction(self) -> float:
        return float(self.path.read_text() or 0)

    def revoke(self) -> None:
        self.path.unlink(missing_ok=True)


@dataclass(frozen=True)
class _Recorded:
    workspace: Workspace
    permit: Permit
    stage: str
    block: Block

    def __call__(self) -> dict[str, Any] | None:
        name, key, work = self.block
        with suppress(CancelledError), self.workspace.writing(self.stage, name, self.permit.check):
            # Its worker may have been lost between recording the block and saying so.
            if (result := self.workspace.finished(self.stage, name, key)) is not None:
                return result
            self.workspace.forget(self.stage, name)
            done = _retried(work)
            self.workspace.records.write(self.stage, name, key, *done)
            # As the record has it, so that a resumed run sees exactly what a whole one does.
            return json.loads(json.dumps(done.result))
        return None


def _retried(work: Callable[[], Done]) -> Done:
    """Shared file systems fail now and then."""
    for attempt in range(_RETRIES):
        try:
            return work()
        except OSError as error:
            if is_disk_full(error):
                raise
        time.sleep(attempt + 0.5)
    return work()


@dataclass
class Runner:
    workspace: Workspace
    permit: Permit
    workers: Workers
    timings: dict[str, dict[str, float]] = field(default_factory=dict)

    def pending(self, stage: str, blocks: list[Block]) -> list[Block]:
        return [block for block in blocks if self.workspace.finished(stage, *block[:2]) is None]

    def run(self, stage: str, blocks: list[Block], memory_each: int = 0) -> list[dict[str, Any]]:
        """Every block's result, in order, whether it is made now or was made before."""
        results: list[Any] = [self.workspace.finished(stage, *block[:2]) for block in blocks]
        todo = [index for index, result in enumerate(results) if result is None]
        timing = self.timings.setdefault(stage, {"seconds": 0.0, "blocks": 0, "reused": 0})
        timing["blocks"] += len(blocks)
        timing["reused"] += len(blocks) - len(todo)
        if todo:
            self._make_room(stage, [blocks[index] for index in todo])
            self._make(stage, blocks, todo, results, memory_each)
        if blocks:
            progress.tell(self.workspace, stage, len(blocks), len(blocks))
        return results

    def _make_room(self, stage: str, blocks: list[Block]) -> None:
        """Replaced files are held until the command ends, in case it is refused, if they fit."""
        root, journal = self.workspace.root, Journal(self.workspace.root)
        replaced = sum(self.workspace.records.size(stage, block.name) for block in blocks)
        if journal.is_open and replaced > shutil.disk_usage(root).free:
            log.info("There is no room for both, so the earlier results are replaced in place.")
            journal.close()

    def _make(
        self, stage: str, blocks: list[Block], todo: list[int], results: list[Any], memory_each: int
    ) -> None:
        start, finished = time.perf_counter(), len(blocks) - len(todo)
        works = [_Recorded(self.workspace, self.permit, stage, blocks[index]) for index in todo]
        self.permit.report(0)
        with progress.shown(self.workspace, stage, len(blocks)) as show:

            def tick() -> None:
                show(finished or self.permit.fraction())

            show(finished)
            try:
                for index, result in self.workers.run(works, memory_each, tick):
                    self.permit.check()
                    results[todo[index]] = result
                    finished += 1
            except BaseException:
                self.permit.revoke()  # Blocks that have begun end, and no other begins.
                raise
        timing = self.timings[stage]
        seconds = time.perf_counter() - start
        timing["seconds"] = round(timing["seconds"] + seconds, 3)
        log.info("%s: %d of %d blocks in %.1f s", stage, len(todo), len(blocks), seconds)


@contextmanager
def locked_runner(
    workspace: Workspace, settings: ComputeSettings, running: Workers | None = None
) -> Iterator[Runner]:
    """Start the workers, unless they are `running`, and then lock OUT."""
    with (
        nullcontext(running) if running else closing(Workers(settings)) as workers,
        workspace.locked() as permit,
    ):
        yield Runner(workspace, Permit(permit), workers)
