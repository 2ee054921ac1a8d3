"""Sound and misread scans, and what the check makes of each: `python -m benchmarks.checks FOLDER`.

The samples are real volumes from ../shared/data, which ASTRA projects, and the closed-form discs.
Scans that FOLDER holds already are used again. Further arguments pick cases by a part of their name.
"""

import sys
from collections import Counter
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import astra
import h5py
import numpy as np
import tifffile
from scipy import ndimage

from tomo4d.errors import InputError
from tomo4d.settings.tomography import ReconstructSettings
from tomo4d.simulate import ellipses
from tomo4d.tasks.plan import make_plan

DATA = Path(__file__).parents[2] / "shared" / "data"
SAMPLES = "discs", "foam", "cement", "bone", "nerve", "tube"
SIZE, ROWS, DARK = 128, 3, 100
HALF, FULL, GOLDEN = np.arange(180.0), np.arange(180) * 2.0, np.arange(144) * 111.24612 % 180
Y, X = np.indices((SIZE, SIZE)) - (SIZE - 1) / 2
type Change = Callable[[np.ndarray, float], np.ndarray]  # a slice and a time from 0 to 1


class Case(NamedTuple):
    name: str
    cause: str | None  # words that its refusal must hold; None for a sound scan
    scan: Path | Callable[[], dict[str, np.ndarray]]
    settings: dict[str, Any] | None = None


@cache
def volume(sample: str, rows: int = ROWS) -> np.ndarray:
    """A cylinder of the sample, with line integrals of up to about 1."""
    if sample == "discs":
        return np.stack([ellipses.picture(ellipses.discs(SIZE, 0.8), SIZE)] * rows)
    if sample == "tube":  # on the axis, and nearly the same from every side
        wall = [ellipses.Ellipse(0, 0, 50, 50, 0.02), ellipses.Ellipse(0, 0, 44, 44, -0.015)]
        return np.stack(
            [ellipses.picture([*wall, ellipses.Ellipse(9, 20, 3, 3, 0.01)], SIZE)] * rows
        )
    name = "tomo_4d/liquid_foam/Raw_001.tiff" if sample == "foam" else f"tomo_textures/{sample}.tif"
    grey = tifffile.imread(DATA / name).astype(float)
    grey = grey[np.linspace(30, 70, rows).astype(int)]
    grey = ndimage.zoom(grey, (1, SIZE / grey.shape[1], SIZE / grey.shape[2]), order=1)
    grey = (grey - np.quantile(grey, 0.2)).clip(0)
    return grey / grey.mean() * 0.008 * (np.hypot(X, Y) < 52)


def project(
    sample: str,
    degrees: np.ndarray = HALF,
    change: Change | None = None,
    center: float = 66.3,
    columns: int = SIZE,
    rows: int = ROWS,
) -> np.ndarray:
    """Line integrals, as (view, row, column). A changing sample takes 30 states."""
    parts = []
    states = np.array_split(np.arange(len(degrees)), min(30, len(degrees)) if change else 1)
    for state in states:
        geometry = astra.create_proj_geom("parallel", 1, 2 * SIZE, np.radians(degrees[state]))
        projector = astra.create_projector("linear", geometry, astra.create_vol_geom(SIZE))
        matrix, time = astra.OpTomo(projector), state.mean() / len(degrees)
        planes = [change(plane, time) if change else plane for plane in volume(sample, rows)]
        parts.append(np.stack([matrix.FP(plane) for plane in planes], axis=1))
        astra.projector.delete(projector)
    moved = ndimage.shift(np.concatenate(parts), (0, 0, center - SIZE + 0.5), order=1)
    return moved[..., :columns]


def record(
    integrals: np.ndarray, theta: np.ndarray = HALF, photons: float = 10_000, beam: Any = 1.0
) -> dict[str, np.ndarray]:
    """A Data Exchange scan. Only the projections see `beam`."""
    draw, shape = np.random.default_rng(0).poisson, (3, *integrals.shape[1:])
    return {
        "data": (draw(photons * beam * np.exp(-integrals)) + DARK).astype("u2"),
        "data_white": (draw(photons, shape) + DARK).astype("u2"),
        "data_dark": np.full(shape, DARK, "u2"),
        "theta": theta,
    }


