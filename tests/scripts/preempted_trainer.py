"""A Trainer job with DataLoader workers that waits for SIGTERM after step 8, saves a checkpoint and stops."""

import signal
import time
from pathlib import Path

import torch
from lateness import ACCUMULATE, BATCH, tiny_llama
from transformers import Trainer, TrainerCallback, TrainingArguments

told = []
signal.signal(signal.SIGTERM, lambda *_: told.append(True))


class SaveWhenTold(TrainerCallback):
    def on_step_end(self, args, state, control, **_):
        while state.global_step == 8 and not told:
            Path("paused").touch()
            time.sleep(0.05)
        control.should_save = control.should_training_stop = bool(told)


samples = [{"input_ids": tokens, "labels": tokens} for tokens in torch.randint(64, (600, 8))]
sizes = {"per_device_train_batch_size": BATCH, "gradient_accumulation_steps": ACCUMULATE, "dataloader_num_workers": 2}
arguments = TrainingArguments("out", use_cpu=True, save_strategy="no", report_to=[], disable_tqdm=True, **sizes)
Trainer(tiny_llama(), arguments, train_dataset=samples, callbacks=[SaveWhenTold()]).train()
