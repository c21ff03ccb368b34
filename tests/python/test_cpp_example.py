"""A C++ program builds against the installed package, and trains without Python."""

import re

from native_programs import build_example, installed_prefix
from processes import run


def test_the_example_builds_and_learns(tmp_path):
    output = run(build_example("cpp", tmp_path, installed_prefix()) / "spirals").stdout
    assert float(re.search(r"accuracy on new points: ([\d.]+)%", output)[1]) >= 97
