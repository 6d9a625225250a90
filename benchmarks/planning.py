"""Times the planning for huge groups, which needs no GPU.

    python benchmarks/planning.py box.xml

Each figure covers all that one rank does before its first such call: searching the wiring, pricing
every algorithm, and building its plan.
"""

import argparse
import os
import sys
import time

from mycoll._cli.explain.explanation import COLLECTIVES, Call, explain
from mycoll._topo.probe import read_file


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("file", help="a topology file with GPUs")
    parser.add_argument("--ranks", type=int, default=16384)
    options = parser.parse_args()
    machine = read_file(options.file)
    gpus = len(machine.gpus)
    for is_reproducible, collectives in ("0", COLLECTIVES), ("1", ["all_reduce"]):
        os.environ["MYCOLL_REPRODUCIBLE"] = is_reproducible
        for collective in collectives:
            began = time.perf_counter()
            call = Call(collective, 1 << 30, "bfloat16", "cuda", options.ranks // gpus, gpus)
            algorithm = explain(call, machine).chosen.algorithm
            print(f"{collective:<16}{algorithm:<14}{time.perf_counter() - began:.2f} s")
    return 0


if __name__ == "__main__":
    sys.exit(main())
