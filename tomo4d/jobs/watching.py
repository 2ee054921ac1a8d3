"""`watch`: each scan that arrives in a folder is processed on its own, once it is complete."""

import time
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from itertools import count
from pathlib import Path
from typing import Any

import filelock

from tomo4d.cluster.workers import require_engine
from tomo4d.errors import AnotherScanError, InputError, explained
from tomo4d.io.files import digest, read_json, write_json
from tomo4d.io.scans.arrivals import Arrival, Arrivals
from tomo4d.io.scans.finding import expand
from tomo4d.io.scans.opening import angle_range, open_scans
from tomo4d.io.workspace import refuse_if_occupied
from tomo4d.jobs.catalogue import JOBS, Job
from tomo4d.settings.compute import ComputeSettings
from tomo4d.settings.facility import PollSettings

Event = dict[str, Any]
_WAYS_TO_LABEL = "labels", "classes", "model"
_OTHER_INPUTS = "reference", "labels", "model", "flats", "darks", "angles", "reference_angles"


def job_for(settings: Any) -> Job:
    return JOBS["run" if any(getattr(settings, way) for way in _WAYS_TO_LABEL) else "reconstruct"]


def job_settings(settings: Any) -> Any:
    require_engine(settings)
    job = job_for(settings)
    given = settings.model_dump(exclude_unset=True, exclude=set(PollSettings.model_fields))
    if extra := sorted(given.keys() - job.settings.model_fields.keys()):
        raise InputError(f"{settings.option(extra[0])} needs --labels, --classes or --model.")
    return job.settings.checked(given)


def other_inputs(settings: Any) -> set[Path]:
    """They must exist before any scan is waited for, and are never taken for scans."""
    values = [getattr(settings, name, None) or [] for name in _OTHER_INPUTS]
    names = [name for value in values for name in (value if isinstance(value, list) else [value])]
    patterns = [name.partition("::")[0] for name in names if not angle_range(name)]
    return {path.resolve() for pattern in patterns for path in expand(pattern)}


def watched_folder(folder: str | Path, settings: Any) -> tuple[Path, Path]:
    """The folder, and OUT."""
    watched, root = (Path(p).expanduser().resolve() for p in (folder, settings.out))
    if not watched.is_dir():
        raise InputError(f"{folder} is not a folder.")
    if watched.is_relative_to(root):
        raise InputError("The watched folder cannot be OUT or lie inside it.")
    return watched, root


class _Ledger:
    """Which OUT each scan has and whether it is done, so that a restarted watcher carries on."""

    def __init__(self, root: Path, folder: Path) -> None:
        self.root, self._folder, self._path = root, folder, root / ".tomo4d-watch" / "scans.json"

    @contextmanager
    def held(self) -> Iterator[None]:
        if self.root.exists() and not self._path.parent.is_dir():
            refuse_if_occupied(self.root)
        self._path.parent.mkdir(parents=True, exist_ok=True)
        try:
            lock = filelock.FileLock(self._path.with_name("lock")).acquire(blocking=False)
        except filelock.Timeout:
            raise InputError(f"Another watcher is using {self.root}.") from None
        with lock:
            self._scans: dict[str, Any] = read_json(self._path) or {}
            yield

    def out_for(self, arrival: Arrival) -> Path:
        """A scan that has grown no longer fits its OUT. It gets another, and nothing is deleted."""
        known = self._scans.get(str(arrival.path))
        if not known or known["projections"] != arrival.projections:
            inside = arrival.path.relative_to(self._folder)
            stem = str(inside if arrival.path.is_dir() else inside.with_suffix(""))
            taken = {scan["out"] for scan in self._scans.values()}
            names = (stem if number == 1 else f"{stem}-{number}" for number in count(1))
            name = next(n for n in names if n not in taken and not (self.root / n).exists())
            known = self._scans[str(arrival.path)] = {
                "out": name,
                "projections": arrival.projections,
            }
            write_json(self._path, self._scans)
        return self.root / known["out"]

    def give_another_out(self, arrival: Arrival) -> None:
        self._scans[str(arrival.path)]["projections"] = None

    def is_done(self, arrival: Arrival, key: str) -> bool:
        manifest = read_json(self.out_for(arrival) / "run.json") or {}
        return self._scans[str(arrival.path)].get("done") == key and bool(manifest.get("complete"))

    def mark_done(self, arrival: Arrival, key: str) -> None:
        self._scans[str(arrival.path)]["done"] = key
        write_json(self._path, self._scans)


def event(name: str, scan: Path, out: Path | None = None, message: str = "") -> Event:
    when = datetime.now(UTC).isoformat(timespec="seconds")
    return {
        "time": when,
        "event": name,
        "scan": str(scan),
        "out": out and str(out),
        "message": message,
    }


class Watch:
    """Making one checks its settings. `events` then does the work."""

    def __init__(self, folder: str | Path, settings: Any) -> None:
        self._folder, root = watched_folder(folder, settings)
        self._polling, self._each = settings, job_settings(settings)
        self._ledger = _Ledger(root, self._folder)
        self._arrivals = Arrivals(
            self._folder,
            settings,
            lambda path: open_scans([str(path)], self._each),
            other_inputs(settings) | {root},
        )

    def events(self, start: Callable[[Any], Path]) -> Generator[Event]:
        idle = self._polling.idle
        with self._ledger.held():
            yield event("watching", self._folder, self._ledger.root)
            while True:
                for arrival in self._arrivals.poll():
                    if arrival.state == "complete":
                        yield from self._process(arrival, start)
                    else:
                        yield event(arrival.state, arrival.path, message=arrival.reason)
                if idle is not None and self._arrivals.quiet_seconds() > idle:
                    return
                time.sleep(self._polling.poll)

    def _process(self, arrival: Arrival, start: Callable[[Any], Path]) -> Iterator[Event]:
        scan, out = arrival.path, self._ledger.out_for(arrival)
        asked = self._each.model_dump(exclude=set(ComputeSettings.model_fields))
        key = digest(arrival.signature, asked)
        if self._ledger.is_done(arrival, key):
            yield event("unchanged", scan, out)
            return
        yield event("started", scan, out)
        try:
            start(self._each.model_copy(update={"scans": [str(scan)], "out": str(out)}))
        except AnotherScanError:  # saved under an earlier one's name, whose results stay
            self._ledger.give_another_out(arrival)
            yield from self._process(arrival, start)
            return
        except Exception as error:  # Whatever is wrong with one scan, the others go on.
            yield event("failed", scan, out, explained(error))
            return
        if self._arrivals.changed(scan):
            yield event("waiting", scan, out, "It changed while it was read, and will be redone.")
            return
        self._ledger.mark_done(arrival, key)
        yield event("done", scan, out)
