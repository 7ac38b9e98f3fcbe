"""The fast way through a kernel list gives what the csv module and Decimal give, or declines."""

import csv
import io
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from proflaunch.traces.ascend.grid import Grid, IrregularError

texts = st.one_of(st.text('ab,"; é\t', max_size=12), st.just("long," * 40))
fractions = st.sampled_from(["", ".0", ".5", ".07", ".001", ".320", ".999"])
starts = st.builds("{}{}{}".format, st.integers(10**15, 4 * 10**15 - 1), fractions, st.sampled_from(["", "\t"]))
durations = st.builds("{}{}".format, st.integers(0, 10**9), fractions)


def column(grid, position):
    values, index = grid.texts(position)
    return [values[each] for each in index]


@given(st.lists(st.tuples(texts, starts, durations, texts), min_size=1, max_size=8), st.booleans())
def test_regular_rows_are_read_exactly(rows, ends_in_newline):
    csv.writer(file := io.StringIO(), lineterminator="\n").writerows(rows)

    grid = Grid(file.getvalue()[: None if ends_in_newline else -1], 4)

    first, start, duration, last = map(list, zip(*rows, strict=True))
    assert (column(grid, 0), column(grid, 3)) == (first, last)
    assert grid.timestamps(1).tolist() == [Decimal(each) * 1000 for each in start]
    assert grid.durations(2).tolist() == [Decimal(each) * 1000 for each in duration]


@given(st.lists(st.lists(st.text('a,"\n', max_size=4), min_size=2, max_size=2), min_size=1, max_size=3))
def test_stray_quotes_and_commas_are_declined_or_read_as_csv_reads_them(rows):
    lines = "".join(",".join(row) + "\n" for row in rows)
    try:
        grid = Grid(lines, 2)
    except IrregularError:
        return

    assert list(map(list, zip(column(grid, 0), column(grid, 1), strict=True))) == list(csv.reader(io.StringIO(lines)))


@pytest.mark.parametrize(
    "cells", ["1.7E+15,1", "1764246877000000,-1", "1764246877000000,", '1764246877000000,"1,5"', ","]
)
def test_unusual_numbers_are_declined(cells):
    grid = Grid(f"1764246877000000.125,2.5\n{cells}\n", 2)

    with pytest.raises(IrregularError):
        grid.timestamps(0), grid.durations(1)
