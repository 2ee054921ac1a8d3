"""The array functions on one core, beside their peers."""

import warnings
from functools import partial
from importlib.util import find_spec

import astra
import numpy as np
import torch
from algotom.prep.calculation import find_center_vo
from algotom.prep.removal import remove_all_stripe
from hmmlearn.hmm import CategoricalHMM
from threadpoolctl import threadpool_limits

import tomo4d
from benchmarks.timing import best_time, chosen, fft2_time, half_turn, report
from tomo4d.kernels.arrays import limit_threads
from tomo4d.kernels.corrections.chain import Corrections, Recorded
from tomo4d.kernels.methods import Method, Views
from tomo4d.kernels.metrics import psnr
from tomo4d.kernels.projector import WHOLE
from tomo4d.kernels.upsample import upsample
from tomo4d.kernels.variation import Smoothing
from tomo4d.models.compact_net import CompactNet
from tomo4d.models.segmenter import Segmenter
from tomo4d.simulate.ellipses import Ellipse, discs, picture, sinogram

RANDOM = np.random.default_rng(2027)


def reseed(seed):
    """So that a figure does not depend on what ran before it."""
    RANDOM.bit_generator.state = np.random.default_rng(seed).bit_generator.state


def rms(difference):
    return float(np.sqrt(np.mean(np.square(difference, dtype=float))))


def grainy(size, fill=0.85, grains=200):
    shapes = discs(size, fill, 1.5 / size)
    for _ in range(grains):
        place, axes = RANDOM.uniform(-0.28, 0.28, 2) * size, RANDOM.uniform(1, size / 40, 2)
        shapes.append(Ellipse(*place, *axes, RANDOM.choice([-1, 1]) / size, RANDOM.uniform(0, 3)))
    return shapes


def astra_operator(size, angles):
    geometry = (
        astra.create_proj_geom("parallel", 1, size, angles),
        astra.create_vol_geom(size, size),
    )
    return astra.OpTomo(astra.create_projector("linear", *geometry))


def astra_solver(size, angles):
    return astra_operator(size, angles).reconstruct


def fbp():
    sizes = [
        (1024, 1024, 0.75),
        (2048, 1500, 0.75),
        (2560, 91, 0.63),
        (545, 361, None),
        (1501, 721, None),
    ]
    for size, count, target in sizes:
        measured, unit = RANDOM.random((32, count, size), np.float32), fft2_time(size)
        stack, one = (
            best_time(lambda s=s, n=count: tomo4d.fbp(s, half_turn(n)), 3) / len(s)
            for s in (measured, measured[:1])
        )
        verdict = (f"at most {target} fft2", stack / unit <= target) if target else ()
        report(
            f"fbp, {size} × {count}, per slice of 32",
            f"{stack * 1e3:.1f} ms = {stack / unit:.2f} fft2 (alone: {one / unit:.1f})",
            *verdict,
        )
        if find_spec("tomopy"):
            theirs = gridrec_time(measured[:8], half_turn(count))
            figure = (
                f"{theirs * 1e3:.1f} ms = {theirs / unit:.2f} fft2, {theirs / stack:.1f} × ours"
            )
            figure += f" (alone: {gridrec_time(measured[:1], half_turn(count)) / one:.1f} ×)"
            report("  TomoPy's gridrec", figure, *(("4 ×", theirs >= 4 * stack) if target else ()))


def gridrec_time(sinograms, angles):
    import tomopy

    options = {"sinogram_order": True, "algorithm": "gridrec", "ncore": 1}
    return best_time(lambda: tomopy.recon(sinograms, angles, **options), 2) / len(sinograms)


def projection():
    for size, count in (545, 361), (1501, 91):
        volume, angles = RANDOM.random((16, size, size), np.float32), half_turn(count)
        ours = best_time(lambda v=volume, a=angles: tomo4d.project(v, a), 3) / 16
        theirs = best_time(partial(astra_operator(size, angles).FP, volume[0]), 1)
        figure = f"{ours * 1e3:.1f} ms, {theirs / ours:.0f} × ASTRA"
        report(f"project, {size} × {count}", figure, "2 ×", theirs >= 2 * ours)


