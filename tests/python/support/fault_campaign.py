"""Injects seeded faults into jobs that make random calls, and checks what every rank is told.

    python tests/python/support/fault_campaign.py --faults 500

Every result before the fault is compared with the reference. Afterwards the survivors shrink the
group or make a new one, and must be left with none of its descriptors, mappings or threads. A
fault of the network that passes, or a suspension, must change no result and raise no error.
"""

import argparse
import gc
import multiprocessing
import os
import random
import re
import shutil
import signal
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path

sys.path.append(str(Path(__file__).parents[3]))  # For benchmarks.suite.

from benchmarks.suite.namespaces import switched_hosts, why_no_namespaces
from fault_trial import LIMITS, NEED_TWO_MACHINES, OUTAGES, SUSPENSION, Trial, serve
from mycoll._torch import loader

TIMEOUT = 120
WIRES = "eth0", "eth1"
MOST_HEAP_GROWTH = 4 << 20
# Forking is safe: this process imports torch, but never computes with it.
FORK = multiprocessing.get_context("fork")


class Worker:
    def __init__(self, machine, device, gpu):
        self.pipe, theirs = FORK.Pipe()
        self.process = FORK.Process(target=serve, args=(machine, device, gpu, theirs), daemon=True)
        self.process.start()
        theirs.close()
        self.heap = []  # The heap's size in bytes after each trial.

    def expect(self, step):
        assert self.pipe.poll(TIMEOUT), f"pid {self.process.pid} hangs before {step!r}"
        name, *payload = self.pipe.recv()
        assert name == step, (name, payload)
        return payload

    def signal(self, number):
        os.kill(self.process.pid, number)


class Campaign:
    def __init__(self, machines, device):
        self.machines, self.device = machines, device
        self.workers = {}  # By machine and rank.
        self.delays = defaultdict(list)
        self.heap_growth = 0

    def run(self, trial):
        participants = []
        for index, machine in enumerate(trial.machines):
            if (machine, index) not in self.workers:
                self.workers[machine, index] = Worker(self.machines[machine], self.device, index)
            participants.append(self.workers[machine, index])
        with tempfile.TemporaryDirectory() as folder:
            for index, worker in enumerate(participants):
                worker.pipe.send((trial, index, folder))
            for worker in participants:
                worker.expect("ready")
            self.resume(participants)
            if trial.kind in OUTAGES:
                self.check_outage(trial, participants, folder)
            else:
                with ExitStack() as undo:
                    began = self.inject(trial, participants, undo)
                    self.check_reports(trial, participants, began)
            if trial.kind == "stop":
                participants[trial.victim].expect("told")
            self.resume(participants[index] for index in trial.survivors)
            for worker in (participants[index] for index in trial.finishers):
                leaked, heap = worker.expect("done")
                assert not leaked, f"leaked {dict(leaked)}"
                worker.heap.append(heap)
        for index in set(range(trial.size)) - set(trial.finishers):
            self.retire((trial.machines[index], index))

    def check_outage(self, trial, participants, folder):
        time.sleep(trial.moment / 100)
        chance = random.Random(trial.seed)
        with ExitStack() as lasting:
            with ExitStack() as passing:
                if trial.kind == "flap":
                    self.cut_wires(passing)
                    time.sleep(chance.choice([0.01, 0.1, 0.5, 1, 5]))
                elif trial.kind == "unplug":
                    lasting.enter_context(self.machines[0].cut_off(chance.choice(WIRES)))
                elif trial.kind == "suspension":
                    for worker in participants:
                        worker.signal(signal.SIGSTOP)
                        passing.callback(worker.signal, signal.SIGCONT)
                    time.sleep(SUSPENSION + 0.2)
            Path(folder, "over").touch()
            ended = time.monotonic()
            times = [worker.expect("survived")[0] for worker in participants]
        self.delays[trial.kind].append(max(times) - ended)

    def cut_wires(self, undo):
        for wire in WIRES:
            undo.enter_context(self.machines[0].cut_off(wire))

    def resume(self, workers):
        for worker in workers:
            worker.pipe.send("go on")

    def inject(self, trial, participants, undo):
        """Causes the trial's fault, or waits for a rank to cause it. Returns its time."""
        victim = participants[trial.victim]
        if trial.kind in ("exit", "mismatch", "abort", "absence"):
            return victim.expect("fault")[0]
        if trial.kind == "interrupt":
            participants[trial.absentee].expect("fault")
            time.sleep(1)
        time.sleep(trial.moment / 100)
        if trial.kind == "partition":
            self.cut_wires(undo)
        elif trial.kind == "stop":
            victim.signal(signal.SIGSTOP)
            undo.callback(victim.signal, signal.SIGCONT)
        else:
            victim.signal(signal.SIGKILL if trial.kind == "kill" else signal.SIGINT)
        return time.monotonic()

    def check_reports(self, trial, participants, began):
        expected = trial.expected_report(participants[trial.victim].process.pid)
        times = []
        for index in trial.survivors:
            if trial.kind == "stop" and index == trial.victim:
                continue
            when, report, missing = participants[index].expect("told")
            assert re.search(expected, report), (
                f"rank {index} was told {report!r}, not {expected!r}"
            )
            assert missing == trial.missing_for(index), f"rank {index} misses {missing}: {report}"
            times.append(when)
        self.delays[trial.kind].append(max(times) - began)

    def retire(self, key):
        worker = self.workers.pop(key)
        worker.process.join(TIMEOUT)
        assert not worker.process.is_alive(), f"pid {worker.process.pid} does not end"
        # Skip the first trials, in which the heap still grows from lazy loading.
        later = worker.heap[8:] or [0]
        self.heap_growth = max(self.heap_growth, later[-1] - later[0])
        return worker.process.exitcode

    def finish(self):
        for key in list(self.workers):
            self.workers[key].pipe.send(None)
            assert self.retire(key) == 0
        assert self.heap_growth < MOST_HEAP_GROWTH, f"a heap grew by {self.heap_growth} bytes"

    def kill_all(self):
        for worker in self.workers.values():
            worker.process.kill()


