"""Voxel sizes and times in OME-XML, as OME-TIFF and bioformats2raw hold it."""

from xml.etree import ElementTree

from tomo4d.io.volume_files.axes import Axis, positive


def calibration(xml: str | bytes, image: int) -> dict[str, Axis]:
    """By role. The schema's default units are µm and seconds."""
    pixels = ElementTree.fromstring(xml).findall("{*}Image/{*}Pixels")[image]
    found = {
        role: Axis(role, step, pixels.get(f"PhysicalSize{role.upper()}Unit", "um"))
        for role in "zyx"
        if (step := positive(pixels.get(f"PhysicalSize{role.upper()}")))
    }
    starts: dict[int, float] = {}
    for plane in pixels.iterfind("{*}Plane[@DeltaT]"):
        if unit := Axis(unit=plane.get("DeltaTUnit", "s")).seconds:
            t, time = int(plane.attrib["TheT"]), unit * float(plane.attrib["DeltaT"])
            starts[t] = min(time, starts.get(t, time))
    unit = Axis(unit=pixels.get("TimeIncrementUnit", "s")).seconds
    step = positive(float(pixels.get("TimeIncrement", 0)) * (unit or 0))
    times = tuple(time for _, time in sorted(starts.items()))
    if len(set(times)) != int(pixels.attrib["SizeT"]):
        times = ()
    return found | ({"t": Axis("t", step, "s", times)} if step or times else {})
