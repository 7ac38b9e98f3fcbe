"""Damage to files: to their bytes, to the values in their JSON, and to their cells."""

import json
import re

from support.fuzz.words import NUMBERS, mistype

_JUNK = [b"", *(bytes([each]) for each in b'"{}[],:\\-\0\xff\r\n; '), b"},{", b"}]", b"null", b'"name":"', b"\\ud800"]
_NUMBER = re.compile(rb"-?\d+(\.\d+)?")
_EXTREMES = [0, 1, -1, 2, 3, 0.5, 1e-9, 1e-320, 10**5, 10**9, 10**14, 1.7e15, 3.9e15, -3.9e15, 1e308, -1e308]
_EXTREMES += [sign * 2**power - less for sign in (1, -1) for power in (31, 62, 63, 64) for less in (0, 1)]
_OTHERS = [None, True, "", "x", "=1+1", "\x1b[2J", "\ud800", "nan", "1e999", [], {}, [[]], [None], {"a": 1}, "a" * 300]


def damage_bytes(random, content):
    content = bytearray(content)
    for _ in range(random.choice((1, 1, 2, 4, 20))):
        start = random.randint(0, len(content))
        end = start + random.choice((0, 1, 1, 4, 60))
        how = random.random()
        if how < 0.35 and (number := _NUMBER.search(content, start)):
            content[number.start() : number.end()] = random.choice(NUMBERS).encode()
        elif how < 0.75:
            content[start:end] = random.choice(_JUNK) * random.choice((1,) * 20 + (2, 900, 20_000))
        elif how < 0.85:
            content[start:end] = random.randbytes(end - start)
        elif how < 0.97:
            content[start:end] = content[random.randint(0, len(content)) :][: random.choice((10, 200, 2000))]
        else:
            del content[start:]
    return bytes(content)


def damage_json(random, content, texts=()):
    """Mostly keeps each value's type, so that it passes the decoder and reaches what lies behind."""
    document = json.loads(content)
    places = list(_places(document))
    by_key = {}
    for parent, key in places:
        by_key.setdefault(key if isinstance(key, str) else "", []).append((parent, key))
    for _ in range(random.choice((1, 1, 2, 3, 8)) if places else 0):
        alike = random.choice(list(by_key.values()))
        parent, key = random.choice(alike)
        peer, peers_key = random.choice(alike)
        try:
            value = odd_value(random, parent[key], texts) if random.random() < 0.8 else _copy(peer[peers_key])
            how = random.random()
            if how < 0.1:
                del parent[key]
            elif how < 0.15 and isinstance(parent, dict):
                parent[odd_value(random, key, texts, keep_type=True)] = parent.pop(key)
            else:
                for parent, key in alike if how < 0.25 else [(parent, key)]:  # noqa: B020
                    parent[key] = _copy(value)
        except LookupError:  # deleted a moment ago
            continue
    return json.dumps(document, indent=random.choice((None, None, 1))).encode()


def odd_value(random, value, texts=(), keep_type=False):
    if not keep_type and random.random() < 0.12:
        return _copy(random.choice(random.choice((_OTHERS, _EXTREMES))))
    if isinstance(value, bool):
        return not value
    if isinstance(value, int | float):
        return random.choice((random.choice(_EXTREMES), value + random.randint(-50, 50), value * 2, -value))
    if isinstance(value, str):
        renumbered = re.sub(r"\d+", lambda found: random.choice((found[0], random.choice(NUMBERS))), value[:200])
        return random.choice((mistype(random, value), renumbered, random.choice(texts or [""])))
    if isinstance(value, list):
        return _copy(random.choice(([], value[:1], value[1:], value * 2, value[::-1])))
    return _copy(random.choice(random.choice((_OTHERS, _EXTREMES))))


def damage_table(random, content):
    rows = [line.split(",") for line in content.decode().splitlines()]
    for _ in range(random.choice((1, 1, 2, 5))):
        row, how = random.choice(rows), random.random()
        column = random.randrange(len(row))
        if how < 0.15:
            rows.insert(random.randint(1, len(rows)), list(row))
        elif how < 0.25 and len(rows) > 1:
            rows.remove(row)
        else:
            cell = random.choice((mistype(random, row[column]), random.choice(NUMBERS), str(random.choice(_EXTREMES))))
            for each in rows[1:] if how < 0.4 else [row]:
                each[column : column + 1] = [random.choice((cell, cell, "", "N/A"))]
    return "\n".join(map(random.choice(",,,;\t").join, rows)).encode(errors="surrogateescape")


def _places(value):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value if isinstance(value, list) else ()):
        yield value, key
        yield from _places(item)


def _copy(value):
    return json.loads(json.dumps(value))
