"""`python -m ppl_logp demo`."""

import argparse

from ppl_logp.demo import run_demo


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m ppl_logp", description="Probabilistic models, compiled.")
    commands = parser.add_subparsers(dest="command", required=True)
    demo = commands.add_parser("demo", help="fit a hierarchical regression to simulated data")
    demo.add_argument("--seed", type=int, default=1, help="seeds the data and the sampler (default: 1)")
    arguments = parser.parse_args()
    if arguments.seed < 0:
        parser.error("--seed cannot be negative")
    run_demo(arguments.seed)


if __name__ == "__main__":
    main()