def warp(rows: Callable, columns: Callable) -> Change:
    middle = (SIZE - 1) / 2
    return lambda plane, t: ndimage.map_coordinates(
        plane, [rows(t) + middle, columns(t) + middle], order=1
    )


def twist(degrees: float, power: int) -> Change:
    def angle(t: float) -> np.ndarray:
        return np.arctan2(Y, X) + np.radians(degrees) * t * (np.hypot(X, Y) / 52) ** power

    radius = np.hypot(X, Y)
    return warp(lambda t: radius * np.sin(angle(t)), lambda t: radius * np.cos(angle(t)))


CHANGES: dict[str, Change] = {
    "drifts 3 columns": warp(lambda t: Y, lambda t: X - 3 * t),
    "drifts 12 columns": warp(lambda t: Y - 12 * (t - 0.5), lambda t: X),
    "jumps 8 columns": warp(lambda t: Y - 6 * (t > 0.4), lambda t: X - 5 * (t > 0.4)),
    "is squeezed by 20%": warp(lambda t: Y / (1 - 0.2 * t), lambda t: X / (1 + 0.1 * t)),
    "shrinks by 30%": warp(lambda t: Y / (1 - 0.3 * t), lambda t: X / (1 - 0.3 * t)),
    "is sheared": warp(lambda t: Y, lambda t: X + 0.25 * t * Y),
    "is twisted by 30°": twist(30, 1),
    "slips by 15°": twist(15, 0),
    "dissolves": lambda plane, t: plane * (70 * t < X + 52),
    "fills": lambda plane, t: plane + 0.01 * (np.hypot(X, Y) < 45 * t),
    "is replaced": lambda plane, t: (1 - t) * plane + t * plane.T[::-1],
}


