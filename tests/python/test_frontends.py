"""The front ends, where PyTorch and Keras are absent. tests/conformance has the rest."""

import sys

import pytest

import sculler


def test_a_wrong_model_is_refused_without_importing_a_framework():
    with pytest.raises(TypeError, match=r"from_torch takes a torch\.nn\.Module, not Linear"):
        sculler.from_torch(sculler.nn.Linear(2, 2), sculler.ones([1, 2]))
    with pytest.raises(TypeError, match=r"from_keras takes a keras\.Model, not str"):
        sculler.from_keras("model.keras")
    assert not {"torch", "keras"} & sys.modules.keys()
