from pathlib import Path

import numpy as np
import pytest

from tomo4d import InputError
from tomo4d.io.config import read_config
from tomo4d.io.scans.angle_list import read_angle_list
from tomo4d.settings.tomography import ReconstructSettings, RunSettings

ANGLES = [-45.5, 0, 45.25, 90]


@pytest.mark.parametrize(
    "text",
    [
        "-45.5\n0\n45.25\n90\n",
        "\ufeff-45.5\r\n0\r\n\r\n45.25\r\n90\r\n\r\n",
        "Scan 12 of 3 May\nangle (deg)\n-45.5\n0\n45.25\n90",
        "# theta\n-4.55e+01  # first\n0\n45.25°\n+90",
        "-45.5, 0, 45.25, 90",
        "[-45.5 0 45.25 90]",
        "-45,5;0;45,25;90",
        "-45,5\n0\n45,25\n90\n",
        '"index","angle"\n"1","-45.5"\n"2","0"\n,\n"3","45.25"\n"4","90"',
        "Nr;Winkel\n0;-45,5\n1;0\n2;45,25\n3;90\n;\n",
        "time (s)\tangle (deg)\n0.1\t-45.5\n0.2\t0\n0.4\t45.25\n0.5\t90",
        "file,angle\np_1.tif,-45.5\np_2.tif,0\np_3.tif,45.25\np_4.tif,90",
        "n,angle,note\n,deg,\n1,-45.5,ok\n2,0,\n3,45.25,beam low\n4,90,ok",
        "  0   -45.5\n  1     0.0\n  2    45.25\n  3    90.0\nEnd",
        "angle [rad]\n" + "\n".join(map(str, np.radians(ANGLES))),
    ],
)
def test_angle_lists_as_people_save_them(tmp_path, text):
    (tmp_path / "a.csv").write_bytes(text.encode())
    assert np.degrees(read_angle_list(tmp_path / "a.csv", None)[0]) == pytest.approx(ANGLES)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0\n45\nn/a\n135", "Line 3"),
        ("0.5 10\n0.7 60\n0.9 110", "2 columns"),
        ("angles", "no angles"),
    ],
)
def test_ambiguous_angle_lists_name_the_cause(tmp_path, text, message):
    (tmp_path / "a.txt").write_text(text)
    with pytest.raises(InputError, match=message):
        read_angle_list(tmp_path / "a.txt", None)


@pytest.mark.parametrize(
    "text",
    [
        "out: 007\nrows: 10:20\nremove_stripes: no\nprojections_per_frame: 24\nmethod: cgls\n",
        (
            "\ufeffMy settings\r\n\r\nOut: '007'\r\nrows: 10:20  \r\nremove-stripes:"
            " False\r\n--projections-per-frame:\t24\r\nmethod: CGLS\r\ncenter:\r\n"
        ),
    ],
)
def test_yaml_as_people_type_it(tmp_path, text):
    (tmp_path / "c.yaml").write_bytes(text.encode())
    expected = ReconstructSettings(
        out="007", rows="10:20", remove_stripes=False, projections_per_frame=24, method="cgls"
    )
    assert ReconstructSettings.checked(read_config(tmp_path / "c.yaml")) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("bin: 2\nbin: 4", "set twice"),
        ("scans: *.nxs", "not valid YAML"),
        ("bin = 2", "name: value"),
        ("a: " + "[" * 5000, "not valid"),
    ],
)
def test_bad_yaml_names_the_cause(tmp_path, text, message):
    (tmp_path / "c.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        read_config(tmp_path / "c.yaml")


@pytest.mark.parametrize(
    "path", sorted((Path(__file__).parents[1] / "conf").glob("r*.yaml")), ids=lambda path: path.name
)
def test_the_examples_are_valid(path):
    model = RunSettings if path.name.startswith("run") else ReconstructSettings
    assert model.checked(read_config(path)).scans
