"""Loads a pretrained BERT on every rank with one read of its weights, and checks what it predicts.

pip install transformers
torchrun --standalone --nproc-per-node 2 examples/load_pretrained.py
"""

import argparse
import os
from pathlib import Path

import torch
import torch.distributed as dist
from huggingface_hub import snapshot_download
from transformers import AutoTokenizer, BertConfig, BertForMaskedLM

import mycoll

SENTENCE = "Paris is the [MASK] of France."


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--model", default="google-bert/bert-base-uncased", help="on the Hub, or a folder"
    )
    name = parser.parse_args().model

    device = torch.device("cpu")
    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
        torch.cuda.set_device(device)
    dist.init_process_group("mycoll")

    # Only rank 0 downloads the weights. Ranks that do not see them get them from those that do.
    patterns = ["*.json", "*.txt", *(["*.safetensors"] if dist.get_rank() == 0 else [])]
    folder = name if Path(name).is_dir() else snapshot_download(name, allow_patterns=patterns)
    dist.barrier()
    weights = mycoll.load_file(folder, device)
    config = BertConfig.from_pretrained(folder)
    model = BertForMaskedLM.from_pretrained(None, config=config, state_dict=weights).to(device)

    tokenizer = AutoTokenizer.from_pretrained(folder)
    tokens = tokenizer(SENTENCE, return_tensors="pt").to(device)
    is_mask = tokens.input_ids == tokenizer.mask_token_id
    with torch.no_grad():
        logits = model(**tokens).logits[is_mask]
        # Every rank must predict what the model does when transformers loads it by itself.
        expected = torch.empty_like(logits)
        if dist.get_rank() == 0:
            expected = BertForMaskedLM.from_pretrained(folder).to(device)(**tokens).logits[is_mask]
    dist.broadcast(expected, 0)
    torch.testing.assert_close(logits, expected)
    word = str(tokenizer.decode(logits.argmax()))
    print(f"rank {dist.get_rank()}: {SENTENCE.replace('[MASK]', word)}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
