"""The real models and images in ../shared/models. A test that needs them skips without them."""

import atexit
import functools
import shutil
import tarfile
import tempfile
from pathlib import Path

import pytest

from sculler import _core
from seeded_weights import seeded_model

SHARED_MODELS = Path(__file__).parents[2] / "shared" / "models"


@functools.cache
def shared_folder(name):
    """A copy of one of the folders, unpacked. Tests share it, so they must not change it."""
    if not SHARED_MODELS.is_dir():
        pytest.skip("the real models are in ../shared/models, which is absent")
    parent = tempfile.mkdtemp(prefix="sculler-models-")
    atexit.register(shutil.rmtree, parent, ignore_errors=True)
    folder = Path(parent, name)
    folder.mkdir()
    for file in (SHARED_MODELS / name).iterdir():
        if file.name == "files.tar.xz":
            with tarfile.open(file) as archive:
                archive.extractall(folder, filter="data")
        else:
            shutil.copyfile(file, folder / file.name)
    return folder


def with_seeded_weights(program_file, folder):
    """Copy a program to `folder` as `inference.*`, with seeded weights, and return that prefix."""
    model = seeded_model(_core.Model.load_program(program_file))
    prefix = Path(folder, "inference")
    suffix = ".json" if model.dialect == "PIR" else ".pdmodel"
    _core.save_files(
        {
            f"{prefix}{suffix}": Path(model.origin).read_bytes(),
            f"{prefix}.pdiparams": model.weights_bytes(),
        }
    )
    return prefix
