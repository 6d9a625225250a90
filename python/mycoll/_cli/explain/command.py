"""Shows the plan that a call would get, its predicted time, and why other plans lost."""

import argparse
import functools
import sys
from dataclasses import replace

from mycoll._cli.arguments import DTYPES, parse_count, parse_name, parse_size
from mycoll._cli.explain import report
from mycoll._cli.explain.explanation import COLLECTIVES, Call, ExplainError, explain
from mycoll._cli.topo.command import machine_to_describe
from mycoll._cli.topo.outline import notes
from mycoll._topo.model import Machine, printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "collective",
        type=functools.partial(parse_name, names=COLLECTIVES),
        metavar="COLLECTIVE",
        help=", ".join(COLLECTIVES),
    )
    add("size", type=parse_size, metavar="BYTES", help="the larger of a rank's input and output")
    add("--file", metavar="F", help="plan for this topology file, not this machine")
    add("--nodes", type=parse_count, default=1, metavar="N", help="so many such machines")
    add(
        "--ranks-per-node",
        type=parse_count,
        metavar="N",
        help="default: one for each GPU, and at least 2",
    )
    add("--device", type=str.lower, choices=("cpu", "cuda"), help="default: cuda if there is a GPU")
    add("--dtype", type=str.lower, choices=DTYPES, default="float32")
    add("--no-p2p", action="store_true", help="assume that GPUs cannot reach each other's memory")
    add("--json", action="store_true", help="print JSON")
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> int:
    machine = _without_hidden_gpus(machine_to_describe(options.file))
    device = options.device or ("cuda" if machine.gpus else "cpu")
    if device == "cuda" and not machine.gpus:
        raise ExplainError("the machine has no GPU; describe one that has with --file")
    one_each = len(machine.gpus) if device == "cuda" else 1
    ranks = options.ranks_per_node or max(one_each, 2 if options.nodes == 1 else 1)
    group = device, options.nodes, ranks, not options.no_p2p
    call = Call(options.collective, options.size, options.dtype, *group)
    explanation = explain(call, machine)
    remarks = [printable(note) for note in notes(machine)] if device == "cuda" else []
    if options.file and not options.device and not machine.gpus:
        _say_why_on_cpu(machine)
    print(report.to_json(explanation) if options.json else report.to_text(explanation, remarks))
    return 0


def _say_why_on_cpu(machine: Machine) -> None:
    text = "mycoll explain: the file names no GPU, so this plan is for CPU tensors."
    if any(not node.pci_class for node in machine.pci_nodes.values()):
        text += (
            " Its PCI devices have no class. To fill that in, run `mycoll topo --xml` on the"
            " machine itself."
        )
    print(text, file=sys.stderr)


def _without_hidden_gpus(machine: Machine) -> Machine:
    """Keeps only the GPUs that CUDA shows on a probed machine, in the order of CUDA's indices."""
    if not machine.is_probed:
        return machine
    visible = {gpu.cuda_index: gpu for gpu in machine.gpus if gpu.cuda_index is not None}
    return replace(machine, gpus=tuple(visible[index] for index in sorted(visible)))
