import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.device_cases import CASES, mismatch
from tests.emulated_gpu import emulate
from tomo4d.kernels import cuda

SOURCES = sorted(Path(cuda.__file__).parent.rglob("*.cu"))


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
    log = b" " * nvrtc.nvrtcGetProgramLogSize(program)[1]
    nvrtc.nvrtcGetProgramLog(program, log)
    assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS, log.decode()
    assert nvrtc.nvrtcGetCUBINSize(program)[1] > 0


@pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")
@pytest.mark.parametrize("name", CASES)
def test_gpu_source_run_on_the_cpu_matches_numba(name, monkeypatch, tmp_path):
    case, tolerance = CASES[name]
    expected = case(np)
    emulate(monkeypatch, tmp_path)
    assert mismatch(case(np), expected) <= tolerance
