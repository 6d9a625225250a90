"""Hugging Face's Trainer, which runs on accelerate, and Lightning."""

import os
import re
import sys

import pytest

from programs import MYCOLL_RUN, ROOT, assert_all_succeed, output_of, reserved_port, run_ranks

MODEL = "google/bert_uncased_L-2_H-128_A-2"  # 17 MB, Apache 2.0.


@pytest.fixture(scope="module")
def model_folder():
    if folder := os.environ.get("MYCOLL_TEST_MODEL"):
        return folder
    hub = pytest.importorskip("huggingface_hub")
    try:
        return hub.snapshot_download(MODEL, allow_patterns=["*.json", "*.txt", "*.safetensors"])
    except OSError as error:
        pytest.skip(f"cannot download {MODEL}; MYCOLL_TEST_MODEL can name a copy: {error}")


FRAMEWORKS = pytest.mark.parametrize("framework", ["trainer", "accelerate", "lightning"])


def fine_tune(folder, device, model_folder, framework, backend, launcher=()):
    body = f"""
        os.environ.update(RANK=str(rank), NODE_RANK=str(rank), LOCAL_RANK="0", WORLD_SIZE=str(size))
        sys.path.append({str(ROOT / "tests/python/support")!r})
        import fine_tune
        fine_tune.main({framework!r}, {model_folder!r}, device, {backend!r})
    """
    environment = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(reserved_port())}
    environment |= {"OMP_NUM_THREADS": "1"} | (
        {"CUDA_VISIBLE_DEVICES": ""} if device == "cpu" else {}
    )
    assert_all_succeed(run_ranks(body, folder, device, env=environment, prefixes=[launcher] * 2))


@FRAMEWORKS
def test_fine_tuning_matches_one_process(tmp_path, device, model_folder, framework):
    fine_tune(tmp_path, device, model_folder, framework, "mycoll")


@FRAMEWORKS
def test_mycoll_run_takes_over_a_frameworks_own_choice(tmp_path, model_folder, framework):
    fine_tune(tmp_path, "cpu", model_folder, framework, None, launcher=MYCOLL_RUN)


def test_the_example_loads_a_pretrained_model(device, model_folder):
    torchrun = sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"
    example = ROOT / "examples/load_pretrained.py"
    environment = {"CUDA_VISIBLE_DEVICES": ""} if device == "cpu" else {}
    output = output_of(*torchrun, example, "--model", model_folder, env=environment)
    first, second = re.findall(r"rank \d: Paris is the (\w+) of France", output)
    assert first == second
