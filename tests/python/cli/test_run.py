"""`mycoll run`, on programs that know nothing of mycoll."""

import os
import re
import signal
import subprocess
import sys

import pytest

from _mycoll_command import LIBNCCL
from programs import MYCOLL_RUN, assert_all_succeed, needs_libnccl, output_of, run, run_ranks

TOOK_OVER = 'mycoll: took over this job\'s "gloo" groups\n'
CPU_ONLY = {"CUDA_VISIBLE_DEVICES": ""}


def run_two_ranks(body, folder, env=None):
    results = run_ranks(body, folder, prefixes=[MYCOLL_RUN] * 2, env=CPU_ONLY | (env or {}))
    assert_all_succeed(results)
    return [output for _, output in results]


@pytest.mark.parametrize(
    "launcher", [MYCOLL_RUN, (*MYCOLL_RUN, "--"), (sys.executable, "-m", "mycoll", "run")]
)
def test_arguments_pass_through(launcher):
    arguments = ["--help", "--", "", "a b", "$HOME", "*", "-x", "run", "é"]
    assert output_of(*launcher, "printf", "[%s]", *arguments) == "[{}]".format("][".join(arguments))


def test_the_command_gets_the_process_as_it_was():
    """Its parent, signals, cores, descriptors and environment, which Python or torch may change."""
    show = "grep -E '^(Sig[IB]|Cpus_allowed)' /proc/self/status; ls /proc/self/fd; env; echo $PPID"
    environment = {"PATH": os.environ["PATH"], "OMP_PROC_BIND": "true", "ODD": "a=\udcff"}
    plain, wrapped = (
        set(subprocess.check_output([*launcher, "sh", "-c", show], env=environment).splitlines())
        for launcher in ((), MYCOLL_RUN)
    )
    preload = {b"LD_PRELOAD=" + bytes(LIBNCCL)} if LIBNCCL.exists() else set()
    assert wrapped ^ plain == {b"_MYCOLL_RUN=1", *preload}


@needs_libnccl
def test_other_preloaded_libraries_stay_but_another_nccl_goes():
    given = {"LD_PRELOAD": f"libm.so.6 {LIBNCCL}:libdl.so.2"}
    shown = output_of(*MYCOLL_RUN, *MYCOLL_RUN, "printenv", "LD_PRELOAD", env=given)
    assert shown == f"libm.so.6:libdl.so.2:{LIBNCCL}\n"
    assert output_of(MYCOLL_RUN[0], "libnccl") == f"{LIBNCCL}\n"


@pytest.mark.parametrize(("script", "status"), [("exit 42", 42), ("kill $$", -signal.SIGTERM)])
def test_the_exit_status_passes_through(script, status):
    assert run(*MYCOLL_RUN, "sh", "-c", script).returncode == status


@pytest.mark.parametrize(
    ("command", "status", "message"),
    [
        (["no-such-program"], 127, "cannot run 'no-such-program': No such file"),
        ([os.devnull], 126, "Permission denied"),
        ([""], 127, "cannot run ''"),
        ([], 2, "required: COMMAND"),
    ],
)
def test_a_command_that_cannot_start(command, status, message):
    result = run(*MYCOLL_RUN, *command)
    assert (result.returncode, message in result.stderr) == (status, True), result.stderr


def test_a_script_needs_no_first_line(tmp_path):
    (script := tmp_path / "job").write_text('echo "$1 $_MYCOLL_RUN"')
    script.chmod(0o755)
    assert output_of(*MYCOLL_RUN, script, "a b") == "a b 1\n"


def test_it_says_when_torch_will_not_load_mycoll():
    output = output_of(*MYCOLL_RUN, "true", env={"TORCH_DEVICE_BACKEND_AUTOLOAD": "0"})
    assert re.fullmatch(r"mycoll: .*TORCH_DEVICE_BACKEND_AUTOLOAD.*\n", output)


def test_a_gloo_script_trains_alike_under_torchrun(tmp_path):
    (script := tmp_path / "train.py").write_text("""if True:
        import sys, torch, torch.distributed as dist
        dist.init_process_group("gloo")
        torch.manual_seed(dist.get_rank())
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 8))
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for _ in range(5):
            optimizer.zero_grad()
            model(torch.randn(4, 8)).square().mean().backward()
            optimizer.step()
        dist.monitored_barrier()
        if dist.get_rank() == 0:
            print(dist.get_backend(), model.module.bias.tolist())
            print("mycoll ran:", "memfd:mycoll" in open("/proc/self/maps").read())
        dist.destroy_process_group()
        """)
    torchrun = sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"
    plain, wrapped = (
        run(*launcher, *torchrun, script, env=CPU_ONLY) for launcher in ((), MYCOLL_RUN)
    )
    assert (plain.returncode, wrapped.returncode) == (0, 0), plain.stderr + wrapped.stderr
    assert plain.stdout.endswith("mycoll ran: False\n")
    assert wrapped.stdout == plain.stdout.replace("False", "True")
    assert ("mycoll" in plain.stderr, wrapped.stderr.count(TOOK_OVER)) == (False, 1)


