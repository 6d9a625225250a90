"""Reading and writing topology files."""

import codecs
import os
import random
import re

import pytest

import machines
from mycoll._topo.model import Gpu, Nic, NvLink, PcieLink, TopologyError
from mycoll._topo.probe import from_xml, read_file
from mycoll._topo.survey import Path, survey
from mycoll._topo.xml_writer import to_xml
from programs import ROOT

DECLARATION = '<?xml version="1.0" encoding="UTF-8"?>\n'


def system(body):
    """Wraps `body` in a topology with one NUMA node, so that `body` starts on line 2."""
    return f'<system><cpu numaid="0">\n{body}\n</cpu></system>'


def gpus_with(*links):
    return "\n".join(
        f'<pci busid="0000:{number + 1:02x}:00.0"><gpu>{nvlinks}</gpu></pci>'
        for number, nvlinks in enumerate(links)
    )


def test_a_machine_is_read_in_full():
    machine = from_xml(machines.cube_mesh())
    gpu, nic = machine.gpus[5], machine.nics[2]
    peers = {1: 2, 4: 1, 6: 2, 7: 1}
    links = tuple(NvLink(machines.gpu_bus_id(peer), count) for peer, count in peers.items())
    assert gpu == Gpu("0000:62:00.0", "V100", 70, nvlinks=links)
    assert nic == Nic("0000:53:00.0", "mlx5_2", port=1, megabits_per_second=100_000)
    assert [node.bus_id for node in machine.chain(gpu)] == ["0000:62:00.0", "0000:50:00.0"]
    assert machine.chain(nic)[1] == machine.chain(gpu)[1]
    assert machine.numa_node_of(gpu).cores == tuple(range(32, 64))


@pytest.mark.parametrize(
    ("describe", "nvlinks", "pcie", "nics"),
    [
        (machines.nvswitch_box, 18, 48, 8),
        (machines.cube_mesh, 6, 12, 4),
        (machines.bridged_pairs, 12, 24, 2),
        (machines.pcie_only, 0, 24, 1),
    ],
)
def test_described_machines_survive_writing(describe, nvlinks, pcie, nics):
    machine = from_xml(describe())
    assert [sum(link.count for link in gpu.nvlinks) for gpu in machine.gpus] == [nvlinks] * 8
    assert [machine.numa_node_of(gpu).id for gpu in machine.gpus] == [0] * 4 + [1] * 4
    assert {node.link.gigabytes_per_second for node in machine.pci_nodes.values()} == {pcie}
    assert len(machine.nics) == nics
    assert from_xml(to_xml(machine)) == machine


RESAVED = {
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "UTF-8 mark": lambda text: (DECLARATION + text).encode("utf-8-sig"),
    "UTF-16, stale declaration": lambda text: (DECLARATION + text).encode("utf-16"),
    "UTF-16 big-endian": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "Latin-1 comment": lambda text: f"<!-- \xa9 -->{text}".encode("latin-1"),
    "blank lines first": lambda text: "\n \n" + DECLARATION + text,
    "licence first, UTF-16": lambda text: f"<!-- \xa9 -->\n{DECLARATION}{text}".encode("utf-16"),
    "unknown elements": lambda text: text.replace("</gpu>", "<c2c><x/></c2c></gpu>"),
    "unknown attributes": lambda text: text.replace("<pci ", '<pci slot="a" vendor="" '),
    "version 2": lambda text: text.replace('version="1"', 'version="2"'),
    "long domains": lambda text: text.replace('busid="0000:', 'busid=" 00000000:'),
    "no NUMA ids": lambda text: re.sub(r'numaid="\d"', "", text),
    "no target classes": lambda text: re.sub(r'tclass="\w+"', "", text),
}


@pytest.mark.parametrize("change", RESAVED)
def test_the_way_of_saving_does_not_matter(change):
    assert from_xml(RESAVED[change](machines.cube_mesh())) == from_xml(machines.cube_mesh())


def test_gpus_are_in_the_numeric_order_of_their_bus_ids():
    written = ["10000:01:00.0", "FFFF:01:00.0", "00000000:B1:00.0", "a1:00.0"]
    machine = from_xml(system("".join(f'<pci busid="{at}"><gpu/></pci>' for at in written)))
    expected = ["0000:a1:00.0", "0000:b1:00.0", "ffff:01:00.0", "10000:01:00.0"]
    assert [gpu.bus_id for gpu in machine.gpus] == expected


