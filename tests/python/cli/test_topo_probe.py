"""The probe, on made-up sysfs trees and stand-ins for NVIDIA's libraries."""

import ctypes
import functools
from ctypes import POINTER, c_char, c_int, c_uint, c_void_p
from dataclasses import dataclass, field

import pytest
import torch

import machines
from mycoll._topo.cuda_driver import visible_gpus
from mycoll._topo.model import Gpu, Machine, Nic, NumaNode, NvLink, PcieLink, TopologyError
from mycoll._topo.probe import from_xml, this_machine, with_cuda_indices
from mycoll._topo.xml_writer import to_xml
from mycoll._torch import loader

FIRST, SECOND, THIRD = "0000:03:00.0", "0000:06:00.0", "0000:81:00.0"
SWITCH = "pci0000:00/0000:00:01.0/0000:01:00.0"
REMOTE_GPU, REMOTE_PROCESSOR, REMOTE_SWITCH = 0, 1, 2
NOT_SUPPORTED = 3


class Tree:
    def __init__(self, root, *cpulists):
        self.root = root
        for node, cpulist in enumerate(cpulists):
            self.write(f"devices/system/node/node{node}", cpulist=cpulist)

    def write(self, folder, **files):
        (self.root / folder).mkdir(parents=True, exist_ok=True)
        for name, value in files.items():
            (self.root / folder / name).write_text(f"{value}\n")

    def link(self, folder, name, device):
        self.write(folder)
        self.write(f"devices/{device}")
        (self.root / folder / name).symlink_to(self.root / "devices" / device)

    def pci(self, path, pci_class="0x060400", vendor="0x1000", speed=32.0, width=16, numa=0):
        link = {"max_link_speed": f"{speed} GT/s PCIe", "max_link_width": width}
        self.write(f"devices/{path}", vendor=vendor, numa_node=numa, **link, **{"class": pci_class})
        self.link("bus/pci/devices", path.split("/")[-1], path)

    def gpu(self, path, **details):
        self.pci(path, "0x030200", "0x10de", **details)

    def interface(self, name, device, state="up", speed=25000):
        self.write(f"class/net/{name}", operstate=state, speed=speed)
        if device:
            self.link(f"class/net/{name}", "device", device)

    def verbs(self, name, device, *states):
        self.link(f"class/infiniband/{name}", "device", device)
        for port, state in enumerate(states, 1):
            self.write(f"class/infiniband/{name}/ports/{port}", state=state, rate="200 Gb/sec (4X)")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """A fake sysfs tree of a server with two sockets and three GPUs.

    On socket 0, a switch holds a GPU, a NIC and a second switch with a GPU. Socket 1 has the third.
    """
    tree = Tree(tmp_path_factory.mktemp("sys"), "0-3,8-11", "4-7,12", "")
    tree.pci("pci0000:00/0000:00:01.0", speed=16.0)
    tree.pci(SWITCH)
    tree.pci(f"{SWITCH}/0000:02:00.0", width=8)
    tree.gpu(f"{SWITCH}/0000:02:00.0/{FIRST}")
    tree.gpu(f"{SWITCH}/0000:02:01.0/0000:04:00.0/0000:05:00.0/{SECOND}")
    tree.pci("pci0000:80/0000:80:01.0", speed=2.5, width=1)
    tree.gpu(f"pci0000:80/0000:80:01.0/{THIRD}", numa=1)
    tree.pci("pci0000:00/0000:00:1c.0/0000:09:00.0/0000:0a:00.0", "0x030000", "0x1a03")
    tree.pci("pci0000:80/0000:80:02.0/0000:82:00.0", "0x068000", "0x10de")

    card, ethernet = f"{SWITCH}/0000:02:02.0/0000:07:00.0", "pci0000:80/0000:80:03.0/0000:83:00.0"
    tree.pci(card, "0x020700")
    tree.verbs("mlx5_0", card, "1: DOWN", "4: ACTIVE", "5: ACTIVE_DEFER")
    tree.interface("ib0", card)
    tree.pci(ethernet, "0x020000", numa=1)
    tree.interface("eth0", ethernet)
    tree.interface("eth1", ethernet, state="down")
    tree.interface("docker0", None)
    return tree.root


