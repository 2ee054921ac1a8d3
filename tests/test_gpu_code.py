import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import tomo4d
from tests import strict_cupy
from tests.device_cases import ANGLES, CASES, mismatch, noise
from tests.device_runs import RUNS, differences
from tests.emulated_gpu import emulate
from tests.scans import DEGREES, counts, write_nxtomo
from tomo4d.kernels import cuda, transfers

SOURCES = sorted(Path(cuda.__file__).parent.rglob("*.cu"))
needs_compiler = pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
@pytest.mark.parametrize("path", SOURCES, ids=lambda path: path.name)
def test_kernels_compile(path, architecture):
    nvrtc = pytest.importorskip("cuda.bindings.nvrtc")
    _, program = nvrtc.nvrtcCreateProgram(
        cuda.source_of(path).encode(), path.name.encode(), 0, [], []
    )
    (status,) = nvrtc.nvrtcCompileProgram(
        program, 1, [f"--gpu-architecture={architecture}".encode()]
    )
    log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
    nvrtc.nvrtcGetProgramLog(program, log)
    assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS, log.decode()
    assert nvrtc.nvrtcGetCUBINSize(program)[1] > 0


@needs_compiler
@pytest.mark.parametrize("name", CASES)
def test_gpu_source_run_on_the_cpu_matches_numba(name, monkeypatch):
    case, tolerance = CASES[name]
    expected = case(np)
    assert mismatch(case(emulate(monkeypatch)).get(), expected) <= tolerance


def test_the_stand_in_refuses_what_cupy_refuses(monkeypatch):
    cupy = emulate(monkeypatch)
    for mixing in np.asarray, np.ones(3).__add__, lambda array: cupy.maximum(array, np.ones(3)):
        with pytest.raises(TypeError):
            mixing(cupy.ones(3))
    if strict_cupy.REAL:
        with pytest.raises(AssertionError, match="order"):
            cupy.add(cupy.ones(3), 1, order="C")
        with pytest.raises(TypeError, match="where"):
            cupy.sum(cupy.ones(3), where=True)


@needs_compiler
@pytest.mark.filterwarnings("ignore:.*CUDA")
@pytest.mark.parametrize("name", RUNS)
def test_a_whole_run_on_the_stand_in_matches_the_cpu(name, monkeypatch, tmp_path):
    emulate(monkeypatch)
    for what, (error, tolerance) in differences(name, tmp_path).items():
        assert error <= tolerance, what
    assert json.loads((tmp_path / "cuda/run.json").read_text())["device"] == "cuda"


@needs_compiler
def test_a_block_goes_up_once_and_comes_down_once(monkeypatch, tmp_path):
    emulate(monkeypatch)
    moved = []
    for rows in 16, 48:
        images = counts(DEGREES[::2], rows=rows, columns=64, seed=0)
        scan = write_nxtomo(tmp_path / f"{rows}.nxs", images, DEGREES[::2])
        for out in "planning", "measured":
            strict_cupy.MOVED.clear()
            tomo4d.reconstruct(scan, tmp_path / f"{out}-{rows}", device="cuda")
        moved.append(np.array([strict_cupy.MOVED[way] for way in ("up", "down")]))
    up, down = (moved[1] - moved[0]) / 32
    assert 1 <= up / (90 * 64 * 2) < 1.2
    assert 1 <= down / (64 * 64 * 4) < 1.4  # the pyramid, and a few numbers for each column


@needs_compiler
def test_a_host_array_passes_through_the_gpu(monkeypatch):
    sinograms = noise(np, 19, len(ANGLES), 40)
    expected = tomo4d.fbp(sinograms, ANGLES)
    emulate(monkeypatch)
    monkeypatch.setattr(transfers, "_BATCH_PIXELS", 1)
    assert mismatch(tomo4d.fbp(sinograms, ANGLES, device="cuda"), expected) < 1e-4
