"""Several runs are written to one file, which ND's reader must accept."""

import csv

import pytest
from hypothesis import given
from hypothesis import strategies as st

from proflaunch.analysis.job.summary import summarize_job
from proflaunch.analysis.options import Options, checked_dims
from proflaunch.analysis.summaries import RankLayout, RankSummary
from proflaunch.errors import ProflaunchError
from proflaunch.reports.nd_command import nd_advice
from proflaunch.reports.nd_csv import real_csv, real_rows

from support.jobs import one_rank_job, step

DIMENSIONS = ("DP", "MP", "PP", "CP", "EP", "MB", "MBS", "OP", "VPP")


def read_as_nd(content):
    """Returns the file's rows, and fails on any content that ND's reader fails on."""
    header, *lines = csv.reader(content.decode("ascii").splitlines())
    assert len(set(header)) == len(header)
    assert [name for name in header if "comp" in name and name != "recompute"] == ["comp"]
    rows = [dict(zip(header, line, strict=True)) for line in lines]
    for row in rows:
        assert float(row["time"]) > 0
        for name, cell in row.items():
            if name == "recompute":
                assert cell in ("", "off", "selective", "full")
            elif name == "step_trainer":
                assert float(cell or 1) > 0
            elif name in ("time", "comp") or "wait" in name:
                assert float(cell) >= 0
            elif name != "SP":
                assert name in DIMENSIONS and int(cell) >= 1
    return rows


def rows_and_codes(jobs, **options):
    content, _, warnings = real_rows(jobs, **options)
    return read_as_nd(content), [warning.code for warning in warnings]


def test_one_run_gives_the_file_that_analyze_writes():
    job = one_rank_job({"OP": 2, "DP": 4})

    assert real_rows([job])[0] == real_csv(job)


def test_a_run_without_a_pipeline_has_one_virtual_stage():
    layouts = [{"DP": 4, "PP": 1}, {"PP": 2, "DP": 2, "VPP": 2}, {"DP": 1, "PP": 4, "VPP": 1}]

    rows, codes = rows_and_codes([one_rank_job(dims) for dims in layouts])

    assert [row["DP"] + row["PP"] + row["VPP"] for row in rows] == ["411", "222", "141"]
    assert codes == []


def test_an_unknown_degree_drops_the_column_if_the_other_runs_agree_and_otherwise_the_row():
    def jobs(second):
        return [one_rank_job(dims) for dims in ({"DP": 1, "MBS": 4}, {"DP": 2, "MBS": second}, {"DP": 4})]

    rows, codes = rows_and_codes(jobs(4))
    assert (len(rows), "MBS" in rows[0], codes) == (3, False, ["nd_column_left_out"])
    rows, codes = rows_and_codes(jobs(8))
    assert ([row["MBS"] for row in rows], codes) == (["4", "8"], ["nd_row_left_out", "nd_few_rows"])


@given(st.lists(st.dictionaries(st.sampled_from(DIMENSIONS[:3]), st.integers(1, 2)), min_size=1, max_size=4))
def test_any_mix_of_known_degrees_is_readable_and_none_is_made_up(layouts):
    jobs = [one_rank_job(dims, comp_fw=1.0 + index) for index, dims in enumerate(layouts)]
    try:
        rows, codes = rows_and_codes(jobs)
    except ProflaunchError as error:
        assert str(error).count("has no row") == len(jobs)
        return

    assert len(rows) + codes.count("nd_row_left_out") == len(jobs)
    for row in rows:
        written = {name: int(cell) for name, cell in row.items() if name in DIMENSIONS}
        known = layouts[int(float(row["time"])) - 1]
        assert written.items() <= known.items()
        assert written == known or "nd_column_left_out" in codes


@pytest.mark.parametrize(
    ("parts", "mode"),
    [
        ({"comp_fw": 10, "comp_bw": 20}, "off"),
        ({"comp_fw": 10, "comp_bw": 20, "comp_rec": 2}, "selective"),
        ({"comp_fw": 10, "comp_bw": 20, "comp_rec": 5}, ""),
        ({"comp_fw": 10, "comp_bw": 20, "comp_rec": 9}, "full"),
        ({"comp_unsplit": 30}, ""),
    ],
)
def test_the_optional_columns_are_opt_in_and_blank_where_unknown(parts, mode):
    jobs = [one_rank_job({"DP": 1}, unprofiled=25.0, **parts), one_rank_job({"DP": 2}, **parts)]

    assert not {"recompute", "step_trainer"} & set(rows_and_codes(jobs)[0][0])
    rows, _ = rows_and_codes(jobs, step_trainer=True, recompute=True)
    assert [(row["step_trainer"], row["recompute"]) for row in rows] == [("25.000", mode), ("", mode)]


def test_sp_is_a_column_on_request_and_is_pointed_to_when_runs_differ():
    jobs = [one_rank_job({"MP": 2}, comp_fw=5.0, mp_wait=1.0), one_rank_job({"MP": 2}, comp_fw=5.0, sp_wait=1.0)]

    plain, codes = rows_and_codes(jobs)
    assert ("SP" in plain[0], "nd_sp_differs" in codes) == (False, True)
    rows, codes = rows_and_codes(jobs, sp=True)
    assert ([bool(row["SP"]) for row in rows], codes) == ([False, True], ["nd_few_rows"])


def two_stages(stages=(0, 1)):
    parts = [{"comp_fw": 10.0, "pp_wait": 30.0}, {"comp_fw": 36.0, "pp_wait": 4.0}]
    ranks = [RankSummary(n, [step(1, **parts[n])], world_size=2, layout=RankLayout({"PP": 2}, stage=n)) for n in stages]
    return summarize_job(ranks, Options())


def test_stage_0s_parts_on_request():
    (mean,), _ = rows_and_codes([two_stages()])
    (first,), codes = rows_and_codes([two_stages(), two_stages([1])], first_stage=True)

    assert [(row["comp"], row["pp_wait"]) for row in (mean, first)] == [("23.000", "17.000"), ("10.000", "30.000")]
    assert "nd_row_left_out" in codes
    assert "--stage0" in nd_advice([two_stages()], "real.csv")


def test_nds_command_has_only_what_all_runs_share():
    def advice(*batches, **parts):
        jobs = [one_rank_job({"DP": 2, "MB": 3, "MBS": batch}, comp_fw=10, comp_bw=20, **parts) for batch in batches]
        for job in jobs:
            job.world_size = 8
        return nd_advice(jobs, "my runs/real.csv")

    assert " -d 8 -b 24 --recompute off --real_csv 'my runs/real.csv' " in advice(4, 4)
    assert " -d 8 --recompute full --real_csv" in advice(4, 2, comp_rec=10)


def test_following_the_advice_on_dims_loses_no_dimension():
    def analyzed(dims):
        job = summarize_job(two_stages().ranks, Options(dims=checked_dims(dims)), exact_dims=bool(dims))
        return job.dims, {each.code: each.message.rpartition("--dims ")[2] for each in job.warnings}

    found, advice = analyzed("")
    followed, no_advice = analyzed(advice["dims_unknown"].replace("=N", "=1"))
    assert found["PP"] == 2 and found.items() <= followed.items() and "dims_left_out" not in no_advice
    assert analyzed(analyzed("MB=4")[1]["dims_left_out"])[0] == found | {"MB": 4}