@pytest.mark.parametrize(
    ("speed", "width", "gigabytes"),
    [
        ("8 GT/s", "16", 12),
        ("16.0 GT/s PCIe", "8", 12),
        ("32.0 GT/s PCIe", "0", 48),
        ("64.0 GT/s PCIe", "255", 96),
        ("5 GT/s", "4", 1.5),
        ("2.5 GT/s", "16", 3),
        ("2.5 GT/s PCIe", "1", 12),
        ("Unknown", "4", 3),
        ("", "", 12),
    ],
)
def test_link_bandwidth(speed, width, gigabytes):
    machine = from_xml(system(f'<pci link_speed="{speed}" link_width="{width}"/>'))
    assert [node.link.gigabytes_per_second for node in machine.pci_nodes.values()] == [gigabytes]


@pytest.mark.parametrize(("sm", "gigabytes"), [(0, 20), (90, 20), (100, 40)])
def test_nvlinks_are_twice_as_fast_from_sm_100(sm, gigabytes):
    gpus = gpus_with('<nvlink target="0000:02:00.0"/>', "").replace("<gpu>", f'<gpu sm="{sm}">')
    assert survey(from_xml(system(gpus))).paths[0][1] == Path("NVLink", gigabytes)


@pytest.mark.parametrize(
    ("attributes", "gpus", "rdma"),
    [
        ('class="0x030200"', 1, []),
        ('class="0x030000" vendor="0x10DE"', 1, []),
        ('class="0x030000" link_width="16"', 1, []),
        ('class="0x030000" link_width="1"', 0, []),
        ('class="0x030000" vendor="0x1a03" link_width="16"', 0, []),
        ('class="0x068000" vendor="0x10de"', 0, []),
        ('class="0x020700"', 0, [True]),
        ('class="0x020000"', 0, [False]),
    ],
)
def test_a_skeleton_knows_devices_by_class(attributes, gpus, rdma):
    machine = from_xml(system(f'<pci busid="0000:01:00.0" {attributes}/>'))
    assert (len(machine.gpus), [nic.is_rdma for nic in machine.nics]) == (gpus, rdma)
    assert from_xml(to_xml(machine)) == machine


def test_a_nic_needs_no_pci_device():
    machine = from_xml(system('<nic><net name="eth0" speed="-1"/></nic>'))
    assert machine.nics == (Nic(0, "eth0"),)
    assert machine.chain(machine.nics[0]) == []
    assert machine.numa_node_of(machine.nics[0]).id == 0


def test_nvlinks_are_mutual_and_lead_somewhere():
    links = gpus_with(
        '<nvlink target="0000:02:00.0" count="4"/><nvlink target="0000:03:00.0"/>',
        '<nvlink target="0000:01:00.0" count="2"/><nvlink target="0000:02:00.0"/>',
        '<nvlink target="0000:77:00.0" tclass="0x030200"/>'
        '<nvlink target="fffffff:ffff:ff" count="6" tclass="0x068000"/>',
    )
    machine = from_xml(system(links))
    assert [gpu.nvlinks for gpu in machine.gpus] == [
        (NvLink("0000:02:00.0", 2), NvLink("0000:03:00.0", 1)),
        (NvLink("0000:01:00.0", 2),),
        (NvLink("", 6, to_switch=True), NvLink("0000:01:00.0", 1)),
    ]
    assert from_xml(to_xml(machine)) == machine