def parse_options():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--faults", type=int, default=500)
    parser.add_argument("--seed", type=int, default=0, help="of the first fault; the rest count up")
    parser.add_argument("--kinds", nargs="+", choices=LIMITS, default=list(LIMITS))
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--most-ranks", type=int, default=6)
    parser.add_argument(
        "--transports",
        nargs="+",
        default=["p2p,shm,tcp", "p2p,shm,tcp", "shm,tcp", "tcp"],
        help="values of MYCOLL_TRANSPORTS to draw from",
    )
    parser.add_argument("--untimed", action="store_true", help="accept late reports")
    return parser.parse_args()


def main():
    options = parse_options()
    if options.device == "cuda" and "CUDA_MPS_PIPE_DIRECTORY" in os.environ:
        sys.exit("killing a client of MPS can take the others along")
    loader.load()
    gc.freeze()
    with ExitStack() as stack:
        machines = [None]
        if set(NEED_TWO_MACHINES) & set(options.kinds):
            if reason := why_no_namespaces() or (not shutil.which("nft") and "nft is missing"):
                sys.exit(f"{reason}; leave {', '.join(NEED_TWO_MACHINES)} out of --kinds")
            machines = stack.enter_context(switched_hosts(2, megabits=[None] * len(WIRES)))
        campaign = Campaign(machines, options.device)
        stack.callback(campaign.kill_all)
        for seed in range(options.seed, options.seed + options.faults):
            kind = options.kinds[seed % len(options.kinds)]
            trial = Trial.draw(seed, kind, options.transports, len(machines), options.most_ranks)
            print(trial, flush=True)
            campaign.run(trial)
        campaign.finish()

    print(f"\n{options.faults} faults; no heap grew by more than {campaign.heap_growth} bytes")
    print("fault      count  seconds until all were told or go on: median   most  limit")
    for kind, delays in campaign.delays.items():
        figures = statistics.median(delays), max(delays), LIMITS[kind]
        print(f"{kind:10} {len(delays):5} {figures[0]:45.2f} {figures[1]:6.2f} {figures[2]:6.2f}")
    is_late = any(max(delays) > LIMITS[kind] for kind, delays in campaign.delays.items())
    sys.exit("a report came late" if is_late and not options.untimed else 0)


if __name__ == "__main__":
    main()
