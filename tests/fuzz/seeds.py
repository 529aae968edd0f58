"""A seed names one random graph, and the target that it is compiled for."""

import os
import random
from unittest import mock

from ppl_logp.assembler.cpu import available_cpus
from tests.fuzz.graphs import random_graph
from tests.fuzz.judge import Tally, check_graph
from tests.fuzz.steps import STEPS

CPUS = list(available_cpus())


def check_on(cpu, draft, outputs, tally):
    # No graph comes twice, so a cache of code would only cost time.
    with mock.patch.dict(os.environ, PPL_LOGP_CACHE_MB="0", PPL_LOGP_CPU=cpu):
        check_graph(draft, outputs, tally)


def check_seeds(seeds, steps=STEPS):
    tally = Tally()
    for seed in seeds:
        cpu = CPUS[seed % len(CPUS)]
        try:
            check_on(cpu, *random_graph(random.Random(seed), steps), tally)
        except Exception as error:
            error.add_note(f"On {cpu}. To repeat this: tests.fuzz.seeds.check_seeds([{seed}])")
            raise
    return tally
