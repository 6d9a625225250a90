"""A rank that runs out of threads, descriptors or memory gets a result, or is named in an error."""

import os

import pytest

from programs import assert_all_succeed, run_ranks


def test_running_out_of_descriptors_at_any_step_names_the_rank(tmp_path):
    body = """
        import resource
        from contextlib import suppress

        join()
        peers = dist.TCPStore("127.0.0.1", 0, is_master=True) if rank == 0 else None
        dist.broadcast_object_list(port := [peers and peers.port])
        peers = peers or dist.TCPStore("127.0.0.1", port[0])
        dist.destroy_process_group()
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))

        outcomes = []
        while not outcomes or outcomes[-1] != "works":
            held, spare = [], len(outcomes)
            with suppress(OSError):
                while rank == 1:
                    held.append(os.dup(2))
            for descriptor in held[:spare]:
                os.close(descriptor)
            store = dist.PrefixStore(str(spare), peers)
            try:
                dist.init_process_group("mycoll", store=store, rank=rank, world_size=2,
                                        timeout=timedelta(seconds=20))
                dist.all_reduce(torch.ones(1))
                outcomes.append("works")
            except dist.DistBackendError as error:
                outcomes.append(str(error))
                assert "rank 1" in str(error) and "timeout" not in str(error), (spare, error)
            for descriptor in held[spare:]:
                os.close(descriptor)
            if dist.is_initialized():
                dist.destroy_process_group()
            store.set(f"done {rank}", "")
            store.wait(["done 0", "done 1"])
        assert len(outcomes) > 3, outcomes
        time.sleep(0.3 * (rank == 0))
    """
    assert_all_succeed(run_ranks(body, tmp_path))


@pytest.mark.skipif(os.getuid() != 0, reason="only root can become a user without threads")
def test_futures_complete_when_no_more_threads_can_start(tmp_path):
    body = """
        import resource

        join()
        time.sleep(1.5)  # For idle threads to end.
        resource.setrlimit(resource.RLIMIT_NPROC, (1, 1))
        os.setuid(54321)
        time.sleep(0.2 * rank)
        future = dist.all_reduce(torch.ones(1 << 22), async_op=True).get_future()
        assert future.then(lambda done: done.value()[0][0].item()).wait() == 2
    """
    assert_all_succeed(run_ranks(body, tmp_path, env={"OMP_NUM_THREADS": "1"}))


def test_running_out_of_memory_names_the_rank(tmp_path):
    body = """
        import resource

        join()
        try:
            if rank == 0:
                dist.send(torch.empty(200_000_000), 1, tag=1)
            else:
                used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
                resource.setrlimit(resource.RLIMIT_AS, (used + (300 << 20), resource.RLIM_INFINITY))
                dist.recv(torch.empty(1), 0, tag=2)
            sys.exit("there was no error")
        except dist.DistBackendError as error:
            assert "rank 1: out of memory" in str(error), error
    """
    # The flight recorder's dump would run out of memory too.
    assert_all_succeed(run_ranks(body, tmp_path, env={"TORCH_FR_BUFFER_SIZE": "0"}))
