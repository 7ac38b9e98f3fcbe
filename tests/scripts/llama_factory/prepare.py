"""Writes a tiny model, a data set and `sft.yaml`, a LoRA fine-tuning, into the current folder."""

import json
import shutil
from pathlib import Path

import yaml
from lateness import ACCUMULATE, BATCH, STEPS, tiny_llama
from tiny_tokenizer import texts, tiny_tokenizer
from transformers import PreTrainedTokenizerFast

llama = tiny_llama()
llama.config.auto_map = {"AutoModelForCausalLM": "late_llama.LateLlama"}
llama.save_pretrained("model")
shutil.copy(Path(__file__).with_name("late_llama.py"), "model")
PreTrainedTokenizerFast(tokenizer_object=tiny_tokenizer(), bos_token="<s>", eos_token="</s>").save_pretrained("model")

Path("data").mkdir()
Path("data/dataset_info.json").write_text(json.dumps({"tiny": {"file_name": "tiny.json"}}))
Path("data/tiny.json").write_text(
    json.dumps([{"instruction": text, "input": "", "output": text} for text in texts(200)])
)

job = {
    "model_name_or_path": "model",
    "trust_remote_code": True,
    "stage": "sft",
    "do_train": True,
    "finetuning_type": "lora",
    "disable_gradient_checkpointing": True,
    "dataset": "tiny",
    "template": "empty",
    "per_device_train_batch_size": BATCH,
    "gradient_accumulation_steps": ACCUMULATE,
    "max_steps": STEPS,
    "logging_steps": 1,
    "use_cpu": True,
    "output_dir": "out",
    "overwrite_output_dir": True,
    "save_strategy": "no",
    "report_to": "none",
}
Path("sft.yaml").write_text(yaml.safe_dump(job))
