"""`vision TASK simulate`."""

from importlib import import_module
from pathlib import Path

from tomo4d.errors import ReplacementError
from tomo4d.io.files import files_in, read_json, remove, write_json
from tomo4d.io.workspace import refuse_if_occupied
from tomo4d.jobs.vision.catalogue import Entry
from tomo4d.settings.vision import Simulate

_LIST = ".simulated.json"  # of the files that --overwrite may remove


def simulate_job(entry: Entry, settings: Simulate) -> Path:
    out = Path(settings.out).expanduser().absolute()
    if settings.overwrite and (earlier := read_json(out / _LIST)):
        for file in files_in(out):
            if file.relative_to(out).as_posix() in earlier:
                remove(file)
    elif (out / _LIST).exists():
        raise ReplacementError(f"{out} already holds a simulation. To replace it, add --overwrite.")
    elif out.exists():
        refuse_if_occupied(out)
    others = set(files_in(out))
    scenes = import_module(f"tomo4d.simulate.vision.{entry.scenes}")
    scenes.write(out, **settings.model_dump(exclude={"out", "overwrite"}))
    written = [file.relative_to(out).as_posix() for file in files_in(out) if file not in others]
    write_json(out / _LIST, written)
    return out
