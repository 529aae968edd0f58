"""Stress runs, on Linux. The exit status is 1 if any trial fails."""

import argparse
import importlib
import multiprocessing
import shutil
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

from tools.stress.jobs import JOBS
from tools.stress.trials import Trials

TRIALS = ("store", "states", "memory", "disk", "cache", "size")
LARGEST_DISK = 2**28


def main() -> int:
    trials = "\n".join(f"  {name}: {getattr(Trials, name).__doc__}" for name in TRIALS)
    parser = argparse.ArgumentParser(
        description=__doc__, epilog=f"trials:\n{trials}", formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"any of {', '.join(JOBS)}; all by default")
    parser.add_argument("--trials", nargs="+", choices=TRIALS, default=TRIALS)
    parser.add_argument("--scale", type=int, default=1, help="multiplies the usual sizes")
    parser.add_argument("--cuts", type=int, default=6, help="kills and Ctrl-Cs in one trial")
    parser.add_argument("--seed", type=int, default=0, help="of the moments")
    parser.add_argument("--disk", type=Path, help="a small file system that may be filled, such as a tmpfs")
    options = parser.parse_args()
    if unknown := set(options.jobs) - set(JOBS):
        parser.error(f"no job is named {', '.join(sorted(unknown))}")
    if options.disk and shutil.disk_usage(options.disk).total > LARGEST_DISK:
        parser.error(f"--disk gets filled, so it may hold at most {LARGEST_DISK // 2**20} MB")

    names = options.jobs or list(JOBS)
    libraries = ["tools.stress.child", "xarray", "zarr", "arviz", *(JOBS[name].library for name in names)]
    multiprocessing.set_forkserver_preload(libraries := [x for x in libraries if "." in x or find_spec(x)])
    for library in libraries:
        importlib.import_module(library)
    failures = 0
    with tempfile.TemporaryDirectory() as folder:
        for name in names:
            if not find_spec(JOBS[name].needs):
                print(f"{name}: SKIPPED, since {JOBS[name].needs} is not installed")
                continue
            each = Trials(name, Path(folder), options.scale, options.cuts, options.seed, options.disk)
            for trial in options.trials:
                try:
                    line = getattr(each, trial)()
                except AssertionError as error:
                    failures, line = failures + 1, f"FAILED: {error}"
                if line:
                    print(f"{name}, {trial}: {line}", flush=True)
    print(f"{failures} trials failed")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
