"""Damage to text that people type."""

NUMBERS = [
    *("0", "1", "-1", "2", "7", "007", "+3", "1.5", "1e3", "1_000", "0x10", "nan", "inf", "-inf", "1e400", "٣", "²"),
    *(str(2**power + offset) for power in (15, 31, 32, 53, 63, 64) for offset in (-1, 0)),
    *("9" * digits for digits in (7, 15, 16, 400, 5000)),
]
_MARKS = [*",-[](){}'\"\\=+~.:/*?$@#%& \t\n\x00\x1b", "，", "–", "\u00a0", "\u2028", "\udcff", "性能", "${", "???"]


def mistype(random, text, vocabulary=()):
    for _ in range(random.choice((0, 1, 1, 2, 5))):
        start = random.randint(0, len(text))
        end = min(len(text), start + random.choice((0, 0, 1, 3)))
        piece = random.choice(random.choice((_MARKS, NUMBERS, vocabulary or _MARKS, ["", text[start:][:8]])))
        text = text[:start] + (piece * random.choice((1,) * 30 + (2, 50, 2000)))[:20_000] + text[end:]
    return text
