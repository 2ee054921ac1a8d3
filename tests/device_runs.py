"""Whole runs that must give the same volumes and labels on every device."""

import numpy as np

import tomo4d
from tests.device_cases import mismatch
from tomo4d.io.store import Image
from tomo4d.jobs.simulation import pin_settings, simulate_job
from tomo4d.settings.tomography import SimulateSettings

RUNS = {
    "guided, drifting, uint16": {"dtype": "uint16", "iterations": 6},
    "upsampled fbp, labels alone": {"method": "fbp", "upsample": 2, "keep": "labels"},
}
_PIN = {"columns": 48, "rows": 8, "frames": 3, "reference_projections": 72, "drift": (0, 1.4, 0)}


def differences(name, folder):
    """By image: how far the GPU's result is from the CPU's, and how far it may be."""
    pin = simulate_job(SimulateSettings(out=str(folder / "pin"), **_PIN))
    tomo4d.run(**pin_settings(pin, folder / "cuda"), **RUNS[name], steps=40, device="cuda")
    # The same weights, since training differs from device to device.
    again = pin_settings(pin, folder / "cpu") | {"labels": None, "model": folder / "cuda/model"}
    tomo4d.run(**again, **RUNS[name], device="cpu")

    def last(path):
        images = [Image.at(folder / out / "volumes.ome.zarr" / path, 64) for out in ("cuda", "cpu")]
        return [image.read(2, level=min(image.shrinks)) for image in images]

    return {
        "volumes": (mismatch(*last(".")), 0.02),
        "labels": (np.not_equal(*last("labels/refined")).mean(), 0.01),
    }
