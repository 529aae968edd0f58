"""Prints the worst error of each special function over every target: `python -m tests.special.measure`."""

import argparse

import numpy as np

from ppl_logp.assembler.cpu import available_cpus
from ppl_logp.compiler.special import FUNCTIONS
from tests.special.cases import CASES
from tests.special.harness import Truth, kernel


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="the functions to measure; all by default")
    parser.add_argument("--repeats", type=int, default=20, help="times as many points as the tests use")
    options = parser.parse_args()
    for case in CASES:
        if options.names and case.name not in options.names:
            continue
        arguments = case.arguments(seed=1, repeats=options.repeats)
        truth = Truth(case.exact, arguments)
        scale = case.scale(truth.nearest, *arguments)
        results = [kernel(case.name, cpu)(*arguments) for cpu in available_cpus().values()]
        errors = np.max([truth.errors(result, scale) for result in results], axis=0)
        in_numpy = truth.errors(FUNCTIONS[case.name].reference(*arguments), scale).max()
        worst = ", ".join(repr(float(column[errors.argmax()])) for column in arguments)
        figures = f"bound {case.ulps:<5g} native {errors.max():<8.3g} NumPy {in_numpy:<8.3g}"
        print(f"{case.name:22} {figures} at {worst}", flush=True)


if __name__ == "__main__":
    main()