@dataclass
class Card:
    bus_id: str
    # For each NVLink, (remote device type, bus id), or None if it is down.
    links: list = field(default_factory=list)


class PciInfo(ctypes.Structure):
    _fields_ = ("legacy_bus_id", c_char * 16), ("numbers", c_uint * 5), ("bus_id", c_char * 32)


INTEGER, TEXT = POINTER(c_int), POINTER(c_char * 96)
NVML_PARAMETERS = {
    "nvmlInit_v2": [],
    "nvmlShutdown": [],
    "nvmlDeviceGetCount_v2": [INTEGER],
    "nvmlDeviceGetHandleByIndex_v2": [c_uint, POINTER(c_void_p)],
    "nvmlDeviceGetPciInfo_v3": [c_void_p, POINTER(PciInfo)],
    "nvmlDeviceGetName": [c_void_p, TEXT, c_uint],
    "nvmlDeviceGetUUID": [c_void_p, TEXT, c_uint],
    "nvmlDeviceGetCudaComputeCapability": [c_void_p, INTEGER, INTEGER],
    "nvmlDeviceGetMaxPcieLinkGeneration": [c_void_p, INTEGER],
    "nvmlDeviceGetMaxPcieLinkWidth": [c_void_p, INTEGER],
    "nvmlDeviceGetNvLinkState": [c_void_p, c_uint, INTEGER],
    "nvmlDeviceGetNvLinkCapability": [c_void_p, c_uint, c_int, INTEGER],
    "nvmlDeviceGetNvLinkRemoteDeviceType": [c_void_p, c_uint, INTEGER],
    "nvmlDeviceGetNvLinkRemotePciInfo_v2": [c_void_p, c_uint, POINTER(PciInfo)],
}


class Nvml:
    """A fake NVML, whose functions the engine calls through C pointers as it does the real ones."""

    def __init__(self, *cards, failing=(), missing=()):
        self.users = 0
        self._cards = cards
        self._failing = failing
        self.functions = {
            name: ctypes.CFUNCTYPE(c_int, *parameters)(functools.partial(self._call, name))
            for name, parameters in NVML_PARAMETERS.items()
            if name not in missing
        }

    def _call(self, name, *arguments):
        if name in self._failing:
            return NOT_SUPPORTED
        try:
            self._answer(name.removeprefix("nvml").removeprefix("DeviceGet"), *arguments)
        except (IndexError, PermissionError):
            return NOT_SUPPORTED
        return 0

    def _answer(self, question, *arguments):
        match question, *arguments:
            case ["Init_v2"]:
                self.users += 1
            case ["Shutdown"]:
                self.users -= 1
            case "Count_v2", count:
                count[0] = len(self._cards)
            case "HandleByIndex_v2", index, handle:
                if self._cards[index] is None:
                    raise PermissionError
                handle[0] = index + 1
            case _, handle, *rest:
                self._answer_for(self._cards[handle - 1], question, *rest)

    def _answer_for(self, card, question, *arguments):
        match question, *arguments:
            case "PciInfo_v3", info:
                info[0].bus_id = f"0000{card.bus_id}".upper().encode()
            case "Name", buffer, _:
                buffer[0].value = b"NVIDIA H100"
            case "UUID", buffer, _:
                buffer[0].value = f"GPU-{card.bus_id}".encode()
            case "CudaComputeCapability", major, minor:
                major[0], minor[0] = 10, 3
            case "MaxPcieLinkGeneration", generation:
                generation[0] = 4
            case "MaxPcieLinkWidth", width:
                width[0] = 4
            case "NvLinkState", link, state:
                state[0] = card.links[link] is not None
            case "NvLinkCapability", _, 0, is_supported:
                is_supported[0] = 1
            case "NvLinkRemoteDeviceType", link, kind:
                kind[0] = card.links[link][0]
            case "NvLinkRemotePciInfo_v2", link, info:
                if card.links[link][1] is None:
                    raise PermissionError
                info[0].bus_id = card.links[link][1].encode()
            case _:
                pytest.fail(f"NVML has no {question} that takes {arguments}")


