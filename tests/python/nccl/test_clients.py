"""Programs that were written for NCCL, unchanged under `mycoll run`."""

import importlib.util
import re
import sys

import pytest

from build_support.toolkit import find as find_toolkit
from programs import (
    MYCOLL_RUN,
    NVIDIA_PACKAGES,
    ROOT,
    assert_all_succeed,
    needs_libnccl,
    output_of,
    reserved_port,
    run,
    run_ranks,
)

pytestmark = [needs_libnccl, pytest.mark.device("cuda")]

TOOK_OVER = "mycoll: took over this job's NCCL calls\n"
ENVIRONMENT = {
    "MYCOLL_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    "NCCL_MULTI_RANK_GPU_ENABLE": "1",
}


def needs(module):
    return pytest.mark.skipif(not importlib.util.find_spec(module), reason=f"needs {module}")


def run_two_ranks(body, folder, env=None):
    results = run_ranks(
        body, folder, "cuda", prefixes=[MYCOLL_RUN] * 2, env=ENVIRONMENT | (env or {})
    )
    assert_all_succeed(results)
    assert [output.count(TOOK_OVER) for _, output in results] == [1, 0]


def test_a_c_client_gets_nccls_results_and_codes(tmp_path, device):
    nccl = NVIDIA_PACKAGES / "nccl"
    toolkit = find_toolkit(driver=None).nvcc.resolve().parents[1]
    output_of(
        *(
            "c++",
            "-std=c++20",
            "-O1",
            ROOT / "tests/cpp/support/nccl_client.cc",
            "-o",
            tmp_path / "client",
        ),
        *(f"-I{nccl}/include", f"-I{toolkit}/include", f"-L{toolkit}/lib64", "-lcudart_static"),
        *(f"{nccl}/lib/libnccl.so.2", f"-Wl,-rpath,{nccl}/lib"),
    )
    ours = run(*MYCOLL_RUN, tmp_path / "client", env=ENVIRONMENT)
    assert (ours.returncode, ours.stderr.count(TOOK_OVER)) == (0, 1), ours.stdout + ours.stderr
    theirs = run(tmp_path / "client", env=ENVIRONMENT | {"NCCL_DEBUG": "NONE"})
    if "Duplicate GPU" in theirs.stdout or "FAILED: ncclCommInitAll" in theirs.stdout:
        pytest.skip("this NCCL refuses ranks that share a GPU; preload version 2.30 or later")
    assert ours.stdout == theirs.stdout


@pytest.mark.parametrize("is_bound", [False, True])
def test_torchs_nccl_backend(tmp_path, device, is_bound):
    body = f"""
        sys.path += {sys.path!r}
        import mycoll
        from torch.distributed.fsdp import fully_shard
        from scenario import COLLECTIVES, Scenario
        from training import assert_same_weights, make_model, train
        from test_model_parallel import test_1f1b_pipeline
        from world import Rank, device_for
        me = Rank(rank, size, device_for(device, rank))
        bound = me.device if {is_bound} else None
        dist.init_process_group("nccl", store, world_size=size, rank=rank, device_id=bound)
        alone = train(make_model(me.device), me.device)
        model = make_model(me.device)
        train(torch.nn.parallel.DistributedDataParallel(model), me.device, me.share)
        assert_same_weights(model, alone)
        assert_same_weights(train(fully_shard(make_model(me.device)), me.device, me.share), alone)
        test_1f1b_pipeline(me)
        assert dist.get_backend() == "nccl"
        assert mycoll.stats().calls > 10
        group = dist.new_group([0, 1])
        for seed, collective in enumerate(2 * COLLECTIVES):
            Scenario(collective, count=30_001, is_async=seed % 2 == 1, seed=seed).check(me, group)
        assert mycoll.history(group)[-1].bytes > 0
        dist.destroy_process_group()
    """
    run_two_ranks(
        f"\n        sys.path.append({str(ROOT / 'tests/python/training')!r})" + body, tmp_path
    )


def test_two_hosts_of_two_go_on_through_resets_in_calls_and_graphs(tmp_path, device):
    body = f"""
        sys.path += {sys.path!r}
        import mycoll
        from resets import reset_connections
        from scenario import COLLECTIVES, Scenario
        from world import Rank, device_for
        os.environ["MYCOLL_HOSTID"] = "aabb"[rank]
        me = Rank(rank, size, device_for(device, rank))
        dist.init_process_group("nccl", store, world_size=size, rank=rank, device_id=me.device)
        dist.all_reduce(total := torch.ones(300_000, device=device))
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), capture_error_mode="thread_local"):
            dist.all_reduce(total.fill_(rank))
        for seed, collective in enumerate(COLLECTIVES):
            graph.replay()
            if seed % size == rank:
                reset_connections()
            assert total.unique().tolist() == [6]
            Scenario(collective, count=30_001, seed=seed).check(me)
        assert mycoll.stats().outages > 0
        dist.barrier()
        del graph
        dist.destroy_process_group()
    """
    env = ENVIRONMENT | {"NCCL_IB_DISABLE": "1"}
    assert_all_succeed(run_ranks(body, tmp_path, device, 4, prefixes=[MYCOLL_RUN] * 4, env=env))


