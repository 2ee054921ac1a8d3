"""What the stages of a vision job share: its inputs, cut into blocks, and those that were skipped."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tomo4d.errors import InputError
from tomo4d.io.files import digest
from tomo4d.kernels.arrays import batches
from tomo4d.tasks.blocks import Block, Done, Permit
from tomo4d.tasks.run import Work
from tomo4d.tasks.vision.gathering import Gathering, Item
from tomo4d.tasks.vision.task import Task

BLOCK_MEMORY = 512 << 20
_MOST_WARNINGS = 20


@dataclass
class Share:
    """A block's items. One that cannot be used is noted, and the rest go on."""

    task: Task
    items: list[Item]
    permit: Permit
    skipped: dict[str, str] = field(default_factory=dict)

    def each(self, work: Callable[[Item], Any], part: float = 1) -> Iterator[tuple[Item, Any]]:
        """`part` is how much of the block's time this takes."""
        for index, item in enumerate(self.items):
            self.permit.report(part * index / len(self.items))
            try:
                result = work(item)
            except InputError as error:
                self.skipped[str(item.path)] = str(error)
            else:
                yield item, result


def _item_key(item: Item) -> str:
    files = [(file, file.stat().st_size, file.stat().st_mtime_ns) for file in item.files]
    return digest(item.path, files, item.label, item.camera and item.camera.model_dump(), item.rows)


@dataclass(kw_only=True)
class VisionRun(Work[Any]):
    task: Task
    found: Gathering

    def pass_on_remarks(self) -> None:
        for note in self.found.notes[:_MOST_WARNINGS]:
            self.note(note)
        for warning in self.found.warnings[:_MOST_WARNINGS]:
            self.warn(warning)

    def parts(self) -> list[list[Item]]:
        """A video is a block of its own."""
        videos = [[item] for item in self.found.items if item.source.is_long]
        images = [item for item in self.found.items if not item.source.is_long]
        return [images[part] for part in batches(len(images), self.task.block_images)] + videos

    def compute(
        self, stage: str, parts: list[list[Item]], work: Callable[[Share], Callable[[], Done]]
    ) -> list[dict[str, Any]]:
        """Each block's result. It must say what it `skipped`."""
        key = digest(self.task.key, [_item_key(item) for item in self.found.items])
        if key != self.earlier.get("key"):  # Other blocks may have overwritten these blocks' files.
            for number in range(self.earlier.get("blocks", 0)):
                self.runner.workspace.forget(stage, str(number))
        self.manifest |= {"key": key, "blocks": len(parts)}
        self.begin_writing()
        blocks = [
            Block(str(number), key, work(Share(self.task, part, self.runner.permit)))
            for number, part in enumerate(parts)
        ]
        results = self.runner.run(stage, blocks, BLOCK_MEMORY)
        failed = {path: why for result in results for path, why in result["skipped"].items()}
        if len(failed) == len(self.found.items):
            raise InputError(next(iter(failed.values())))
        self._report(failed | self.found.skipped)
        self.manifest["used"] = len(self.found.items) - len(failed)
        return results

    def _report(self, skipped: dict[str, str]) -> None:
        self.manifest["skipped"] = skipped
        reasons = list(dict.fromkeys(skipped.values()))
        for reason in reasons[:_MOST_WARNINGS]:
            self.warn(f"Skipped: {reason}")
        if len(reasons) > _MOST_WARNINGS:
            listed = f" {Path(self.out, 'run.json')} lists them." * bool(self.settings.out)
            self.warn(f"{len(reasons) - _MOST_WARNINGS:,} more were skipped.{listed}")
