"""What was done, in words for a paper's methods section. It says only what run.json records."""

from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

from tomo4d.io.files import read_json
from tomo4d.io.model_card import CARD
from tomo4d.kernels.methods import METHODS
from tomo4d.kernels.tomopy_methods import ALGORITHMS
from tomo4d.report.wording import counted, voxel_size

_BELLOS = "D. Bellos, M. Basham, T. Pridmore and A. P. French"
_SOURCES = {
    "paganin": (
        "D. Paganin, S. C. Mayo, T. E. Gureyev, P. R. Miller and S. W. Wilkins (2002). Simultaneous"
        " phase and amplitude extraction from a single defocused image of a homogeneous object."
        " Journal of Microscopy 206, 33–40. doi:10.1046/j.1365-2818.2002.01010.x"
    ),
    "udnn": (
        f"{_BELLOS} (2019). A convolutional neural network for fast upsampling of undersampled"
        " tomograms in X-ray CT time-series using a representative highly sampled tomogram. Journal"
        " of Synchrotron Radiation 26, 839–853. doi:10.1107/S1600577519003448"
    ),
    "denseuseg": (
        f"{_BELLOS} (2021). A stacked dense denoising–segmentation network for undersampled"
        " tomograms and knowledge transfer using synthetic tomograms. Machine Vision and"
        " Applications. doi:10.1007/s00138-021-01196-4"
    ),
    "hmm": (
        f"{_BELLOS} (2021). Temporal refinement of 3D CNN semantic segmentations on 4D time-series"
        " of undersampled tomograms using hidden Markov models. Scientific Reports 11, 23279."
        " doi:10.1038/s41598-021-02466-x"
    ),
}
_RECONSTRUCTIONS = {
    "fbp": "filtered backprojection (Fourier gridding, with a ramp filter under a Butterworth window)",
    "cgls": "conjugate-gradient least squares (CGLS)",
    "sirt": "the simultaneous iterative reconstruction technique (SIRT)",
    "tv": "least squares with a total-variation penalty",
    "guided": (
        "least squares with a total-variation penalty and a pull towards the reference scan, which"
        " is released where the two differ"
    ),
}
_RECONSTRUCTIONS |= {f"tomopy:{name}": f"TomoPy's {name} algorithm" for name in ALGORITHMS}
_SAMPLES = {
    "filled": "all that the surrounding '{}' does not reach in each slice",
    "hull": "each slice's convex hull of all but the surrounding '{}'",
}
_REFINEMENTS = {
    "learned": "with probabilities fitted to the series, after",
    "hmm-t": "by the HMM-T of",
    "hmm-tc": "by the HMM-TC of",
}


def _listed(items: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))


def _uneven(times: list[float]) -> str:
    steps = [later - earlier for earlier, later in pairwise(times)]
    return f" ({min(steps):.4g} to {max(steps):.4g} s apart)" * (max(steps) > 1.05 * min(steps))