def guided():
    """A slab of 16 slices and its halo. Its sample changes everywhere, or only within the box."""
    size, angles, box = 1001, half_turn(45), (slice(400, 600),) * 2
    shapes = grainy(size)
    guide = np.stack([picture(shapes, size)] * 24).astype(np.float32)
    cases = (
        ("whole slices", WHOLE, 400),
        ("a 200² box", box, 400),
        ("that box if nothing else changes", box, 50),
    )
    for name, wanted, reach in cases:
        pores = [Ellipse(*RANDOM.uniform(-reach, reach, 2), 9, 9, -1 / size) for _ in range(20)]
        measured = sinogram(shapes + pores, angles, size) + RANDOM.normal(0, 0.01, (24, 45, size))
        views = Views(measured.astype(np.float32), angles, (size - 1) / 2)
        method = Method(
            "guided", size, wanted, smoothing=Smoothing.measured(views.sinograms, views.angles, 1)
        )
        seconds = best_time(lambda m=method, v=views: m(v, [guide]), 1) / 16
        report(f"guided, {size} × 45, {name}", f"{seconds * 1e3:.0f} ms a slice")


def accuracy():
    for name, size, shapes in (
        ("discs", 512, discs(512)),
        ("grains", 511, grainy(511, 0.9)),
    ):
        angles = half_turn(size)
        measured, expected = sinogram(shapes, angles, size), picture(shapes, size, 8)
        ours, theirs = tomo4d.fbp(measured, angles), astra_solver(size, angles)("FBP", measured)
        circle = np.hypot(*(np.indices((size, size)) - (size - 1) / 2)) < size / 2 - 1
        ratio = rms((ours - expected)[circle]) / rms((theirs - expected)[circle])
        whole, bias = (
            rms(ours - expected) / rms(theirs - expected),
            ours[circle].mean() / expected[circle].mean() - 1,
        )
        report(
            f"fbp error over ASTRA's, {name}",
            f"{ratio:.2f} (with corners {whole:.2f}); mean {bias:+.2%}",
            "at most 1; 0.5%",
            ratio <= 1 and abs(bias) <= 0.005,
        )


def centred_discs():
    """On the axis, an edge meets the same part of a pixel at every angle, so its radius matters."""
    angles, errors = half_turn(256), []
    circle = np.hypot(*(np.indices((256, 256)) - 127.5)) < 127
    for radius in 115 + np.arange(10) / 10:
        shapes = [Ellipse(0, 0, radius, radius, 0.01), *discs(256)[1:]]
        measured, expected = sinogram(shapes, angles, 256), picture(shapes, 256, 8)
        pair = tomo4d.fbp(measured, angles), astra_solver(256, angles)("FBP", measured)
        errors.append([rms((image - expected)[circle]) for image in pair])
    ours, theirs = np.transpose(errors)
    figure = (
        f"{ours.mean() / theirs.mean():.2f} ({min(ours / theirs):.2f} to {max(ours / theirs):.2f})"
    )
    report(
        "fbp error over ASTRA's, ten discs on the axis",
        figure,
        "at most 1",
        ours.mean() <= theirs.mean(),
    )


def cgls():
    shapes, angles = grainy(512), half_turn(91)
    measured, expected, solve = (
        sinogram(shapes, angles, 512),
        picture(shapes, 512),
        astra_solver(512, angles),
    )
    ours = best_time(lambda: tomo4d.cgls(np.stack([measured] * 8), angles), 2) / 8
    theirs = best_time(lambda: solve("CGLS", measured, 20), 1)
    gain = psnr(expected, tomo4d.cgls(measured, angles)) - psnr(
        expected, solve("CGLS", measured, 20)
    )
    report(
        "cgls, 512 × 91, 20 iterations",
        f"{ours * 1e3:.0f} ms, {theirs / ours:.0f} × ASTRA, {gain:+.2f} dB",
        "40 ×, within 0.5 dB",
        theirs / ours >= 40 and gain > -0.5,
    )


def upsampling():
    shapes = grainy(512)
    expected = picture(shapes, 512)
    for count, factor in (24, 16), (64, 6), (256, 2), (512, 2):
        angles = half_turn(count)
        measured = sinogram(shapes, angles, 512)[None]
        noisy = measured + RANDOM.normal(0, 0.01, measured.shape).astype(np.float32)
        gains = [
            psnr(expected, tomo4d.fbp(*upsample(s, angles, 255.5, factor))[0])
            - psnr(expected, tomo4d.fbp(s, angles)[0])
            for s in (measured, noisy)
        ]
        report(
            f"upsampling 512 × {count} by {factor}",
            "{:+.1f} dB clean, {:+.1f} dB noisy".format(*gains),
        )


