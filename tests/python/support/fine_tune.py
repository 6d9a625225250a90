"""Fine-tunes a pretrained model through a framework, and compares that with a plain loop.

Each step sees all sentences, shared among the ranks, so their order does not matter.
"""

import os

import torch
import torch.distributed as dist
import transformers

import mycoll
from training import assert_similar_updates

SENTENCES = {
    "A warm and funny film.": 1,
    "The plot goes nowhere.": 0,
    "I enjoyed every minute.": 1,
    "Dull from start to finish.": 0,
}
STEPS, RATE = 4, 0.02
RANKS = int(os.environ["WORLD_SIZE"])


def load_model(folder):
    torch.manual_seed(0)
    return transformers.BertForSequenceClassification.from_pretrained(
        folder, hidden_dropout_prob=0, attention_probs_dropout_prob=0
    )


def load_rows(folder):
    tokenizer = transformers.BertTokenizer.from_pretrained(folder)
    batch = tokenizer(list(SENTENCES), padding=True, return_tensors="pt")
    batch["labels"] = torch.tensor(list(SENTENCES.values()))
    return [{name: rows[i] for name, rows in batch.items()} for i in range(len(SENTENCES))]


def with_trainer(model, rows, device, backend):
    if backend:
        dist.init_process_group(backend)
    arguments = transformers.TrainingArguments(
        per_device_train_batch_size=len(rows) // RANKS,
        max_steps=STEPS,
        learning_rate=RATE,
        optim="sgd",
        lr_scheduler_type="constant",
        max_grad_norm=0,
        average_tokens_across_devices=False,  # This model's loss is a mean already.
        save_strategy="no",
        use_cpu=device == "cpu",
    )
    transformers.Trainer(model, arguments, train_dataset=rows).train()


def with_accelerate(model, rows, device, backend):
    import accelerate

    if backend:
        dist.init_process_group(backend)
    accelerator = accelerate.Accelerator(cpu=device == "cpu")
    loader = torch.utils.data.DataLoader(rows, len(rows) // RANKS)
    optimizer = torch.optim.SGD(model.parameters(), RATE)
    model, optimizer, loader = accelerator.prepare(model, optimizer, loader)
    for _ in range(STEPS):
        for batch in loader:
            optimizer.zero_grad()
            accelerator.backward(model(**batch).loss)
            optimizer.step()


def with_lightning(model, rows, device, backend):
    import lightning
    from lightning.pytorch.strategies import DDPStrategy

    class Classifier(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = model.train()

        def training_step(self, batch):
            return self.model(**batch).loss

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), RATE)

    # Each rank poses as a node, because Lightning does not let those of a node share a GPU.
    lightning.Trainer(
        strategy=DDPStrategy(process_group_backend=backend),
        accelerator=device,
        devices=1,
        num_nodes=RANKS,
        max_steps=STEPS,
        barebones=True,
    ).fit(Classifier(), torch.utils.data.DataLoader(rows, len(rows) // RANKS))


def alone(model, rows):
    optimizer = torch.optim.SGD(model.parameters(), RATE)
    for _ in range(STEPS):
        optimizer.zero_grad()
        model(**torch.utils.data.default_collate(rows)).loss.backward()
        optimizer.step()
    return model


def main(framework, folder, device, backend):
    """With None for `backend`, the framework makes the group, and so chooses Gloo."""
    model, rows = load_model(folder), load_rows(folder)
    train = {"trainer": with_trainer, "accelerate": with_accelerate, "lightning": with_lightning}
    train[framework](model, rows, device, backend)
    assert (dist.get_backend(), dist.get_world_size()) == (backend or "gloo", RANKS)
    assert mycoll.stats().calls >= STEPS
    assert_similar_updates(model.cpu(), alone(load_model(folder), rows), load_model(folder), 0.01)
