"""A tiny Llama under Hugging Face's Trainer, Accelerate or Lightning. Rank 1's later batches come 300 ms late."""

import os
import sys
import time

import torch
from transformers import LlamaConfig, LlamaForCausalLM

STEPS, ACCUMULATE, BATCH, FIRST_LATE_STEP = 13, 2, 3, 8
RANK = int(os.environ["RANK"])

torch.manual_seed(0)
sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2, "vocab_size": 64}
llama = LlamaForCausalLM(LlamaConfig(num_hidden_layers=1, **sizes))
samples = [{"input_ids": tokens, "labels": tokens} for tokens in torch.randint(64, (STEPS * ACCUMULATE * BATCH * 2, 8))]
calls = []


def be_late(_module, _inputs):
    step, micro_batch = divmod(len(calls), ACCUMULATE)
    calls.append(None)
    if RANK == 1 and step >= FIRST_LATE_STEP and micro_batch == ACCUMULATE - 1:
        time.sleep(0.3)


llama.register_forward_pre_hook(be_late)


def trainer():
    from transformers import PrinterCallback, Trainer, TrainingArguments

    sizes = {"per_device_train_batch_size": BATCH, "gradient_accumulation_steps": ACCUMULATE, "max_steps": STEPS}
    quiet = {"save_strategy": "no", "report_to": [], "disable_tqdm": True}
    job = Trainer(
        llama, TrainingArguments("out", use_cpu=True, ddp_backend="gloo", **sizes, **quiet), train_dataset=samples
    )
    job.remove_callback(PrinterCallback)
    job.train()


def accelerate():
    from accelerate import Accelerator

    accelerator = Accelerator(cpu=True, gradient_accumulation_steps=ACCUMULATE)
    loader = torch.utils.data.DataLoader(samples, BATCH)
    model, optimizer, loader = accelerator.prepare(llama, torch.optim.AdamW(llama.parameters()), loader)
    for batch in loader:
        with accelerator.accumulate(model):
            loss = model(**batch).loss
            accelerator.backward(loss)
            optimizer.step()
            optimizer.zero_grad()
        if accelerator.sync_gradients:
            accelerator.gather(loss.detach())


def lightning():
    import lightning

    class Task(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.llama = llama

        def training_step(self, batch):
            loss = self.llama(**batch).loss
            self.log("loss", loss, sync_dist=True)
            return loss

        def configure_optimizers(self):
            return torch.optim.AdamW(self.parameters())

    quiet = {
        "logger": False,
        "enable_checkpointing": False,
        "enable_progress_bar": False,
        "enable_model_summary": False,
    }
    job = lightning.Trainer(
        accelerator="cpu", devices=2, strategy="ddp", max_epochs=1, accumulate_grad_batches=ACCUMULATE, **quiet
    )
    job.fit(Task(), torch.utils.data.DataLoader(samples, BATCH))


{"trainer": trainer, "accelerate": accelerate, "lightning": lightning}[sys.argv[1]]()
if RANK == 0:
    print(f"loss {llama(**{name: tokens[None] for name, tokens in samples[0].items()}).loss.item()!r}")