class Methods:
    """`paragraphs`, and the `references` that they number."""

    def __init__(self, root: Path, manifest: dict[str, Any]) -> None:
        self._run, self._settings = manifest, manifest["settings"]
        # A given model stays where it is, and one in OUT is then left from an earlier run.
        own = not self._settings.get("model") and manifest["job"] != "refine"
        self._card = read_json(root / "model" / CARD) if own else None
        self.references: list[str] = []
        parts = self._data(), self._volumes(), self._labels(), self._results()
        self.paragraphs = [text for part in parts if (text := " ".join(part))]

    def _cite(self, source: str) -> str:
        self.references.append(_SOURCES[source])
        return f"[{len(self.references)}]"

    def _data(self) -> Iterator[str]:
        run, (count, *sides) = self._run, self._run["grid"]["shape"]
        size, times = voxel_size(run), run["times"]
        yield f"The data were processed with tomo4d {run['versions']['tomo4d']}."
        yield (
            f"They have {counted(count, 'time point')}"
            + (f" over {times[-1] - times[0]:.6g} s{_uneven(times)}" if times and count > 1 else "")
            + f", with {' × '.join(map(str, sides))} voxels (z, y, x)"
            + (f" of {size}." if size else ".")
        )
        if projections := run.get("projections"):
            ends = " to ".join(dict.fromkeys(str(end(projections)) for end in (min, max)))
            yield f"A time point has {ends} projections."
        if references := len(run.get("reference_center", [])):
            scans = "A dense scan" if references == 1 else f"{references} dense scans"
            yield f"{scans} served as the reference."

    def _volumes(self) -> Iterator[str]:
        run, settings = self._run, self._settings
        if not (method := settings.get("method")):
            return
        steps = {
            "remove_zingers": "zingers were removed",
            "remove_stripes": "stripes were removed from the sinograms",
            "level_air": "any offset in the air beside the sample was subtracted",
        }
        done = ["Projections were converted to line integrals"]
        done += [text for name, text in steps.items() if settings[name]]
        done += [f"pixels were binned {settings['bin']} × {settings['bin']}"] * (
            settings["bin"] > 1
        )
        yield f"{_listed(done)}."
        if settings["paganin"]:
            yield f"The phase was retrieved with δ/β = {settings['paganin']:g} {self._cite('paganin')}."
        if settings["center"] is None:
            yield "The rotation centre was sought by matching projections with their opposite views."
        else:
            yield f"The rotation centre was set to column {settings['center']:g}."
        if (factor := run.get("upsample", 1)) > 1:
            how = settings["interpolation"]
            how = f"UDNN {self._cite('udnn')}" if "udnn" in how else f"{how} interpolation"
            yield f"Sinograms were upsampled to {factor} times the angles by {how}."
        details = []
        if METHODS[method][1] > 1:
            details.append(counted(settings["iterations"] or METHODS[method][1], "iteration"))
        if smoothing := run.get("smoothing"):
            details.append(f"smoothing {smoothing['strength']:g}")
        yield f"Volumes were reconstructed by {_RECONSTRUCTIONS[method]}" + (
            f" ({', '.join(details)})." if details else "."
        )

    def _labels(self) -> Iterator[str]:
        run, settings = self._run, self._settings
        if "classes" not in run:
            return
        classes = f"{len(run['classes'])} classes"
        if run["job"] == "refine":
            yield f"Labels of {classes} were given for each time point."
        elif not self._card:
            yield f"Each time point was segmented into {classes} by a network trained beforehand."
        else:
            name, trained = self._card["architecture"]["name"], self._card["trained_on"]
            network = "a compact U-Net that sees seven slices"
            if name != "compact":
                network = f"the network {name} {self._cite('denseuseg')}"
            source = "classes found from grey levels" if settings.get("classes") else "labels"
            source = "given labels" if settings.get("labels") else source
            yield (
                f"Each time point was segmented into {classes} by {network}, trained for"
                f" {counted(trained['steps'], 'step')} on {source}."
            )
        if run.get("hmm") and len(run["frames"]) > 1:
            yield (
                "Each voxel's labels were then refined in time as a hidden Markov chain,"
                f" {_REFINEMENTS.get(settings.get('refine'), 'after')} Bellos et al."
                f" {self._cite('hmm')}."
            )
        elif len(run["frames"]) > 1:
            yield "The labels were not refined in time."

    def _results(self) -> Iterator[str]:
        if "classes" in self._run and (measured := self._run.get("measured")):
            names = {item["value"]: item["name"] for item in self._run["classes"]}
            options, field = measured["options"], self._run.get("field")
            sample = "all of that field" if field else "the whole volume"
            if field:
                yield "What lies outside the scanned field was left out."
            if options["mask"]:
                sample = "a given mask"
            elif measured["outside"] is not None:
                sample = _SAMPLES[options["sample"]].format(names[measured["outside"]])
            yield f"Volumes and fractions were measured within {sample}."
            yield (
                f"Objects are {options['connectivity']}-connected and have at least"
                f" {counted(options['min_voxels'], 'voxel')}"
                + (", and were tracked by their overlap." if len(self._run["frames"]) > 1 else ".")
            )
            if options["split"]:
                split = [names[int(value)] for value in options["split"]]
                yield f"Touching objects of {_listed(split)} were split by a watershed."
        if meshed := self._run.get("meshed"):
            yield (
                "Surfaces were traced by marching cubes, then smoothed and decimated with their"
                f" volume kept, to at most {meshed['options']['triangles']:,} triangles each."
            )
