"""A model whose layers differ in known ways, for the structure tests."""

import argparse

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

BATCH, LENGTH, WIDTH = 4, 64, 128

parser = argparse.ArgumentParser()
parser.add_argument("--heavy", type=int, help="this layer does its work four times")
parser.add_argument("--checkpoint", type=int, nargs="*", default=[], help="the first reentrantly, the others not")
parser.add_argument("--model", default="blocks", choices=["blocks", "flat", "compiled", "compiled-blocks", "llama"])
parser.add_argument("--evaluate", action="store_true", help="also run each batch without gradients")
args = parser.parse_args()


class Block(nn.Module):
    def __init__(self, repeats):
        super().__init__()
        self.repeats = repeats
        self.up, self.down = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)

    def forward(self, x):
        for _ in range(self.repeats):
            x = self.down(nn.functional.gelu(self.up(x)))
        return x


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.head = nn.Embedding(100, WIDTH), nn.Linear(WIDTH, 100)
        self.blocks = nn.ModuleList(Block(4 if index == args.heavy else 1) for index in range(5))

    def forward(self, tokens):
        x = self.embedding(tokens)
        for index, block in enumerate(self.blocks):
            checkpointed = index in args.checkpoint
            x = checkpoint(block, x, use_reentrant=index == args.checkpoint[0]) if checkpointed else block(x)
        return self.head(x)


def llama():
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2, "vocab_size": 100}
    return LlamaForCausalLM(LlamaConfig(num_hidden_layers=7, **sizes))


def flat():
    return nn.Sequential(nn.Embedding(100, WIDTH), nn.Linear(WIDTH, WIDTH), nn.ReLU(), nn.Linear(WIDTH, 100))


model = {"llama": llama, "flat": flat}.get(args.model, Model)()
if args.model == "compiled":
    model = torch.compile(model, fullgraph=True, backend="aot_eager")
elif args.model == "compiled-blocks":
    for block in model.blocks:
        block.compile(fullgraph=True, backend="aot_eager")
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for step in range(6):
    if step == 2 and args.model.startswith("compiled"):
        torch._dynamo.config.error_on_recompile = True
    for _ in range(2):
        tokens = torch.randint(100, (BATCH, LENGTH))
        with torch.no_grad():
            model(tokens) if args.evaluate else None
        output = model(tokens)
        nn.functional.cross_entropy(getattr(output, "logits", output).flatten(0, 1), tokens.flatten()).backward()
    optimizer.step()
    optimizer.zero_grad()