@pytest.mark.parametrize(
    ("call", "report"),
    [
        (
            "dist.all_reduce(torch.ones(1000 + rank, device=device))",
            "ranks disagree on CUDA call 2",
        ),
        ("time.sleep(9) if rank else dist.all_reduce(x)", "timeout of 6 s waiting for rank 1"),
    ],
)
def test_a_fault_is_named_and_holds_the_stream_until_torch_aborts(tmp_path, device, call, report):
    body = f"""
        join("nccl")
        x = torch.ones(1, device=device)
        dist.barrier(dist.new_group(backend="gloo"))  # Start-up must keep the timeout too.
        dist.all_reduce(x)
        torch.cuda.synchronize()
        {call}
        time.sleep(9 if rank == 0 else 3)
        assert rank == 1 or not torch.cuda.current_stream().query()
        try:
            dist.all_reduce(x)
        except dist.DistBackendError as error:
            print("raised:", " ".join(str(error).split()))
        dist.distributed_c10d._abort_process_group()
        torch.cuda.synchronize()
    """
    settings = {"MYCOLL_NCCL_TIMEOUT": "6", "TORCH_NCCL_ASYNC_ERROR_HANDLING": "0"}
    # Or torch lingers: for a minute at a fault, and for eight at exit if it has dumped its records.
    settings |= {"TORCH_NCCL_WAIT_TIMEOUT_DUMP_MILSEC": "100", "TORCH_NCCL_DUMP_ON_TIMEOUT": "0"}
    results = run_ranks(
        body, tmp_path, device, prefixes=[MYCOLL_RUN] * 2, env=ENVIRONMENT | settings
    )
    assert_all_succeed(results)
    assert all(re.search(f"raised: .*{report}", output) for _, output in results), results


def test_hugging_faces_trainer_from_its_command_line(tmp_path, device):
    (script := tmp_path / "train.py").write_text("""if True:
        import torch, transformers
        parser = transformers.HfArgumentParser(transformers.TrainingArguments)
        [arguments] = parser.parse_args_into_dataclasses()
        config = transformers.GPT2Config(vocab_size=32, n_embd=32, n_layer=2, n_head=2)
        rows = [dict.fromkeys(["input_ids", "labels"], torch.arange(i, i + 16)) for i in range(16)]
        model = transformers.GPT2LMHeadModel(config)
        assert transformers.Trainer(model, arguments, train_dataset=rows).train().training_loss < 3
        sums = [None, None]
        torch.distributed.all_gather_object(sums, sum(p.sum().item() for p in model.parameters()))
        assert (sums[0], torch.distributed.get_backend()) == (sums[1], "nccl")
        """)
    options = ["--max_steps=40", "--learning_rate=0.01", "--save_strategy=no", "--output_dir=out"]
    # Each rank poses as a node, because the Trainer gives those of a node a GPU each.
    body = f"""
        os.environ |= dict(RANK=str(rank), WORLD_SIZE="2", LOCAL_RANK="0", LOCAL_WORLD_SIZE="1")
        os.execv(sys.executable, [sys.executable, {str(script)!r}, *{options!r}])
    """
    run_two_ranks(body, tmp_path, {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(reserved_port())})


@needs("jax")
def test_jax_with_sharded_training(tmp_path, device):
    body = f"""
        import jax, numpy
        from jax.sharding import Mesh, NamedSharding, PartitionSpec
        gpu, address = torch.cuda.current_device(), "127.0.0.1:{reserved_port()}"
        jax.distributed.initialize(address, size, rank, [gpu], coordinator_bind_address=address)
        mesh = Mesh(jax.devices(), "data")
        def sharded(array):
            sharding = NamedSharding(mesh, PartitionSpec("data"))
            return jax.make_array_from_callback(array.shape, sharding, lambda index: array[index])
        x = numpy.random.default_rng(0).normal(size=(64, 8)).astype("float32")
        y = sharded(x @ numpy.arange(8, dtype="float32"))
        weights = sharded(numpy.zeros(8, "float32"))
        def loss(weights, x, y):
            return ((x @ weights - y) ** 2).mean()
        step = jax.jit(lambda weights, x, y: weights - 0.2 * jax.grad(loss)(weights, x, y))
        for _ in range(60):
            weights = step(weights, sharded(x), y)
        assert jax.jit(loss)(weights, sharded(x), y).item() < 1e-2
    """
    run_two_ranks(body, tmp_path, {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"})


@needs("cupy")
def test_cupy_with_all_ranks_in_one_thread(device):
    program = """if True:
        import cupy
        from cupy.cuda import nccl
        comms = nccl.NcclCommunicator.initAll([0, 0])
        streams = [cupy.cuda.Stream(non_blocking=True) for _ in comms]
        arrays = [cupy.full(1000, rank + 1, "float32") for rank in range(2)]
        cupy.cuda.Device().synchronize()
        nccl.groupStart()
        for comm, array, stream in zip(comms, arrays, streams):
            at = array.data.ptr
            comm.allReduce(at, at, array.size, nccl.NCCL_FLOAT32, nccl.NCCL_SUM, stream.ptr)
        nccl.groupEnd()
        cupy.cuda.Device().synchronize()
        assert [set(array.tolist()) for array in arrays] == [{3}, {3}]
    """
    assert TOOK_OVER in output_of(*MYCOLL_RUN, sys.executable, "-c", program, env=ENVIRONMENT)


@needs("cupy")
def test_cupy_with_a_process_each(tmp_path, device):
    body = """
        import cupy
        from cupy.cuda import nccl
        join("gloo")
        dist.broadcast_object_list(shared := [nccl.get_unique_id()])
        cupy.cuda.Device(torch.cuda.current_device()).use()
        comm = nccl.NcclCommunicator(size, shared[0], rank)
        own, total = cupy.full(1000, rank + 1, "float32"), cupy.zeros(1000, "float32")
        comm.allReduce(own.data.ptr, total.data.ptr, 1000, nccl.NCCL_FLOAT32, nccl.NCCL_SUM, 0)
        assert set(total.tolist()) == {3}
    """
    run_two_ranks(body, tmp_path)
