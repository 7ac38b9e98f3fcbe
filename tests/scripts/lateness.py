"""The schedule of the frameworks' jobs, and their planted delay: one rank's later steps come 300 ms late."""

import itertools
import os
import time

STEPS, ACCUMULATE, BATCH, FIRST_LATE_STEP = 13, 2, 3, 8
RANK = int(os.environ.get("RANK", os.environ.get("LOCAL_RANK", 0)))


def plant_delay(model, rank=1, micro_batch=ACCUMULATE - 1):
    """By default in the last micro-batch, after which replicas meet."""
    calls = itertools.count()

    def be_late(_module, _inputs):
        step, position = divmod(next(calls), ACCUMULATE)
        if rank == RANK and step >= FIRST_LATE_STEP and position == micro_batch:
            time.sleep(0.3)

    model.register_forward_pre_hook(be_late)


def tiny_llama():
    import torch
    from transformers import LlamaConfig, LlamaForCausalLM

    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2, "vocab_size": 64}
    return LlamaForCausalLM(LlamaConfig(num_hidden_layers=1, use_cache=False, **sizes))