SHOW_NAMES = """
    import mycoll
    from torch.distributed.device_mesh import init_device_mesh
    def show(group):
        x = torch.ones(3)
        torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(3, 3), process_group=group)
        dist.all_reduce(x, group=group)
        assert x.tolist() == [dist.get_world_size(group)] * 3
        print("names:", dist.get_backend(group), dist.get_backend_config(group))
        if "_MYCOLL_RUN" in os.environ:
            assert group.name() == group._get_backend_name() == "gloo"
            assert mycoll.history(group)[-1].name == "all_reduce"
            assert mycoll.stats(group).calls > 1
    for number, backend in enumerate(["gloo", "GLOO", "cpu:gloo", "cpu:gloo,cuda:gloo", None]):
        dist.init_process_group(backend, f"{store}{number}", world_size=size, rank=rank)
        show(dist.group.WORLD)
        show(dist.new_group())
        show(dist.new_group(backend="gloo"))
        show(dist.new_subgroups(1)[0])
        show(init_device_mesh("cpu", (1, 2)).get_group(1))
        dist.destroy_process_group()
"""


def test_groups_have_the_names_that_they_have_on_gloo(tmp_path):
    for folder in "plain", "wrapped":
        (tmp_path / folder).mkdir()
    plain = run_ranks(SHOW_NAMES, tmp_path / "plain", env=CPU_ONLY)
    assert_all_succeed(plain)
    wrapped = run_two_ranks(SHOW_NAMES, tmp_path / "wrapped")
    expected = re.findall("names: .*", plain[0][1])
    assert len(expected) == 25
    assert [re.findall("names: .*", output) for output in wrapped] == [expected] * 2
    assert [output.count(TOOK_OVER) for output in wrapped] == [1, 0]


def test_other_backends_stay_and_it_says_so(tmp_path):
    body = """
        from torch.testing._internal.distributed.fake_pg import FakeStore
        dist.init_process_group("fake", store=FakeStore(), world_size=size, rank=rank)
        dist.new_group()
        assert "memfd:mycoll" not in open("/proc/self/maps").read()
    """
    outputs = run_two_ranks(body, tmp_path)
    assert [output.count('mycoll: "fake" groups stay') for output in outputs] == [1, 0]


@pytest.mark.parametrize("backend", ["cpu:gloo,cuda:fake", "cuda:fake,cpu:gloo"])
def test_gloo_stays_beside_another_third_party_backend(tmp_path, backend):
    body = f"""
        import torch.testing._internal.distributed.fake_pg
        join({backend!r})
        dist.all_reduce(x := torch.ones(1))
        assert x.item() == 2
        assert isinstance(dist.group.WORLD._get_backend(x.device), dist.ProcessGroupGloo)
    """
    output, _ = run_two_ranks(body, tmp_path)
    assert (f'"{backend}" keeps Gloo' in output, TOOK_OVER in output) == (True, False)


def test_torchs_own_special_cases_for_gloo_apply(tmp_path):
    body = """
        from torch.distributed._shard import sharded_tensor, sharding_spec
        join("gloo")
        on_rank_0 = sharding_spec.ChunkShardingSpec(0, ["rank:0/cpu"])
        assert sharded_tensor.ones(on_rank_0, 4, 2).device.type == "cpu"
        dist.barrier()
        dist.distributed_c10d._set_pg_timeout(timedelta(seconds=0.5))
        time.sleep(3 * rank)
        try:
            dist.barrier()
        except dist.DistBackendError as error:
            print(error)
    """
    assert "timeout of 0.5 s" in run_two_ranks(body, tmp_path)[0]


def test_gloos_choice_of_interface_holds(tmp_path):
    body = """
        os.environ |= {"MYCOLL_HOSTID": str(rank), "NCCL_SOCKET_IFNAME": "absent0"}
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        join("gloo")
        dist.barrier()
        os.environ["GLOO_SOCKET_IFNAME"] = "l"  # Gloo takes whole names only.
        try:
            dist.new_group()
        except dist.DistBackendError as error:
            print(error)
    """
    assert all("GLOO_SOCKET_IFNAME=l" in output for output in run_two_ranks(body, tmp_path))
