"""Time every feature beside its peer and target: `python -m benchmarks [PART[:WHAT,...]...]`.

kernels   the array functions on one core
objects   measuring objects on one core
meshes    meshing on one core
commands  every job as a function, a command and a Prefect flow, on a small and a large input
disk      `reconstruct` from disk to disk, beside plain I/O and a TomoPy script
gpu       the GPU against the CPU, then its speed; only where there is one
series    `run` on a real-size series; only where there is a GPU, unless it is named
facility  kills, workers, planning and live scans; only if it is named

`python -m benchmarks.quality` scores accuracy, and `python -m benchmarks.checks` the check of scans.

WHAT picks among a part's functions or jobs, as in kernels:fbp,cgls. TMPDIR says which disk to use.
"""

import sys
from importlib import import_module

from benchmarks import timing
from tomo4d.cluster.device import resolve

EVERYWHERE = "kernels", "objects", "meshes", "commands", "disk"
ON_A_GPU = "gpu", "series"

device, description = resolve("auto")
asked = sys.argv[1:] or [*EVERYWHERE, *ON_A_GPU * (device == "cuda")]
if not {part.partition(":")[0] for part in asked} <= {*EVERYWHERE, *ON_A_GPU, "facility"}:
    sys.exit(__doc__)
print(f"On {description}.")
for name, _, picked in (part.partition(":") for part in asked):
    print(f"\n{name}")
    import_module(f"benchmarks.{name}").main(*filter(None, picked.split(",")))
print(f"\nMissed: {'; '.join(timing.MISSED) or 'nothing'}.")
sys.exit(any(what.startswith("GPU against CPU") for what in timing.MISSED))
