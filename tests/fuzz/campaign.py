"""A long run of the fuzzer, which can be stopped, continued and shared among processes.

Each finished block of seeds adds a line to the log, with its failures. Blocks that the log has are skipped.
Graphs are judged in a second process, so a crash or an endless loop is one more failure.
"""

import argparse
import faulthandler
import gc
import json
import multiprocessing
import os
import signal
import subprocess
import sys
import time
import traceback
import warnings
import zlib
from collections import Counter
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from pathlib import Path

import pytensor
from threadpoolctl import threadpool_limits

from tests.fuzz.judge import MOST_UNJUDGED
from tests.fuzz.seeds import check_seeds

BLOCK = 100
GRAPHS_PER_WORKER = 5000
MOST_CPU_SECONDS = 120


def _prepare_worker():
    os.environ["PPL_LOGP_VERIFY"] = "1"
    pytensor.config.traceback__limit = 0
    warnings.simplefilter("ignore")
    faulthandler.enable()
    threadpool_limits(1)  # On matrices this small, BLAS's other threads only spin.
    gc.freeze()
    gc.disable()


def judge(seed):
    """The failure if there is one, and figures that add up over graphs."""
    if hasattr(signal, "setitimer"):
        signal.setitimer(signal.ITIMER_PROF, MOST_CPU_SECONDS)
    start = time.process_time()
    try:
        failure, unjudged = None, check_seeds([seed]).unjudged
    except Exception:
        failure, unjudged = traceback.format_exc(limit=-4), {}
    gc.collect(0 if seed % BLOCK else 2)  # While a graph is still in the cache, it is quick to free.
    sums = {f"unjudged {kind}": float(share) for kind, [share] in unjudged.items()}
    return failure, {**dict.fromkeys(unjudged, 1), **sums, "seconds": time.process_time() - start}


def outcomes(seeds, judge=judge):
    """What `judge` returns for each seed, in a worker that is replaced when it dies."""
    waiting = list(seeds)[::-1]
    while waiting:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _prepare_worker) as worker:
            for _ in range(min(GRAPHS_PER_WORKER, len(waiting))):
                try:
                    yield worker.submit(judge, waiting.pop()).result()
                except BrokenProcessPool:
                    yield f"The process crashed, or took {MOST_CPU_SECONDS} s.", {}
                    break


def _state_of_the_code():
    """The commit, and a digest of any edits since."""
    commit, edits = (
        subprocess.run(["git", *words], capture_output=True).stdout
        for words in (["rev-parse", "--short", "HEAD"], ["diff", "HEAD"])
    )
    return (commit.decode().strip() or "unknown") + (f"+{zlib.crc32(edits):08x}" if edits else "")


def read(log):
    """The finished blocks, by their first seed. A later line replaces an earlier one."""
    lines = log.read_text().splitlines() if log.exists() else []
    return {block["first"]: block for block in map(json.loads, lines)}


def run(firsts, log, judge=judge):
    commit = _state_of_the_code()
    results = outcomes((first + k for first in firsts for k in range(BLOCK)), judge)
    log.parent.mkdir(parents=True, exist_ok=True)
    for first in firsts:
        failures, sums = {}, Counter()
        for seed, (failure, figures) in zip(range(first, first + BLOCK), results, strict=False):
            sums.update(figures)
            if failure:
                failures[seed] = failure
        line = json.dumps({"first": first, "commit": commit, "failures": failures, "sums": sums})
        with log.open("ab", buffering=0) as file:  # One write, so that shards can share the file.
            file.write(f"{line}\n".encode())
        print(f"Seeds {first} to {first + BLOCK - 1}: {len(failures)} failed", flush=True)
    results.close()


def report(blocks):
    """Prints the totals. Returns whether no graph failed, and the reference could judge enough."""
    sums = sum((Counter(block["sums"]) for block in blocks), Counter())
    failures = {seed: text for block in blocks for seed, text in block["failures"].items()}
    for seed, text in failures.items():
        print(f"--- Seed {seed}\n{text}")
    graphs, commits = BLOCK * len(blocks), Counter(block["commit"] for block in blocks)
    shares = {kind: sums[f"unjudged {kind}"] / sums[kind] if sums[kind] else 1 for kind in MOST_UNJUDGED}
    print(f"{graphs} graphs, {len(failures)} failed, {sums['seconds'] / max(graphs, 1):.3f} CPU seconds each")
    print("By commit:", ", ".join(f"{commit} {BLOCK * count}" for commit, count in commits.items()))
    print("Unjudged:", ", ".join(f"{kind} {share:.1%}" for kind, share in shares.items()))
    return not failures and all(shares[kind] <= most for kind, most in MOST_UNJUDGED.items())


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0, help=f"the first seed, a multiple of {BLOCK}")
    parser.add_argument("--graphs", type=int, default=20_000, help="how many seeds, in whole blocks")
    parser.add_argument("--shard", type=int, nargs=2, default=(1, 1), metavar=("I", "N"), help="part I of N")
    parser.add_argument("--log", type=Path, default=f"build/fuzz/{_state_of_the_code()}.jsonl")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--failed", action="store_true", help="only repeat the blocks that had a failure")
    mode.add_argument("--count", action="store_true", help="only report what the log has")
    options = parser.parse_args(arguments)
    part, parts = options.shard
    if options.first % BLOCK or not 1 <= part <= parts:
        parser.error(f"--first must be a multiple of {BLOCK}, and --shard must have 1 <= I <= N")
    firsts = range(options.first, options.first + options.graphs, BLOCK)[part - 1 :: parts]
    done = read(options.log)
    if options.failed:
        run([first for first in firsts if first in done and done[first]["failures"]], options.log)
    elif not options.count:
        run([first for first in firsts if first not in done], options.log)
    return 0 if report([block for first, block in read(options.log).items() if first in firsts]) else 1


if __name__ == "__main__":
    sys.exit(main())
