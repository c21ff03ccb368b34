"""Building and running programs that use Sculler without Python."""

import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import sculler.sysconfig
from processes import EXAMPLES, environment, run

BUILD_SECONDS = 600


def tool(name):
    """A program's path: this environment's own, or else the system's."""
    path = shutil.which(name, path=os.path.dirname(sys.executable)) or shutil.which(name)
    if path is None:
        pytest.fail(f"{name} is not installed; the Makefile's targets get it", pytrace=False)
    return path


def installed_prefix():
    prefix = Path(sculler.sysconfig.get_lib()).parent
    if not os.path.isdir(sculler.sysconfig.get_cmake_dir()):
        pytest.skip("a development tree has no installed headers; run `make install`")
    return prefix


def build_example(name, folder, prefix, *options):
    """Build one of the folders of `examples/` against the library that is installed in `prefix`."""
    package = f"-DSculler_DIR={prefix}/lib/cmake/Sculler"
    run(tool("cmake"), "-S", EXAMPLES / name, "-B", folder, package, *options)
    run(tool("cmake"), "--build", folder, timeout=BUILD_SECONDS)
    return folder


def link_flags(prefix, library="sculler"):
    return [f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", f"-l{library}"]


def run_go(*arguments, prefix, cwd, **variables):
    variables |= {
        "CC": os.environ.get("CC", "cc"),
        "CGO_ENABLED": "1",
        "CGO_LDFLAGS": " ".join(f"'{flag}'" for flag in link_flags(prefix)),
        "GOFLAGS": "-buildvcs=false",
        "GOPROXY": "off",
    }
    return run(tool("go"), *arguments, cwd=cwd, env=environment(**variables), timeout=BUILD_SECONDS)


def ramp(shape):
    """The input that the examples make."""
    return (np.arange(np.prod(shape), dtype="float32") % 251 / 125 - 1).reshape(shape)


def printed_array(output):
    """The output that the examples print."""
    shape, values = (line.split()[1:] for line in output.splitlines())
    return np.array(values, "float32").reshape([int(size) for size in shape])