class Cuda:
    def __init__(self, *bus_ids):
        self.cuInit = lambda flags: 0 if bus_ids else 100
        self._bus_ids = bus_ids

    def cuDeviceGetCount(self, count):
        count[0] = len(self._bus_ids)
        return 0

    def cuDeviceGet(self, device, index):
        device[0] = index + 10
        return 0

    def cuDeviceGetPCIBusId(self, text, size, device):
        text.value = self._bus_ids[device.value - 10].encode()
        return 0


def probe(sysfs, nvml=None):
    functions = nvml.functions if nvml else {}
    addresses = {name: ctypes.cast(one, c_void_p).value for name, one in functions.items()}
    return Machine.of(loader.load().probe(str(sysfs), addresses))


def places(machine, device):
    return [node.bus_id for node in machine.chain(device)] + [machine.numa_node_of(device).id]


def test_each_switch_is_one_node(server):
    machine = probe(server)
    assert [places(machine, gpu) for gpu in machine.gpus] == [
        [FIRST, "0000:01:00.0", 0],
        [SECOND, "0000:04:00.0", "0000:01:00.0", 0],
        [THIRD, 1],
    ]
    assert len(machine.pci_nodes) == 7
    assert list(machine.numa_nodes.values()) == [
        NumaNode(0, (0, 1, 2, 3, 8, 9, 10, 11)),
        NumaNode(1, (4, 5, 6, 7, 12)),
    ]


def test_a_link_is_limited_by_the_port_above_unless_that_is_virtual(server):
    nodes = probe(server).pci_nodes
    links = [nodes[bus_id].link for bus_id in (FIRST, "0000:01:00.0", THIRD)]
    assert links == [PcieLink(5, 8), PcieLink(4, 16), PcieLink(5, 16)]


def test_only_live_physical_nics_count_and_each_card_once(server):
    assert probe(server).nics == (
        Nic("0000:07:00.0", "mlx5_0", 2, 200_000),
        Nic("0000:83:00.0", "eth0", 0, 25_000),
    )


@pytest.mark.parametrize(("cpulists", "numa_id"), [([], 0), (["0-3", ""], 0), (["0", "1"], -1)])
def test_a_virtual_machine(cpulists, numa_id, tmp_path):
    tree = Tree(tmp_path, *cpulists)
    bus = "LNXSYSTM:00/LNXSYBUS:00/ACPI0004:00/VMBUS:00"
    tree.gpu(f"{bus}/47505500-0001/pci0001:00/0001:00:00.0", numa=-1)
    tree.interface("eth0", f"{bus}/000d3a6e-4548", speed=-1)
    tree.interface("eth1", "pci0000:00/0000:00:03.0/virtio2", state="unknown", speed=2**32 - 1)
    machine = probe(tmp_path)
    assert places(machine, machine.gpus[0]) == ["0001:00:00.0", numa_id]
    assert machine.nics == (Nic(numa_id, "eth0"), Nic("0000:00:03.0", "eth1"))
    assert from_xml(to_xml(machine)) == machine


def test_broken_files_are_passed_over(tmp_path):
    tree = Tree(tmp_path, "0-1")
    tree.gpu(f"pci0000:00/{FIRST}", speed="Unknown", width="\xff", numa=7)
    tree.write("class/net/eth\x1b0/speed")
    tree.write("class/net/eth\x1b0", operstate="up")
    (tmp_path / "class/net/eth\x1b0/device").symlink_to("device")
    (tmp_path / "bus/pci/devices/0000:09:00.0").symlink_to("nowhere")
    tree.write("class/net", bonding_masters="")
    tree.write("class/infiniband/mlx5_0")
    machine = probe(tmp_path)
    assert [places(machine, gpu) for gpu in machine.gpus] == [[FIRST, 0]]
    assert machine.pci_nodes[FIRST].link == PcieLink()
    assert machine.nics == (Nic(0, "eth?0"),)


def test_nvml_describes_gpus_and_sysfs_keeps_those_hidden_from_it(server):
    nvml = Nvml(Card(FIRST, [(REMOTE_GPU, SECOND), None, (REMOTE_GPU, SECOND)]), None)
    machine = probe(server, nvml)
    assert machine.gpus == (
        Gpu(FIRST, "NVIDIA H100", 103, f"GPU-{FIRST}", nvlinks=(NvLink(SECOND, 2),)),
        Gpu(SECOND, nvlinks=(NvLink(FIRST, 2),)),
        Gpu(THIRD),
    )
    assert machine.pci_nodes[FIRST].link == PcieLink(5, 8)
    assert nvml.users == 0


