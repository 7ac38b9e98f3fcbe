"""The model folder's own code, which is how the delay gets into an unmodified LLaMA-Factory."""

from lateness import plant_delay
from transformers import LlamaForCausalLM


class LateLlama(LlamaForCausalLM):
    def __init__(self, config):
        super().__init__(config)
        plant_delay(self.model.layers[0])
