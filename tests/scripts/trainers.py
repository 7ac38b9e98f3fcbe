"""A tiny Llama under Hugging Face's Trainer, Accelerate, Lightning or FSDP1."""

import sys

import torch
from lateness import ACCUMULATE, BATCH, RANK, STEPS, plant_delay, tiny_llama

llama = tiny_llama()
plant_delay(llama)
samples = [{"input_ids": tokens, "labels": tokens} for tokens in torch.randint(64, (STEPS * ACCUMULATE * BATCH * 2, 8))]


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


def fsdp1():
    from torch.distributed.fsdp import FullyShardedDataParallel
    from torch.distributed.fsdp.wrap import ModuleWrapPolicy

    torch.distributed.init_process_group("gloo")
    policy = ModuleWrapPolicy({type(llama.model.layers[0])})
    model = FullyShardedDataParallel(llama, auto_wrap_policy=policy, device_id=torch.device("cpu"))
    optimizer = torch.optim.AdamW(model.parameters())
    for index, batch in enumerate(torch.utils.data.DataLoader(samples[RANK::2], BATCH), 1):
        model(**batch).loss.backward()
        if index % ACCUMULATE == 0:
            model.clip_grad_norm_(1.0)
            optimizer.step()
            optimizer.zero_grad()
    return model


trained = {"trainer": trainer, "accelerate": accelerate, "lightning": lightning, "fsdp1": fsdp1}[sys.argv[1]]() or llama
loss = trained(**{name: tokens[None] for name, tokens in samples[0].items()}).loss.item()
if RANK == 0:
    print(f"loss {loss!r}")
