"""Numbers and names as the page, the movie and the viewer show them."""

from typing import Any


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def moment(manifest: dict[str, Any], t: int) -> str:
    """The stored time point `t`, by its own number and time."""
    seconds = f", {manifest['times'][t]:.6g} s" if manifest["times"] else ""
    return f"Time point {manifest['frames'][t]}{seconds}"


def voxel_side(manifest: dict[str, Any]) -> tuple[float, str]:
    size = manifest["grid"]["voxel_size_um"]
    return (size, "µm") if size else (manifest["grid"]["bin"], "px")


def voxel_sides_um(manifest: dict[str, Any]) -> list[float]:
    """Along z, y and x, or none if they are unknown."""
    size = manifest["grid"]["voxel_size_um"]
    return manifest["grid"].get("voxel_sizes_um") or [size] * (3 * bool(size))


def voxel_size(manifest: dict[str, Any]) -> str:
    """Such as "2 µm" or "1.5 × 0.5 × 0.5 µm", or nothing."""
    sides = [f"{side:.4g}" for side in voxel_sides_um(manifest)]
    return f"{' × '.join(sides if len(set(sides)) > 1 else sides[:1])} µm" if sides else ""


def scale_bar(manifest: dict[str, Any], voxels: float) -> tuple[float, str]:
    """A round length of up to a quarter of `voxels` along x: how many it is, and its caption."""
    side, unit = voxel_side(manifest)
    digits, exponent = f"{voxels * side / 4:e}".split("e")
    length = max(n for n in (1, 2, 5) if n <= float(digits)) * 10.0 ** int(exponent)
    in_mm = unit == "µm" and length >= 1000
    return length / side, f"{length / 1000:g} mm" if in_mm else f"{length:g} {unit}"


def unbinned_row(manifest: dict[str, Any], z: int) -> int:
    """The first detector row of the stored slice `z`."""
    return (manifest["grid"]["box"][0][0] + z) * manifest["grid"]["bin"]
