"""What `measure` makes of a whole run. Seeds below 100 and pin 201 were used for tuning."""

import numpy as np
import tifffile
from scipy import ndimage
from skimage import filters, measure, morphology, segmentation

import tomo4d
from benchmarks.quality.simulated import cracking_rock, pin
from benchmarks.timing import report
from tests.scans import DATA
from tomo4d.io.tables import read_table
from tomo4d.simulate import scans

SEEDS = 301, 302, 303, 304
PORE = 3
# The plain band is this share of the count. It held about 80% on the tuning samples.
_PLAIN_SHARE = 0.3


def table(out, name, value):
    return [row for row in read_table(out / "tables" / f"{name}.csv") if row["class"] == value]


def columns(rows, *names):
    return np.array([[row[name] for row in rows] for name in names], float)


def curve_scores(out, truth):
    """Errors and widths are shares of the peak."""
    true = (truth == PORE).sum(axis=(1, 2, 3))
    counted, found, low, high = columns(
        table(out, "classes", PORE), "voxels", "estimate_voxels", "low_voxels", "high_voxels"
    )
    return {
        "error": abs(found - true) / true.max(),
        "counted": abs(counted - true) / true.max(),
        "copied": abs(true[-1] - true) / true.max(),
        "held": (low <= true) & (true <= high),
        "width": (high - low) / true.max(),
        "plain held": abs(counted - true) <= _PLAIN_SHARE * counted,
        "plain width": 2 * _PLAIN_SHARE * counted / true.max(),
    }


def birth_scores(out, truth):
    """For each true pore: its last size, its size a time point after birth, and two lags.

    A pore is born with its first voxel. The lags are those of its track's first time point, and of the
    first after its onset. They are infinite if it has no track at the end.
    """
    (pores, count), rows = ndimage.label(truth[-1] == PORE), []
    tracks = {row["track"]: row for row in table(out, "tracks", PORE)}
    last = [row for row in table(out, "objects", PORE) if row["frame"] == len(truth) - 1]
    found = {
        pores[tuple(round(row[axis]) for axis in "zyx")]: tracks[row["track"]]
        for row in sorted(last, key=lambda row: row["voxels"])
    }
    for pore in range(1, count + 1):
        sizes = (truth[:, pores == pore] == PORE).sum(axis=1)
        born, track = (sizes > 0).argmax(), found.get(pore, {})
        seen, onset = track.get("first_frame", np.inf), track.get("onset_frame")
        dated = seen if onset is None else max(np.ceil(onset), 0)
        rows.append([sizes[-1], sizes[born : born + 2][-1], seen - born, dated - born])
    return np.array(rows), len(tracks)


def report_curve(name, scores, targeted=True):
    worst, held = scores["error"].max(), scores["held"].mean()
    others = f"counted {scores['counted'].max():.1%}, copied {scores['copied'].max():.0%}"
    report(f"{name}: worst error", f"{worst:.1%} ({others})", *("3%", worst <= 0.03) * targeted)
    report(
        f"{name}: time points within 3%",
        f"{(scores['error'] <= 0.03).sum()} of {len(scores['error'])}",
    )
    for kind, target in ("", ("90%", held >= 0.9) * targeted), ("plain ", ()):
        share, width = scores[f"{kind}held"].mean(), scores[f"{kind}width"].mean()
        report(f"{name}: the {kind}band", f"holds {share:.0%}, {width:.1%} wide", *target)


def scored(experiment):
    out, truth = experiment.run("slices"), tifffile.imread(experiment.folder / scans.TRUTH)
    return curve_scores(out, truth), *birth_scores(out, truth)


def pores(root):
    """Pore volume against time, as a share of its peak, and when each pore is born."""
    curves, births, tracks = zip(*(scored(pin(root, seed)) for seed in SEEDS), strict=True)
    report("each pin's worst error", ", ".join(f"{own['error'].max():.1%}" for own in curves))
    report_curve(
        "pins", {name: np.concatenate([own[name] for own in curves]) for name in curves[0]}
    )
    last, early, seen, dated = np.concatenate(births).T
    report(
        "tracks of pores",
        f"{sum(tracks)}, for {len(last)} true ones of {last.min():.0f} voxels or more",
    )
    for what, lags in [
        ("onset, all pores", dated),
        ("first sighting, all pores", seen),
        ("first sighting, pores that reach 1000 voxels", seen[last >= 1000]),
        ("first sighting, 70 voxels a time point after birth", seen[early >= 70]),
    ]:
        right, exact = np.mean(abs(lags) <= 1), np.mean(lags == 0)
        report(
            what, f"{right:.0%} of {len(lags)} within one, {exact:.0%} exact", "90%", right >= 0.9
        )


def crack(root):
    """The same curve for a rock's thin crack."""
    report_curve("crack", scored(cracking_rock(root))[0], targeted=False)


def bubbles(root):
    """A real foam from its TIFFs, beside Otsu's threshold and scikit-image's watershed."""
    files = sorted((DATA / "tomo_4d/liquid_foam").glob("*.tiff"))
    out = tomo4d.segment(files, root / "bubbles", classes=2, class_names="gas,liquid")
    tomo4d.measure(out, split="gas", min_voxels=50, save_tracks=True)
    classes, objects, result = table(out, "classes", 0), table(out, "objects", 0), tomo4d.open(out)
    for t, file in enumerate(files):
        grey, gas = tifffile.imread(file), result.refined.values[t] == 0
        depth = ndimage.distance_transform_edt(gas)
        markers = measure.label(morphology.h_maxima(depth, 1.5))
        theirs, ours = segmentation.watershed(-depth, markers, mask=gas), result.tracks.values[t]
        sizes = np.bincount(theirs.ravel())[1:]
        alike = sum(np.bincount(ours[theirs == n]).max() for n in 1 + np.arange(len(sizes)))
        whole = [row for row in objects if row["frame"] == t and not row["touches_edge"]]
        diameter, sphericity = np.median(columns(whole, "diameter_voxels", "sphericity"), axis=1)
        otsu = np.mean(grey <= filters.threshold_otsu(grey))
        report(f"step {t}: gas", f"{classes[t]['fraction']:.1%} (Otsu {otsu:.1%})")
        peer = f"scikit-image {(sizes >= 50).sum()}, {alike / gas.sum():.1%} of voxels alike"
        report(f"step {t}: bubbles", f"{classes[t]['objects']} ({peer})")
        figures = f"diameter {diameter:.1f}, sphericity {sphericity:.2f}"
        report(f"step {t}: medians of the {len(whole)} whole ones", figures)
    inner = {
        (row["track"], row["frame"]): row["voxels"] for row in objects if not row["touches_edge"]
    }
    steps = [
        abs(inner[n, t + 1] / size - 1) for (n, t), size in inner.items() if (n, t + 1) in inner
    ]
    steady = np.mean(np.less(steps, 0.1))
    report(f"volume changes of whole bubbles, {len(steps)} steps", f"{steady:.1%} are under 10%")
    events = table(out, "events", 0)
    away = sum(not row["touches_edge"] for row in events)
    report("events", f"{len(events)}, of which {away} away from the edge")
