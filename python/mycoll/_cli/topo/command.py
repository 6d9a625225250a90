"""Shows how a machine is wired, and the paths, rings and trees that the scheduler finds in it."""

import argparse

from mycoll._cli.topo.drawing import to_svg
from mycoll._cli.topo.json_report import to_json
from mycoll._cli.topo.text_report import to_text
from mycoll._topo.cuda_driver import visible_gpus
from mycoll._topo.model import Machine
from mycoll._topo.probe import read_file, this_machine, with_cuda_indices
from mycoll._topo.survey import survey
from mycoll._topo.xml_writer import to_xml


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--file", metavar="F", help="describe this topology file, not this machine")
    add_format = parser.add_mutually_exclusive_group().add_argument
    add_format("--json", action="store_true", help="print JSON")
    add_format("--xml", action="store_true", help="print a topology file")
    add_format("--svg", action="store_true", help="print a drawing, with NVLinks and rings")
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> int:
    machine = machine_to_describe(options.file)
    if options.xml:
        print(to_xml(machine))
    else:
        render = to_json if options.json else to_svg if options.svg else to_text
        print(render(machine, survey(machine)))
    return 0


def machine_to_describe(file: str | None) -> Machine:
    """Reads the topology `file`, or if it is None probes this machine, which initialises CUDA."""
    if file is not None:
        return read_file(file)
    return with_cuda_indices(this_machine(), visible_gpus())
