"""`mycoll topo`, with made-up surveys."""

import argparse
import json
import os
from xml.etree import ElementTree

import pytest

import machines
from mycoll._cli.topo import command
from mycoll._cli.topo.drawing import PATH_COLOURS, to_svg
from mycoll._cli.topo.json_report import to_json
from mycoll._cli.topo.text_report import to_text
from mycoll._topo.probe import from_xml
from mycoll._topo.survey import Path, Survey
from mycoll._topo.xml_writer import to_xml

SVG = "{http://www.w3.org/2000/svg}"


def survey_of(machine):
    """Makes up a survey: GPUs 2n and 2n+1 have NVLink, and all but the last use the first NIC."""
    gpus = list(range(len(machine.gpus)))

    def path(a, b):
        if a == b:
            return Path("same GPU", 0)
        return Path("NVLink", 240) if a // 2 == b // 2 else Path("across sockets", 9.75)

    nic = (machine.nics[0].label, Path("host bridge", 12.5)) if machine.nics else None
    return Survey(
        paths=[[path(a, b) for b in gpus] for a in gpus],
        nics=[None if gpu == gpus[-1] else nic for gpu in gpus],
        rings=[gpus, gpus[::-1], gpus] if gpus else [],
        ring_gigabytes_per_second=30.0,
        trees=[[(gpu - 1) // 2 for gpu in gpus], [gpu - 1 for gpu in gpus]],
    )


def render(renderer, text):
    machine = from_xml(text, "box.xml")
    return renderer(machine, survey_of(machine))


def texts_of(svg):
    return [element.text for element in ElementTree.fromstring(svg).iter(f"{SVG}text")]


@pytest.fixture
def topo(monkeypatch, capsys):
    monkeypatch.setattr(command, "survey", survey_of)
    parser = argparse.ArgumentParser()
    command.add_arguments(parser)

    def topo(*arguments):
        options = parser.parse_args(arguments)
        assert options.run(options) == 0
        return capsys.readouterr().out

    return topo


def test_the_report():
    text = """<system><cpu numaid="0" affinity="10f">
      <pci busid="0000:01:00.0" link_speed="16 GT/s" link_width="16">
        <pci busid="0000:02:00.0" link_speed="16 GT/s" link_width="8">
          <gpu name="A100" sm="80" cuda_index="0"><nvlink target="0000:03:00.0" count="12"/></gpu>
        </pci>
        <pci busid="0000:03:00.0" class="0x030200"/>
      </pci>
      <pci busid="0000:04:00.0" link_speed="8 GT/s" link_width="16"><gpu/></pci>
      <nic><net name="mlx5_0" port="2" speed="2500"/></nic>
    </cpu></system>"""
    assert render(to_text, text).splitlines() == [
        "3 GPUs and 1 NIC, from box.xml",
        "An unknown PCIe generation (?) counts as 3, and an unknown width as 16.",
        "",
        "NUMA node 0  cores 0-3,8",
        "|- PCIe switch   0000:01:00.0  PCIe 4 x16",
        "|  |- GPU 0      0000:02:00.0  PCIe 4 x8   A100, sm_80, cuda:0",
        "|  `- GPU 1      0000:03:00.0  PCIe ? x?",
        "|- GPU 2         0000:04:00.0  PCIe 3 x16",
        "`- NIC mlx5_0:2                            2.5 Gb/s, RDMA",
        "",
        "NVLinks",
        "  GPU 0: 12 to GPU 1",
        "  GPU 1: 12 to GPU 0",
        "",
        "Paths between GPUs, in GB/s",
        "         GPU 0   GPU 1   GPU 2",
        "  GPU 0  -       NV 240  XS 9.8",
        "  GPU 1  NV 240  -       XS 9.8",
        "  GPU 2  XS 9.8  XS 9.8  -",
        "",
        "  NV = NVLink, XS = across sockets",
        "",
        "Each GPU's NIC",
        "  GPU 0  mlx5_0:2  host bridge  12.5 GB/s",
        "  GPU 1  mlx5_0:2  host bridge  12.5 GB/s",
        "  GPU 2  none",
        "",
        "3 rings, 30 GB/s in all",
        "  2 x  0 > 1 > 2 > 0",
        "  1 x  2 > 1 > 0 > 2",
        "",
        "Trees, as parent > children",
        "  0 > 1 2",
        "  0 > 1;  1 > 2",
    ]


def test_interleaved_cores_are_summed_up():
    report = render(to_text, '<system><cpu affinity="55555555,55555555"/></system>')
    assert report.endswith("NUMA node 0  32 cores among 0-62")


def sixty_four_gpus():
    return "<system><cpu>" + '<pci class="0x030200"/>' * 64 + "</cpu></system>"


@pytest.mark.parametrize("describe", [*machines.ALL, sixty_four_gpus])
def test_the_report_fits_a_terminal_and_says_if_nvlinks_are_not_listed(describe):
    report = render(to_text, describe())
    assert max(map(len, report.splitlines())) <= 100
    assert ("The file lists no NVLinks" in report) == ("<nvlink" not in describe())


def test_json():
    report = json.loads(render(to_json, machines.bridged_pairs()))
    assert report["format_version"] == 1
    assert report["gpus"][5] == {
        "bus_id": "0000:62:00.0",
        "numa_node": 1,
        "name": "A100",
        "sm": 80,
        "uuid": None,
        "cuda_index": None,
        "nvlinks": [{"target": "0000:52:00.0", "count": 12, "to_switch": False}],
        "nic": {"name": "mlx5_0", "path": {"kind": "host bridge", "gigabytes_per_second": 12.5}},
    }
    assert report["paths"][2][3] == {"kind": "NVLink", "gigabytes_per_second": 240}
    assert [nic["megabits_per_second"] for nic in report["nics"]] == [200_000] * 2
    assert report["rings"][1] == [7, 6, 5, 4, 3, 2, 1, 0]


@pytest.mark.parametrize(
    ("describe", "boxes", "wires"),
    [(machines.nvswitch_box, 30, 32), (machines.cube_mesh, 18, 16), (machines.pcie_only, 15, 0)],
)
def test_the_drawing_has_every_part_and_no_overlap(describe, boxes, wires):
    svg = ElementTree.fromstring(render(to_svg, describe()))
    colours = [path.get("stroke") for path in svg.iter(f"{SVG}path")]
    assert colours.count(PATH_COLOURS["across sockets"]) == 8
    assert colours.count(PATH_COLOURS["NVLink"]) == wires + 8

    sides = ("x", "y", "width", "height")
    page, *drawn = ([float(box.get(side, 0)) for side in sides] for box in svg.iter(f"{SVG}rect"))
    assert len(drawn) == boxes
    for x, y, width, height in drawn:
        assert x + width < page[2]
        assert y + height < page[3]
        assert sum(x <= other[0] < x + width and y <= other[1] < y + height for other in drawn) == 1


def test_text_from_a_file_stays_text():
    name = "&lt;script>&quot;&amp;&#10;&#155;2J&#x202e;\xe9"
    machine = from_xml(machines.pcie_only().replace("eth0", name), "\x1b[2J<b>")
    shown = '<script>"&??2J?\xe9'
    survey = survey_of(machine)
    assert to_text(machine, survey).replace("\n", "").isprintable()
    assert f"NIC {shown} at 0000:13:00.0" in texts_of(to_svg(machine, survey))
    assert json.loads(to_json(machine, survey))["file"] == "?[2J<b>"
    assert from_xml(to_xml(machine)).nics[0].name == shown


def test_a_machine_without_gpus():
    text = '<system><cpu numaid="-1"><nic><net name="eth0"/></nic></cpu></system>'
    lines = ["0 GPUs and 1 NIC, from box.xml", "", "NUMA node unknown", "`- NIC eth0"]
    assert render(to_text, text).splitlines() == lines
    assert texts_of(render(to_svg, text)) == [lines[0], "NIC eth0", lines[2]]
    assert texts_of(render(to_svg, "<system/>")) == ["0 GPUs and 0 NICs, from box.xml"]
    assert json.loads(render(to_json, text))["gpus"] == []


def test_a_file_is_described_alone(topo, tmp_path, monkeypatch):
    monkeypatch.setattr(command, "this_machine", lambda: pytest.fail("the machine was probed"))
    file = tmp_path / "box.xml"
    file.write_text(machines.nvswitch_box())
    assert "  GPU 7: 5 + 5 + 4 + 4 to NVSwitches\n" in topo(f"--file={file}")
    assert json.loads(topo(f"--file={file}", "--json"))["probed"] is False
    assert "40 links from 8 GPUs" in texts_of(topo(f"--file={file}", "--svg"))
    assert from_xml(topo(f"--file={file}", "--xml")) == from_xml(machines.nvswitch_box())


def test_this_machine_is_shown_with_cudas_indices(topo, monkeypatch):
    monkeypatch.setattr(command, "visible_gpus", lambda: {"abcd:01:00.0": 5})
    report = json.loads(topo("--json"))
    assert report["probed"] is True
    assert report["gpus"][-1]["cuda_index"] == 5
    cores = {core for node in report["numa_nodes"] for core in node["cores"]}
    assert cores >= os.sched_getaffinity(0)
