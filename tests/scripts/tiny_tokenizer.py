"""A tokenizer of 61 words, and texts in them, so that nothing is downloaded."""

import random

from tokenizers import Tokenizer, models, pre_tokenizers

WORDS = ["<s>", "</s>", "<unk>", *(f"w{number}" for number in range(61))]


def tiny_tokenizer():
    tokenizer = Tokenizer(models.WordLevel({word: index for index, word in enumerate(WORDS)}, "<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.add_special_tokens(WORDS[:3])
    return tokenizer


def texts(count, words=6):
    choose = random.Random(0).choices
    return [" ".join(choose(WORDS[3:], k=words)) for _ in range(count)]
