"""Every row of tests/op_table, exported by Sculler and run by Paddle 2.6 and 3.3."""

import pickle
import re
from pathlib import Path

import numpy as np
import pytest

from conformance.exported_row_differences import DIFFERENCES
from exported_rows import CASES, EXPORTED, check_results, export_row, takes_symbols
from op_table.harness import calls
from op_table.harness.arrays import Array

PROGRAM = Path(__file__).with_name("exported_rows_program.py")
PEERS = {"2.6": ("on_paddle_2", "program_desc"), "3.3": ("on_paddle", "pir")}

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def forms_of(row):
    """Pairs of a dtype and whether the sizes are symbols."""
    case = CASES[row]
    main = calls.main_dtype(case)
    dtypes = {main} | ({"int64", "bool"} & set(calls.dtypes_of(case)))
    return [(dtype, False) for dtype in sorted(dtypes)] + [(main, True)] * takes_symbols(row)


def packed(array):
    stored = array.stored()
    return stored.dtype.name, stored.shape, stored.tobytes()


def unpacked(dtype, shape, content):
    values = np.frombuffer(content, dtype).reshape(shape)
    if dtype == "uint16":
        return Array.rounded((values.astype(np.uint32) << 16).view(np.float32), "bfloat16")
    return Array.rounded(values, dtype)


@pytest.fixture(scope="module", params=PEERS)
def peer(request, tmp_path_factory):
    """Its version, and the samples and the outcome of each form of the selected rows."""
    fixture, dialect = PEERS[request.param]
    tests = [item for item in request.session.items if item.module is request.module]
    folder, samples, models = tmp_path_factory.mktemp("exported"), {}, {}
    for row in sorted({test.callspec.params["row"] for test in tests}):
        for form in forms_of(row):
            exported, prefix = export_row(CASES[row], *form), str(folder / str(len(models)))
            exported.export.model(dialect).save(prefix)
            samples[row, form] = exported.samples
            models[row, form] = prefix, [list(map(packed, x.arrays)) for x in exported.samples]
    (folder / "request").write_bytes(pickle.dumps(models))
    request.getfixturevalue(fixture)(PROGRAM, folder / "request", folder / "outcomes", timeout=1200)
    return request.param, samples, pickle.loads((folder / "outcomes").read_bytes())


@pytest.mark.parametrize("row", EXPORTED)
def test_row(peer, row):
    version, samples, outcomes = peer
    found = []
    for form in forms_of(row):
        try:
            outcome = outcomes[row, form]
            assert not isinstance(outcome, str), outcome
            for sample, results in zip(samples[row, form], outcome, strict=True):
                check_results(sample, [unpacked(*x) for x in results], "Paddle")
        except AssertionError as error:
            found.append(f"{form}: {error}")
    known = [reason for rows, reason in DIFFERENCES[version].items() if re.fullmatch(rows, row)]
    assert bool(found) == bool(known), "\n".join(found) or f"no longer true: {known}"
