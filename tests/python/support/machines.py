"""Machines with 8 GPUs on two sockets, as topology XML. GPUs 0 to 3 are on the first socket."""

GPUS = range(8)
SPEEDS = {3: "8.0 GT/s PCIe", 4: "16.0 GT/s PCIe", 5: "32.0 GT/s PCIe"}
NVSWITCHES = {"0000:05:00.0": 5, "0000:06:00.0": 5, "0000:07:00.0": 4, "0000:08:00.0": 4}

# Two fully connected quads, joined corner to corner. The doubled edges form a ring, as do the rest.
CUBE_MESH = {
    **dict.fromkeys([(0, 3), (2, 3), (1, 2), (1, 5), (5, 6), (6, 7), (4, 7), (0, 4)], 2),
    **dict.fromkeys([(0, 1), (1, 3), (3, 7), (5, 7), (4, 5), (4, 6), (2, 6), (0, 2)], 1),
}


def nvswitch_box():
    """H100s with 18 links each over four switches, and a 400 Gb/s NIC beside each."""
    links = [_nvlink(target, count, "0x068000") for target, count in NVSWITCHES.items()]
    return _system(
        [_switch(n, 5, _gpu(n, 5, "H100", 90, links), _nic(n, 5, f"mlx5_{n}", 400)) for n in GPUS]
    )


def cube_mesh():
    """V100s with 6 links each. Each pair shares a PCIe switch with a 100 Gb/s NIC."""
    gpus = [_gpu(n, 3, "V100", 70, _direct_links(n, CUBE_MESH)) for n in GPUS]
    return _system(
        [_switch(n, 3, *gpus[n : n + 2], _nic(n, 3, f"mlx5_{n // 2}", 100)) for n in GPUS[::2]]
    )


def bridged_pairs():
    """A100s on PCIe 4 without switches, 12 links within each pair, and a 200 Gb/s NIC a socket."""
    bridges = {(n, n + 1): 12 for n in GPUS[::2]}
    gpus = [_gpu(n, 4, "A100", 80, _direct_links(n, bridges)) for n in GPUS]
    return _system([*gpus[:4], _nic(0, 4, "mlx5_0", 200), *gpus[4:], _nic(4, 4, "mlx5_1", 200)])


def pcie_only():
    """L40s on PCIe 4, two to a switch, and one 25 Gb/s Ethernet card on the first socket."""
    switches = [_switch(n, 4, _gpu(n, 4, "L40", 89), _gpu(n + 1, 4, "L40", 89)) for n in GPUS[::2]]
    switches[0] += _nic(0, 4, "eth0", 25, port=0)
    return _system(switches)


ALL = (nvswitch_box, cube_mesh, bridged_pairs, pcie_only)


def gpu_bus_id(number):
    return _bus_id(number, 2)


def _bus_id(number, offset):
    return f"0000:{0x10 * (number + 1) + offset:02x}:00.0"


def _system(branches):
    """Each socket has 32 cores and half of the branches."""
    half = len(branches) // 2
    return "\n".join(
        [
            '<system version="1">',
            '<cpu numaid="0" affinity="00000000,ffffffff">',
            *branches[:half],
            "</cpu>",
            '<cpu numaid="1" affinity="ffffffff,00000000">',
            *branches[half:],
            "</cpu>",
            "</system>\n",
        ]
    )


def _pci(bus_id, pci_class, generation, *children):
    link = f'link_speed="{SPEEDS[generation]}" link_width="16"'
    return "\n".join([f'<pci busid="{bus_id}" class="{pci_class}" {link}>', *children, "</pci>"])


def _switch(number, generation, *children):
    return _pci(_bus_id(number, 0), "0x060400", generation, *children)


def _gpu(number, generation, name, sm, links=()):
    start = f'<gpu dev="{number}" sm="{sm}" name="{name}">'
    return _pci(gpu_bus_id(number), "0x030200", generation, start, *links, "</gpu>")


def _nic(number, generation, name, gigabits, port=1):
    net = f'<nic><net name="{name}" port="{port}" speed="{gigabits * 1000}"/></nic>'
    return _pci(_bus_id(number, 3), "0x020700" if port else "0x020000", generation, net)


def _nvlink(target, count, target_class):
    return f'<nvlink target="{target}" count="{count}" tclass="{target_class}"/>'


def _direct_links(number, counts):
    return [
        _nvlink(gpu_bus_id(sum(pair) - number), count, "0x030200")
        for pair, count in counts.items()
        if number in pair
    ]
