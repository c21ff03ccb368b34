"""Every row of tests/op_table, written in both dialects and read back."""

import pytest

from exported_rows import (
    CASES,
    DIALECTS,
    EXPORTED,
    NEED_FIXED_SIZES,
    REFUSED,
    check_results,
    export_row,
    takes_symbols,
)
from op_table.harness import calls
from op_table.harness.arrays import arrays_of
from sculler import _core

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def check_round_trip(row):
    written = [row.export.model(dialect) for dialect in DIALECTS]
    assert written[0].weight_names == written[1].weight_names
    for model in written:
        read = _core.Model.from_memory(model.program_bytes(), written[1].weights_bytes())
        for sample in row.samples:
            results = _core.Runner(read)(calls.tensors_of(sample), read.weights)
            check_results(sample, arrays_of(results), f"{sample} in {read.dialect}")


@pytest.mark.parametrize("name", EXPORTED)
def test_round_trip(name):
    case = CASES[name]
    dtypes = calls.dtypes_of(case)
    for dtype in {calls.main_dtype(case), dtypes[0], dtypes[-1]}:
        check_round_trip(export_row(case, dtype, symbolic=False))
    if takes_symbols(name):
        check_round_trip(export_row(case, calls.main_dtype(case), symbolic=True))


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize(("name", "words"), (REFUSED | NEED_FIXED_SIZES).items())
def test_refusal(name, words, dialect):
    row = export_row(CASES[name], calls.main_dtype(CASES[name]), name in NEED_FIXED_SIZES)
    with pytest.raises(NotImplementedError, match=rf"exported_rows.py:\d+: .*{words}"):
        row.export.model(dialect)