def test_without_sysfs_nvml_gives_the_link(tmp_path):
    machine = probe(tmp_path / "absent", Nvml(Card("0000:ab:00.0")))
    assert places(machine, machine.gpus[0]) == ["0000:ab:00.0", 0]
    assert machine.pci_nodes["0000:ab:00.0"].link == PcieLink(4, 4)


def test_nvswitches_need_no_address(server):
    links = [
        *[(REMOTE_SWITCH, "00000000:82:00.0")] * 5,
        (REMOTE_SWITCH, "FFFFFFFF:FF:FF.0"),
        (REMOTE_SWITCH, None),
        (REMOTE_GPU, None),
        (REMOTE_PROCESSOR, "00000007:00:00.0"),
    ]
    gpu = probe(server, Nvml(Card(FIRST, links))).gpus[0]
    assert gpu.nvlinks == (NvLink("", 2, True), NvLink("0000:82:00.0", 5, True))


@pytest.mark.parametrize("how", ["failing", "missing"])
@pytest.mark.parametrize(
    ("function", "kept"),
    [
        ("nvmlInit_v2", ("", 0, 0)),
        ("nvmlShutdown", ("NVIDIA H100", 103, 2)),
        ("nvmlDeviceGetCount_v2", ("", 0, 0)),
        ("nvmlDeviceGetPciInfo_v3", ("", 0, 0)),
        ("nvmlDeviceGetName", ("", 103, 2)),
        ("nvmlDeviceGetCudaComputeCapability", ("NVIDIA H100", 0, 2)),
        ("nvmlDeviceGetNvLinkState", ("NVIDIA H100", 103, 0)),
        ("nvmlDeviceGetNvLinkCapability", ("NVIDIA H100", 103, 2)),
        ("nvmlDeviceGetNvLinkRemoteDeviceType", ("NVIDIA H100", 103, 2)),
        ("nvmlDeviceGetNvLinkRemotePciInfo_v2", ("NVIDIA H100", 103, 1)),
    ],
)
def test_any_call_to_nvml_may_fail(how, function, kept, server):
    card = Card(FIRST, [(REMOTE_GPU, SECOND), (REMOTE_SWITCH, "0000:82:00.0")])
    gpu = probe(server, Nvml(card, **{how: [function]})).gpus[0]
    assert (gpu.name, gpu.sm, len(gpu.nvlinks)) == kept


@pytest.mark.parametrize(
    ("shown", "indices"),
    [
        ([], [None, None, None]),
        ([THIRD, FIRST], [1, None, 0]),
        ([SECOND, SECOND, FIRST], [2, 0, None]),
        (["0000:AB:00.0"], [None, None, None, 0]),
    ],
)
def test_cuda_says_which_gpus_are_visible(shown, indices, server):
    machine = with_cuda_indices(probe(server), visible_gpus(Cuda(*shown)))
    assert [gpu.cuda_index for gpu in machine.gpus] == indices
    assert from_xml(to_xml(machine)) == machine


def test_a_file_gives_the_wiring_and_the_probe_the_devices(server):
    described = from_xml(
        f"""<system><cpu numaid="1">
          <pci busid="ffff:ff:01.0" class="0x060400" link_speed="8 GT/s" link_width="16">
            <pci busid="{FIRST}" link_speed="16 GT/s"/>
            <pci busid="{THIRD}">
              <gpu sm="80" uuid="elsewhere" cuda_index="3"><nvlink count="12"/></gpu>
            </pci>
            <pci busid="0000:07:00.0" class="0x020700"/>
          </pci>
          <pci busid="ffff:ff:02.0"><pci busid="0000:55:00.0" class="0x030200"/></pci>
          <pci busid="0000:56:00.0" class="0x020700"/>
          <pci busid="0000:83:00.0"><nic><net name="ens5" speed="100000"/></nic></pci>
        </cpu></system>"""
    )
    live = probe(server, Nvml(Card(FIRST, [(REMOTE_GPU, SECOND)])))
    machine = Machine.of(loader.load().overlay(described.inventory, live.inventory))
    assert [places(machine, gpu) for gpu in machine.gpus] == [
        [FIRST, "ffff:ff:01.0", 1],
        [SECOND, "0000:04:00.0", "0000:01:00.0", 0],
        [THIRD, "ffff:ff:01.0", 1],
    ]
    assert machine.gpus == (*live.gpus[:2], Gpu(THIRD, sm=80, nvlinks=(NvLink("", 12, True),)))
    assert machine.nics == (live.nics[0], Nic("0000:83:00.0", "eth0", 0, 100_000))
    assert places(machine, machine.nics[0]) == ["0000:07:00.0", "ffff:ff:01.0", 1]
    assert machine.pci_nodes[FIRST].link == PcieLink(4, 8)
    assert machine.numa_nodes == live.numa_nodes
    assert "ffff:ff:02.0" not in machine.pci_nodes