REFUSED = {
    "1:1: malformed XML: no element found": "",
    "3:3: malformed XML: mismatched tag": system("<pci>"),
    "4:3: malformed XML: mismatched tag": f"\n{DECLARATION}<system>\n</cpu>",
    "2:1: malformed XML: undefined entity": system("&name;"),
    "1:1: the root is <graphs>": "<graphs/>",
    "2:18: a DOCTYPE is not allowed": '\n<!DOCTYPE system [<!ENTITY a "b">]><system/>',
    "2:1: <gpu> does not belong in <cpu>": system("<gpu/>"),
    '2:1: busid="0000:1" is not a bus id': system('<pci busid="0000:1"/>'),
    '2:1: link_width="x16" is not a whole number': system('<pci link_width="x16"/>'),
    '2:1: link_width="-4" is not a whole number': system('<pci link_width="-4"/>'),
    '2:1: class="gpu" is not a hexadecimal': system('<pci class="gpu"/>'),
    f'2:6: speed="{"9" * 37}..." is not': system(f'<nic><net speed="{"9" * 5000}"/></nic>'),
    '2:6: name="??': system(f'<nic><net name="{"&#155;" * 200}"/></nic>'),
    '1:9: affinity="0-7" is not': '<system><cpu affinity="0-7"/></system>',
    '1:9: affinity="fff': f'<system><cpu affinity="{"f" * 3000}"/></system>',
    "2:7: NUMA node 0 appears twice": system('</cpu><cpu numaid="0">'),
    "3:1: bus id 0000:0a:00.0 appears twice": system(
        '<pci busid="0000:0a:00.0"/>\n<pci busid="00000000:0A:00.0"/>'
    ),
    "2:12: a second GPU": system("<pci><gpu/><gpu/></pci>"),
    "2:52: a GPU has more than 64 NVLinks": system(gpus_with('<nvlink count="40"/>' * 2)),
    "66:1: more than 64 GPUs": system('<pci class="0x030200"/>\n' * 65),
    "258:1: more than 256 NICs": system("<nic/>\n" * 257),
    "1026:1: more than 1024 PCI devices": system("<pci/>\n" * 1025),
    "32:1: elements are nested more than 32 deep": system("<pci>\n" * 5000),
    "16384:1: more than 16384 elements": system("<x/>\n" * 20000),
    " larger than 1 MiB": system(" " * 2**20),
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_bad_file_is_refused_with_its_place(message, tmp_path):
    file = tmp_path / "topology.xml"
    file.write_text(REFUSED[message])
    with pytest.raises(TopologyError, match=re.escape(f"{file}:{message}")):
        read_file(file)


def test_a_path_need_not_be_utf_8(tmp_path):
    file = tmp_path / os.fsdecode(b"b\xf6x.xml")
    with pytest.raises(TopologyError, match=r"b\?x\.xml: No such file"):
        read_file(file)
    file.write_text(machines.pcie_only())
    assert read_file(file).file.endswith("b?x.xml")


def test_only_regular_files_are_read(tmp_path):
    os.mkfifo(tmp_path / "fifo")
    for path in (tmp_path, tmp_path / "fifo", os.devnull):
        with pytest.raises(TopologyError, match=re.escape(f"{path}: not a regular file")):
            read_file(path)


def test_a_damaged_file_is_refused_or_read_consistently():
    generator = random.Random(1)
    text = machines.bridged_pairs()
    values = list(re.finditer(r'(?<==")[^"]*', text))
    refusals = 0
    for _ in range(100):
        value = generator.choice(values)
        damage = generator.choice(["", "0", "-1", "1e9", "<", generator.choice(values)[0]])
        try:
            machine = from_xml(text[: value.start()] + damage + text[value.end() :])
        except TopologyError:
            refusals += 1
        else:
            assert len(machine.gpus) == 8
            assert from_xml(to_xml(machine)) == machine
    assert 10 < refusals < 90


@pytest.mark.parametrize(
    ("name", "numa_nodes", "nics", "link"),
    [
        ("ndv4-topo.xml", 4, 8, PcieLink(4, 16)),
        ("ndv5-topo.xml", 2, 8, PcieLink(5, 16)),
        ("p4d-24xl-topo.xml", 2, 4, PcieLink(3, 16)),
        ("topo_8p_pcie_2nic.xml", 1, 2, PcieLink(4, 16)),
    ],
)
def test_published_files(name, numa_nodes, nics, link):
    file = ROOT.parent / "shared/topologies" / name
    if not file.exists():
        pytest.skip(f"there is no {file}")
    machine = read_file(file)
    assert (len(machine.numa_nodes), len(machine.nics)) == (numa_nodes, nics)
    assert [machine.chain(gpu)[0].link for gpu in machine.gpus] == [link] * 8
    assert from_xml(to_xml(machine)) == machine
