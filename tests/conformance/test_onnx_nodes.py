"""The node tests of the `onnx` package, and what docs/onnx.md says is left of them."""

import pytest

from conformance.onnx_nodes import MANUAL, Outcome, all_cases, check, with_results


@pytest.fixture(scope="module")
def results():
    return [(case, check(case)) for case in all_cases()]


def share_passed(results):
    return sum(result.outcome is Outcome.PASSED for _, result in results) / len(results)


def test_no_case_is_wrong_or_raises_anything_but_not_implemented(results):
    faults = (Outcome.WRONG, Outcome.ERROR)
    assert {case.name: result.reason for case, result in results if result.outcome in faults} == {}


def test_95_percent_pass_of_those_on_numeric_tensors_in_the_default_domain(results):
    assert share_passed([pair for pair in results if pair[0].is_numeric]) >= 0.95


def test_85_percent_of_all_pass(results):
    assert share_passed(results) >= 0.85


def test_the_manual_lists_what_is_left(results):
    text = MANUAL.read_text()
    assert text == with_results(text, results), "run tests/conformance/onnx_nodes.py --manual"
