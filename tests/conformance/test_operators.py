"""Paddle's operators, as both of its dialects export them, against what Paddle computes.

The cases are in operator_families/; operator_cases.py says how to write one. Select a family with
`-k "maths/"`. Exports stay in pytest's cache until their family's file changes.
"""

import hashlib
import os
import shutil
from pathlib import Path

import numpy as np
import operator_cases
import pytest
from operator_cases import DESC, FAMILIES, PIR, cases_of

import sculler
from exported_onnx import checked_session
from sculler import _core

PEERS = {
    DESC: ("on_paddle_2", "SCULLER_PADDLE2_PYTHON"),
    PIR: ("on_paddle", "SCULLER_PEER_PYTHON"),
}
ALL_CASES = [
    pytest.param(f"{path.stem}/{name}", dialect, id=f"{path.stem}/{name}-{dialect}")
    for path in sorted(FAMILIES.glob("*.py"))
    for name, case in cases_of(path.stem).items()
    for dialect in case.dialects
]


def drop_stale_exports(root, family, python):
    sources = [FAMILIES / f"{family}.py", Path(operator_cases.__file__)]
    digest = hashlib.sha256(b"".join([python.encode(), *map(Path.read_bytes, sources)]))
    stamp = root / family / digest.hexdigest()
    if not stamp.exists():
        shutil.rmtree(stamp.parent, ignore_errors=True)
        stamp.mkdir(parents=True)


@pytest.fixture(scope="module")
def exports(request):
    """By dialect, the folder of the selected cases. One run of each Paddle makes those missing."""
    selected = [item.callspec.params for item in request.session.items if item.path == request.path]
    roots = {}
    for dialect, (fixture, variable) in PEERS.items():
        root = roots[dialect] = request.config.cache.mkdir(f"operators_{dialect}")
        names = [each["name"] for each in selected if each["dialect"] == dialect]
        for family in {name.split("/")[0] for name in names}:
            drop_stale_exports(root, family, os.environ.get(variable, ""))
        if missing := [name for name in names if not (root / name / "values.npz").exists()]:
            request.getfixturevalue(fixture)(operator_cases.__file__, root, *missing, timeout=1800)
    return roots


@pytest.mark.parametrize(("name", "dialect"), ALL_CASES)
def test_operator_agrees_with_paddle(exports, name, dialect):
    family, key = name.split("/")
    case = cases_of(family)[key]
    folder = exports[dialect] / name
    if not (folder / "values.npz").exists():
        pytest.fail(f"Paddle failed:\n{(folder / 'error.txt').read_text()}", pytrace=False)
    values = dict(np.load(folder / "values.npz"))
    expected = [array for label, array in values.items() if label.startswith("y")]
    lods = {f"x{i}": each.lod or [] for i, each in enumerate(case.inputs)}

    for optimize in (False, True):
        predictor = _core.Predictor.load(str(folder / "model"), optimize=optimize)
        inputs = [(sculler.to_tensor(values[port]), lods[port]) for port, *_ in predictor.inputs]
        results = [tensor.numpy() for tensor, _ in predictor.run_with_lod(inputs)]
        assert [(y.dtype, y.shape) for y in results] == [(y.dtype, y.shape) for y in expected]
        for i, (result, wanted) in enumerate(zip(results, expected, strict=True)):
            tolerance = case.tolerance if wanted.dtype.kind in "fc" else 0
            np.testing.assert_allclose(
                result, wanted, tolerance, tolerance, err_msg=f"output {i}, {optimize=}"
            )
    if case.compiles:
        assert "op by op" not in predictor.explain()
    if family == "control_flow" and not key.startswith("static_rnn_free"):
        model, _ = _core.convert_to_onnx(_core.Model.load(str(folder / "model"), ""), 17, True)
        session = checked_session(model.serialize())
        results = session.run(None, {port.name: values[port.name] for port in session.get_inputs()})
        for result, wanted in zip(results, expected, strict=True):
            np.testing.assert_allclose(result, wanted, case.tolerance, case.tolerance, strict=True)
