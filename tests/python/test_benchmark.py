"""The benchmark's arithmetic and its chart, on figures that the tests make up."""

import importlib
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

BENCH = Path(__file__).parents[2] / "bench"


@pytest.fixture
def bench(monkeypatch):
    """Imports a module of the benchmark. Their names are too plain to leave in `sys.modules`."""
    monkeypatch.syspath_prepend(BENCH)
    yield importlib.import_module
    for path in BENCH.glob("*.py"):
        sys.modules.pop(path.stem, None)


def test_a_models_limit_is_its_arithmetic_or_the_bytes_that_no_fusion_saves(bench):
    roofline = bench("roofline")
    limits = roofline.Limits(100e9, (80e9,) * (len(roofline.WORKING_SETS) - 1) + (10e9,))
    profile = [roofline.Calls("matmul", 1e9, 4e9, 5, 0.0)]
    assert roofline.share_of_limit(profile, 0.1, 1e6, limits) == (0.5, "compute")
    assert roofline.share_of_limit(profile, 0.8, 2e9, limits) == (0.25, "bandwidth")
    assert roofline.share_of_limit(profile, 4.0, 1e12, limits) == (0.5, "bandwidth")
    assert limits.least_seconds(0, 8e6) == (1e-4, "bandwidth")


def test_the_ten_costliest_ops_are_shown_with_their_shares(bench, capsys):
    roofline = bench("roofline")
    limits = roofline.Limits(1e9, (1e9,) * len(roofline.WORKING_SETS))
    profile = [roofline.Calls(f"op{i}", 0, 1e6, 1, i * 1e-3) for i in range(1, 13)]
    profile.append(roofline.Calls("op1", 2e7, 1e6, 2, 0.081))
    roofline.print_costliest_ops("a model", profile, limits)
    rows = capsys.readouterr().out.strip().splitlines()[2:]
    assert rows[0] == "| op1 | 3 | 82.00 ms | 52% | 50% of compute |"
    assert rows[1] == "| op12 | 1 | 12.00 ms | 8% | 8% of bandwidth |"
    assert len(rows) == 10


def test_a_row_passes_by_its_ratio_or_by_its_share_of_the_limit(bench, capsys):
    module = bench("comparisons")
    for name, peer, share in [("fast", 4.0, 0.5), ("full", 0.9, 0.86), ("slow", 0.9, 0.84)]:
        peers = {"onnxruntime": 9.0, "openvino onnx": peer}
        row = module.Comparison(module.Group.LATENCY, name, 1.0, peers, (share, "compute"))
        module.comparisons.append(row)
    module.print_summary()
    printed = capsys.readouterr().out
    assert "| 0.90 (at the limit) | 86% of compute |" in printed
    assert "| 0.90 (MISSES 1.0) | 84% of compute |" in printed
    assert "mean: 1.48 (meets 1.25); without the rows at their limit: 1.90" in printed


def test_the_chart_has_a_bar_for_each_group_and_keeps_names_as_text(bench):
    rows = [("<a> & b", 0.5), ("<a> & b", 8), ("c", 0.8)]
    comparisons = [{"group": group, "ratio": ratio} for group, ratio in rows]
    svg = bench("chart").chart_of({"machine": "</svg>", "comparisons": comparisons})
    chart = ElementTree.fromstring(svg)
    assert {"<a> & b", "2.00×", "0.80×"} <= set(chart.itertext())  # noqa: RUF001
    level = float(chart.find("{*}line[@class='level']").get("x1"))
    ahead, behind = (float(bar.get("x")) for bar in chart.findall("{*}rect[@class='bar']"))
    assert behind < level == ahead
    assert len(chart.findall("{*}circle")) == 3