def viterbi():
    peer, chains = CategoricalHMM(4), RANDOM.integers(0, 12, (21, 1_000_000), dtype=np.uint8)
    tables = np.full(4, 0.25), RANDOM.dirichlet(np.ones(4), 4), RANDOM.dirichlet(np.ones(12), 4)
    peer.startprob_, peer.transmat_, peer.emissionprob_ = tables
    flat = chains[:, :10_000].T.reshape(-1, 1)
    ours = best_time(lambda: tomo4d.viterbi(chains, *tables)) / 1e6
    theirs = best_time(lambda: peer.decode(flat, [21] * 10_000)) / 1e4
    report(
        "viterbi, 21 frames, 4 states, 12 symbols",
        f"{ours * 1e9:.0f} ns a chain, {theirs / ours:.0f} × hmmlearn",
        "100 ×",
        theirs / ours >= 100,
    )


def with_stripes(clean):
    (count, size), striped = clean.shape, clean + RANDOM.normal(0, 0.005, clean.shape[1])
    for columns, widths in (size // 40, (1, 4)), (3, (8, 25)):
        for column in RANDOM.choice(size, columns):
            striped[:, column : column + RANDOM.integers(*widths)] += RANDOM.choice(
                [-1, 1]
            ) * RANDOM.uniform(0.02, 0.1)
    stuck, flickering, passing = RANDOM.choice(size, (3, 3))
    striped[:, stuck] = RANDOM.uniform(0, 1, 3)
    striped[:, flickering] += RANDOM.normal(0, 0.2, (count, 3))
    striped[count // 4 : -count // 4, passing] += 0.08
    return striped.astype(np.float32)


def corrections():
    angles, errors, misses = half_turn(1024), [], []
    for seed, grains in enumerate([0, 50, 200] * 4):
        reseed(seed)
        center = RANDOM.uniform(490, 530)
        clean = sinogram(grainy(1024, grains=grains), angles, 1024, center) + RANDOM.normal(
            0, 0.01, (1024, 1024)
        )
        striped = with_stripes(clean)
        errors.append(
            [
                rms(fixed - clean)
                for fixed in (tomo4d.remove_stripes(striped), remove_all_stripe(striped, 3, 51, 21))
            ]
        )
        misses.append(abs(tomo4d.find_center(clean, angles) - center))
    ours, theirs = (
        best_time(lambda: tomo4d.remove_stripes(striped)),
        best_time(lambda: remove_all_stripe(striped, 3, 51, 21), 1),
    )
    ratios = np.divide(*np.transpose(errors))
    figure = (
        f"{theirs / ours:.0f} × Algotom, error {ratios.mean():.2f} × (worst {ratios.max():.2f})"
    )
    report(
        "remove_stripes, 1024 × 1024, twelve sinograms",
        figure,
        "10 ×, error 1.1 ×",
        theirs / ours >= 10 and ratios.mean() <= 1.1,
    )
    ours, theirs = (
        best_time(lambda: tomo4d.find_center(clean, angles)),
        best_time(lambda: find_center_vo(clean, ncore=1), 1),
    )
    report(
        "find_center, 1024 × 1024, twelve sinograms",
        f"{theirs / ours:.0f} × Algotom, worst error {max(misses):.2f}",
        "20 ×, within 0.25",
        theirs / ours >= 20 and max(misses) <= 0.25,
    )

    counts = np.repeat((1e4 * np.exp(-striped)).astype(np.uint16)[:, None], 20, axis=1)
    recorded = Recorded(
        counts,
        slice(2, 18),
        np.zeros((20, 1024), "f4"),
        np.full((20, 2, 1024), 1e4, "f4"),
        np.full((1024, 2), 0.5),
    )
    seconds = (
        best_time(
            lambda: Corrections().sinograms(
                Corrections().clean(recorded, np)[0], np.zeros(16), center
            )
        )
        / 16
    )
    cost = seconds / fft2_time(1024)
    report(
        "all default corrections, per 1024 × 1024 slice",
        f"{seconds * 1e3:.1f} ms = {cost:.1f} fft2",
        "at most 5 fft2",
        cost <= 5,
    )


def segmentation():
    segmenter = Segmenter.of(CompactNet(4), 0, 1, "cpu")
    for depth, size in (32, 192), (2, 2048):
        slab = torch.rand((depth + 6, size, size))
        rate = (
            depth
            * size**2
            / best_time(lambda s=slab, d=depth: segmenter.predict(s, slice(0, d)), 2)
            / 1e6
        )
        report(f"segmentation, {size}² slices", f"{rate:.1f} Mvoxel/s", "at least 4", rate >= 4)


def main(*names):
    warnings.simplefilter("ignore", RuntimeWarning)  # Algotom divides by zero in the air.
    parts = fbp, accuracy, centred_discs, projection, cgls, guided, upsampling
    with limit_threads(1), threadpool_limits(1):
        for part in chosen([*parts, viterbi, corrections, segmentation], names):
            reseed(2027)
            part()
