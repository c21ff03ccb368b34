"""Matrix products: against the BLAS libraries at the models' shapes, and against the FMA peak."""

import argparse
import statistics

from racing import EAGER, agreeing, best_peer, contenders_for, race_with_limits
from report import print_table, verdict
from workloads import CONTENDERS, LARGE_PRODUCT, PRODUCTS

TARGET_RATIO = 0.95
TARGET_SHARE = 0.9  # of the FMA peak, for the large product


def bench_products(options: argparse.Namespace) -> None:
    rows, ratios, shares = [], [], {}
    with contenders_for(CONTENDERS["gemm"], options) as contenders:
        names = [each.name for each in contenders]
        for work, shape in PRODUCTS.items():
            times, limits = race_with_limits(agreeing(contenders, work, "torch"), options)
            flops = 2 * shape.m * shape.k * shape.n
            ratios.append(times[best_peer(times)] / times[EAGER])
            shares[work] = flops / times[EAGER] / limits.flops
            rates = [f"{flops / times[name] / 1e9:.0f}" if name in times else "" for name in names]
            sizes = f"{shape.m}, {shape.k}, {shape.n}"
            rows.append([work, sizes, *rates, f"{ratios[-1]:.2f}", f"{shares[work]:.0%}"])
    titles = [name.removesuffix(" keep-memory") for name in names]
    print_table(["GFLOP/s", "m, k, n", *titles, "Ratio", "Of the peak"], rows)
    print(
        f"GEMM, geometric mean: {verdict(statistics.geometric_mean(ratios), TARGET_RATIO)}; "
        f"the large one's share of the FMA peak: {verdict(shares[LARGE_PRODUCT], TARGET_SHARE)}\n"
    )
