"""torchtitan's own `train.main`, with a tiny Llama 3 as its configuration. Arguments are torchtitan's."""

import collections
import json
import sys
import types
from pathlib import Path

import torch
from datasets import Dataset
from lateness import BATCH, RANK, STEPS, plant_delay
from tiny_tokenizer import texts, tiny_tokenizer
from torch.distributed.fsdp import FSDPModule

# torchtitan knows no CPU. It gets one as its accelerator, with no memory to report.
torch._utils._get_available_device_type = lambda: "cpu"
torch.cpu.get_device_name = lambda *_: "cpu"
torch.cpu.get_device_properties = lambda *_: types.SimpleNamespace(total_memory=1 << 30)
torch.cpu.memory_stats = lambda *_: collections.defaultdict(int)
torch.cpu.reset_peak_memory_stats = torch.cpu.empty_cache = lambda: None
torch.cpu.current_device = lambda: 0

from torchtitan import train  # noqa: E402
from torchtitan.components.metrics import MetricsProcessor  # noqa: E402
from torchtitan.hf_datasets.text_datasets import DATASETS  # noqa: E402
from torchtitan.models import llama3  # noqa: E402
from torchtitan.models.common.attention import ScaledDotProductAttention  # noqa: E402
from torchtitan.models.llama3.config_registry import llama3_debugmodel  # noqa: E402

WIDTH = 32


def tiny_model():
    model = llama3.llama3_configs["debugmodel"](attn_backend="flex")
    model.dim = model.tok_embeddings.embedding_dim = model.norm.normalized_shape = model.lm_head.in_features = WIDTH
    rope = llama3.ComplexRoPE.Config(dim=WIDTH // 2, max_seq_len=8, theta=500000)
    model.layers = llama3._build_llama3_layers(
        n_layers=2, dim=WIDTH, n_heads=2, hidden_dim=64, rope=rope, attn_backend="flex"
    )
    for layer in model.layers:
        layer.attention.inner_attention = ScaledDotProductAttention.Config()  # FlexAttention has no CPU backward
    return model


def tiny_assets():
    (folder := Path(f"assets_{RANK}")).mkdir(exist_ok=True)
    tiny_tokenizer().save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps({"bos_token": "<s>", "eos_token": "</s>"}))
    DATASETS["c4_test"].loader = lambda _: Dataset.from_dict({"text": texts(400)})
    return str(folder)


def finish_model(_optimizers, model_parts, dims):
    for module in model_parts[0].modules():
        if isinstance(module, FSDPModule):
            module.set_force_sum_reduction_for_comms(True)  # gloo has no PREMUL_SUM
    plant_delay(model_parts[0].layers["0" if "0" in model_parts[0].layers else "1"], rank=int(not dims.pp_enabled))


def tiny():
    config = llama3_debugmodel()
    config.model_spec.model, config.model_spec.post_optimizer_build_fn = tiny_model(), finish_model
    config.hf_assets_path, config.debug.seed, config.loss.num_chunks = tiny_assets(), 0, 2
    training = config.training
    training.steps, training.seq_len, training.local_batch_size = STEPS, 8, BATCH
    training.mixed_precision_param, training.disable_cuda_graphs = "float32", True
    config.parallelism.pipeline_parallel_microbatch_size = BATCH
    return config


sys.argv[1:1] = ["--module", "__main__", "--config", "tiny"]
log = MetricsProcessor.log
MetricsProcessor.log = lambda self, step, loss, *args, **kwargs: (
    losses.append(loss),
    log(self, step, loss, *args, **kwargs),
)
losses = []
train.main()
if RANK == 1:
    print(f"loss {losses}")  # its own log rounds them
