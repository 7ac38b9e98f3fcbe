"""Lists of ranks and steps, checked against a plain reading of the same text."""

from proflaunch.config.validate import check_ranges
from proflaunch.ranges import format_ranges, in_ranges, parse_ranges

from support.fuzz.words import mistype


def prepare(_scratch):
    return _case


def _case(random):
    firsts = [random.randrange(100) for _ in range(random.randint(1, 6))]
    items = [random.choice((f"{first}", f"{first}-{first + random.randrange(20)}")) for first in firsts]
    text = mistype(random, random.choice(("{}", "[{}]")).format(random.choice((",", ", ")).join(items)))
    check_ranges("profile.ranks=", text)
    ranges = parse_ranges(text)
    ends = [[int(end.strip()) for end in item.split("-")] for item in set(text.strip("[] ").split(","))]
    probes = {end + step for item in ends for end in item for step in (-1, 0, 1)}
    chosen = {number for number in probes if in_ranges(number, ranges)}
    assert chosen == {number for number in probes if any(item[0] <= number <= item[-1] for item in ends)}
    assert {number for each in parse_ranges(format_ranges(chosen)) for number in each} == chosen