def simulated(sample: str) -> Iterator[Case]:
    random = np.random.default_rng(1)
    still = cache(lambda: project(sample))

    def scan(true: np.ndarray, logged: np.ndarray | None = None, **how: Any) -> Callable:
        return lambda: record(project(sample, true, **how), true if logged is None else logged)

    def seen(effect: Callable, **how: Any) -> Callable:
        return lambda: record(effect(still()), **how)

    def with_members(**members: Callable) -> Callable:
        def make() -> dict[str, np.ndarray]:
            made = record(still(), beam=members.pop("beam", lambda: 1)())
            return made | {name: member(made) for name, member in members.items()}

        return make

    def fringes(p: np.ndarray) -> np.ndarray:
        return p - 3 * ndimage.gaussian_filter1d(p, 1, order=2)

    def shaken(p: np.ndarray) -> np.ndarray:
        return np.stack([ndimage.shift(view, (0, random.normal()), order=1) for view in p])

    def tilted() -> dict[str, np.ndarray]:
        views = np.repeat(project(sample, rows=8), 8, axis=1)
        return record(ndimage.rotate(views, 3, (1, 2), reshape=False, order=1, mode="nearest"))

    def on_its_side(rows: int) -> Callable:
        return lambda: record(np.repeat(project(sample, rows=rows), 48 // rows, axis=1).mT)

    across, wave = np.linspace(-1, 1, SIZE), np.sin(np.arange(SIZE) / 5)
    each = partial(random.normal, size=(180, 1, 1))
    sparse, turns = np.arange(20) * 9.0, np.arange(240) * 3.0
    to_and_fro = np.concatenate([HALF[::3], HALF[::-3]] * 2)
    interlaced = np.concatenate([HALF[first::4] for first in (0, 2, 1, 3)])
    sound: dict[str, Any] = {
        "plain": seen(lambda p: p),
        "full turn": scan(FULL),
        "golden angles": scan(GOLDEN),
        "interlaced": scan(interlaced),
        "back and forth": scan(to_and_fro),
        "continuous rotation": scan(turns),
        "axis 10 columns off": scan(HALF, center=53.5),
        "offset axis": scan(FULL, center=14.2, columns=72),
        "local, half the width": scan(HALF, center=27, columns=52),
        "local, a quarter": scan(HALF, center=13, columns=28),
        "local, full turn": scan(FULL, center=20, columns=44),
        "120°": scan(np.arange(120.0), center=70),
        "60°": scan(np.arange(60.0), center=58),
        "20 views": scan(sparse),
        "8 views": scan(np.arange(8) * 22.5),
        "series of 6 views": scan(np.arange(60) * 30.0),
        "20 photons": seen(lambda p: p, photons=20),
        "opaque": seen(lambda p: 9 * p),
        "faint": seen(lambda p: p / 100),
        "empty rows": seen(lambda p: p * np.array([0, 1, 0])[:, None]),
        "phase contrast": seen(fringes),
        "fringes alone": seen(lambda p: fringes(p) - 0.97 * p),
        "beam hardening": seen(lambda p: np.log1p(3 * p)),
        "stripes": seen(lambda p: p, beam=1 + random.normal(0, 0.06, (ROWS, SIZE))),
        "drifting beam profile": seen(lambda p: p, beam=1 + 0.1 * HALF[:, None, None] / 180 * wave),
        "flickering beam": seen(lambda p: p, beam=1 + 0.1 * each() + 0.03 * each() * across),
        "shaking beam profile": seen(lambda p: p / 10, beam=1 + 0.02 * each() * wave),
        "dropped frames": seen(lambda p: p, beam=(HALF % 9 > 0)[:, None, None]),
        "shaking stage": seen(shaken),
        "jittered angles": scan(HALF + random.normal(0, 1, 180), HALF),
        "tilted by 3°": tilted,
        "degrees without a unit": scan(np.arange(150) * 1.19999),
        "odd radians without a unit": scan(turns * 1.013, np.radians(turns * 1.013)),
    }
    for name, change in CHANGES.items():
        sound[name] = scan(HALF, change=change)
        sound[f"{name}, 20 views"] = scan(sparse, change=change)
        sound[f"{name}, golden"] = scan(GOLDEN, change=change)
        sound[f"{name}, series"] = scan(turns[::2], change=change)
    for name, make in sound.items():
        yield Case(name, None, make)
    yield Case("the right centre", None, sound["plain"], {"center": 66.3})
    for name in "drifts 12 columns", "jumps 8 columns", "dissolves", "stripes", "120°":
        yield Case(
            f"{name}, centre given", None, sound[name], {"center": 70 if "°" in name else 66.3}
        )
    yield Case("the right reference", None, sound["20 views"], {"reference": sound["plain"]})
    remounted = scan(HALF, change=lambda plane, _: CHANGES["jumps 8 columns"](plane, 1), center=61)
    yield Case("a remounted reference", None, sound["20 views"], {"reference": remounted})

    by_name = np.argsort(np.arange(180).astype(str))
    for name, cause, make in [
        ("shuffled", "order", scan(random.permutation(HALF), HALF)),
        ("in the names' order", "order", scan(HALF[by_name], HALF)),
        ("golden log, sorted images", "order", scan(np.sort(GOLDEN), GOLDEN)),
        ("sorted log, golden images", "order", scan(GOLDEN, np.sort(GOLDEN))),
        ("sorted log, interlaced images", "order", scan(interlaced, HALF)),
        ("180° for 360°", "360°", scan(FULL, HALF)),
        ("360° for 180°", "180°", scan(HALF, FULL)),
        ("180° for 360°, 40 views", "360°", scan(np.arange(40) * 9.0, np.arange(40) * 4.5)),
        ("180° for 270°", "270°", scan(HALF * 1.5, HALF)),
        ("180° for 720°", "720°", scan(turns, turns / 4)),
        ("180° for 360°, local", "360°", scan(FULL, HALF, center=40, columns=76)),
        ("180° for 360°, drifting", "360°", scan(FULL, HALF, change=CHANGES["drifts 3 columns"])),
        ("alternate sweeps", "direction", scan(to_and_fro, np.tile(HALF[::3], 4))),
        ("sweeps that do not alternate", "direction", scan(np.tile(HALF[::3], 4), to_and_fro)),
        ("a log that restarts", "half a turn", scan(turns, turns % 180)),
        ("horizontal", "horizontal", on_its_side(12)),
        ("horizontal and uniform", "horizontal", on_its_side(1)),
        (
            "the sample in the flats",
            "flats",
            with_members(data_white=lambda made: made["data"][:1]),
        ),
        (
            "flats of another beam",
            "flats",
            with_members(data_white=lambda made: made["data_white"] * (1 + 0.3 * wave)),
        ),
        (
            "line integrals beside flats",
            "--values",
            with_members(
                data=lambda _: still() + 1e-3,
                data_white=lambda made: made["data_white"] * 0 + 1,
                data_dark=lambda made: made["data_dark"] * 0,
            ),
        ),
    ]:
        yield Case(name, cause, make)
    for name, cause, make, settings in [
        ("degrees as radians", "degrees", sound["plain"], {"angle_unit": "radians"}),
        ("radians as degrees", "radians", sound["plain"], {"angles": "0:3.124"}),
        ("a centre 8 columns off", "--center", sound["plain"], {"center": 58.3}),
        ("a centre 25 columns off", "--center", sound["plain"], {"center": 91.3}),
        ("a centre 8 columns off, full turn", "--center", sound["full turn"], {"center": 58.3}),
        ("counts as line integrals", "--values", sound["plain"], {"values": "attenuation"}),
        (
            "a reference turned the other way",
            "direction",
            sound["20 views"],
            {"reference": scan(-HALF, HALF)},
        ),
        ("a reference over 360°", "360°", sound["20 views"], {"reference": scan(FULL, HALF)}),
    ]:
        yield Case(name, cause, make, settings)


def real() -> Iterator[Case]:
    raw, sinograms = DATA / "tomo_raw", DATA / "tomo_sinograms"
    scans = {  # with the first and last angle, and the centre
        "tooth": (raw / "aps_tooth/tooth.h5", 0, 179.01, 296),
        "Savu NXtomo": (raw / "dls_savu_nxtomo/savu_repacked.nxs", -88.2, 91.8, 85.8),
        "Savu TIFF": (raw / "dls_savu_tiff", -88.2, 91.8, 85.8),
        "DIAD": (raw / "dls_k11_diad/k11-18014.nxs", 89.97, 270.03, 12.5),
        "neutron": (sinograms / "sinogram_360_neutron_image.tif", 0, 360, 244.7),
        "dendrites": (sinograms / "RealDataDend.mat", 0, 179.5, 627.75),
        "gel": (DATA / "tomo_4d/gel_phantom/gel_parallel.h5", 0, 6115, 127.4),
    }
    for name, (path, first, last, center) in scans.items():
        own = {"angles": "0:360"} if name == "neutron" else {}
        yield Case(f"real: {name}", None, path, own)
        yield Case(f"real: {name}, centre given", None, path, own | {"center": center})
        if name not in ("DIAD", "Savu TIFF"):
            span = last - first
            wrong = span * 2 if span < 200 else span / 2
            yield Case(f"real: {name}, wrong range", "range", path, {"angles": f"0:{wrong}"})
            radians = {"angles": f"0:{np.radians(span)}"}
            yield Case(f"real: {name}, radians as degrees", "radians", path, radians)
            off = own | {"center": center * 0.88}
            yield Case(f"real: {name}, wrong centre", "--center", path, off)


def cases() -> Iterator[Case]:
    yield from real()
    for sample in SAMPLES:
        yield from (case._replace(name=f"{sample}: {case.name}") for case in simulated(sample))


def settings_of(case: Case, folder: Path) -> ReconstructSettings:
    def written(scan: Path | Callable, role: str) -> list[str]:
        path = scan if isinstance(scan, Path) else folder / f"{case.name} {role}.h5"
        if callable(scan) and not path.exists():
            members = scan()
            with h5py.File(path, "w") as file:
                file.update({f"exchange/{name}": values for name, values in members.items()})
        return [str(path)]

    given = (case.settings or {}) | {
        "scans": written(case.scan, "scan"),
        "out": str(folder / "out"),
    }
    if "reference" in given:
        given["reference"] = written(given["reference"], "reference")
    return ReconstructSettings.checked(given)


def main(folder: str, *picked: str) -> None:
    Path(folder).mkdir(exist_ok=True)
    counts = Counter[str]()
    for case in cases():
        if picked and not any(part in case.name for part in picked):
            continue
        try:
            make_plan(settings_of(case, Path(folder)), [])
            said, outcome = "", "MISSED" if case.cause else "sound, passed"
        except InputError as error:
            said = str(error).replace(case.name, "")
            named = "named" if case.cause and case.cause in said else "REFUSED FOR ANOTHER CAUSE"
            outcome = named if case.cause else "SOUND BUT REFUSED"
        counts[outcome] += 1
        if outcome.isupper():
            print(f"{outcome}  {case.name}  {said}", flush=True)
    print(*(f"{count} {outcome}" for outcome, count in counts.items()), sep="\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