@pytest.fixture
def configure(tmp_path, monkeypatch):
    """A function that sets MYCOLL_TOPO_FILE and NCCL_TOPO_FILE, and returns `this_machine()`."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "good.xml").write_text(machines.pcie_only())
    (tmp_path / "bad.xml").write_text("<system>")

    def configure(ours, nccls):
        monkeypatch.setenv("MYCOLL_TOPO_FILE", ours)
        monkeypatch.setenv("NCCL_TOPO_FILE", nccls)
        return this_machine()

    return configure


@pytest.mark.parametrize(
    ("ours", "nccls", "file"),
    [("good.xml", "bad.xml", "good.xml"), (" ", "good.xml ", "good.xml"), ("", "", "")],
)
def test_our_variable_comes_before_nccls(ours, nccls, file, configure):
    machine = configure(ours, nccls)
    assert (machine.file, machine.is_probed) == (file, True)


def test_an_error_in_our_file_names_the_variable(configure):
    with pytest.raises(TopologyError, match=r"MYCOLL_TOPO_FILE: absent\.xml: No such file"):
        configure("absent.xml", "good.xml")


@pytest.mark.parametrize(
    ("file", "reason"),
    [("absent.xml", " No such file or directory"), ("bad.xml", "1:9: malformed")],
)
def test_an_error_in_nccls_file_is_one_warning(configure, capfd, file, reason):
    machine = configure("", file)
    assert (machine.file, machine.is_probed) == ("", True)
    assert this_machine() == machine
    (warning,) = capfd.readouterr().err.splitlines()
    assert warning.startswith(f"mycoll: ignoring NCCL_TOPO_FILE: {file}:{reason}")


def test_nccls_configuration_may_name_the_file(configure, tmp_path, monkeypatch):
    (tmp_path / "nccl.conf").write_bytes(b"# site\r\nNCCL_TOPO_FILE=good.xml\r\n")
    monkeypatch.setenv("NCCL_CONF_FILE", "nccl.conf")
    assert this_machine().file == "good.xml"


@pytest.mark.parametrize(("default", "file"), [("good.xml", "good.xml"), ("absent.xml", "")])
def test_the_default_file_is_read_if_it_exists(configure, capfd, default, file):
    assert Machine.of(loader.load().this_host(default)).file == file
    assert capfd.readouterr().err == ""


def test_a_file_is_read_once(configure, tmp_path):
    configure("good.xml", "")
    (tmp_path / "good.xml").unlink()
    assert this_machine().file == "good.xml"


@pytest.mark.cuda
def test_the_probe_agrees_with_torch():
    machine = with_cuda_indices(this_machine(), visible_gpus())
    visible = {gpu.cuda_index: gpu for gpu in machine.gpus if gpu.cuda_index is not None}
    assert sorted(visible) == list(range(torch.cuda.device_count()))
    for index, gpu in visible.items():
        expected = torch.cuda.get_device_properties(index)
        address = (expected.pci_domain_id, expected.pci_bus_id, expected.pci_device_id)
        assert gpu.bus_id.startswith("{:04x}:{:02x}:{:02x}.".format(*address))
        assert gpu.sm == 10 * expected.major + expected.minor
        if "MIG" not in expected.name:  # A MIG instance's UUID differs from its GPU's.
            assert gpu.uuid == f"GPU-{expected.uuid}"
