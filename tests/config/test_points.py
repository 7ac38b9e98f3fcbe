"""A sweep's rows, references and placeholders, as far as the arguments that each run would get."""

import shlex

import pytest

from proflaunch.config.compose import compose_config
from proflaunch.config.overrides import split_override
from proflaunch.config.points import read_points
from proflaunch.config.sweep import expand_sweep, sweep_warnings
from proflaunch.errors import UsageError

CLEAN = "tp,batch\n1,2\n2,4\n"


@pytest.fixture
def expand(tmp_path):
    def call(line, content=None, top=None):
        """Returns the runs, and the text of the warnings."""
        if content is not None:
            (tmp_path / "p.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
        points = None if content is None else read_points(tmp_path / "p.csv", top)
        words = shlex.split(line)
        overrides, arguments = list(map(split_override, words[: words.index("--")])), words[words.index("--") + 1 :]
        runs = expand_sweep(overrides, arguments, points)
        return runs, "\n".join(each.message for each in sweep_warnings(overrides, arguments, points, runs))

    return call


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufefftp;batch\r\n1;2\r\n\r\n2;4\r\n;\r\n",
        "sep=;\r\ntp;batch\r\n1;2\r\n2;4",
        '\n"tp", "batch",,\n 1 , 2,,\n2.0,"4",,\n,,,\n',
        "tp,batch\r1,2\r2,4\r",
        ",tp,batch\n0,1,2\n1,2,4\n",
        "tp\tbatch\r\n1\t2\r\n2\t4\r\n".encode("utf-16"),
    ],
)
def test_a_file_as_people_save_it_gives_the_runs_of_a_clean_one(expand, content):
    runs, warnings = expand("-- {sweep.tp} {sweep.batch}", content)

    assert [(run.script_arguments, run.overrides) for run in runs] == [
        (["1", "2"], [("dims.MP", "1")]),
        (["2", "4"], [("dims.MP", "2")]),
    ]
    assert warnings == ""


def test_the_top_of_nds_ranking(expand):
    ranking = "rank,DP,MP,SP,memory_mb,score\n10,1,4,True,7,3.5\n2,2,2,True,8,2.5\n1,4,1,False,9,1.5\n"

    runs, warnings = expand("-- --tp={dims.MP} {sweep.SP?--sp}", ranking, top=2)

    assert [run.script_arguments for run in runs] == [["--tp=1"], ["--tp=2", "--sp"]]
    assert (runs[1].swept, runs[1].values["sweep.score"]) == (
        {"sweep.DP": "2", "sweep.MP": "2", "sweep.SP": "True"},
        "2.5",
    )
    assert (dict(runs[0].overrides), warnings) == ({"dims.DP": "4", "dims.MP": "1"}, "")


@pytest.mark.parametrize(
    ("line", "content", "arguments"),
    [
        ("sweep.tp=1,2,4 'sweep.b=${div:16,${div:4,${sweep.tp}}}' -- {sweep.b}", None, [["4"], ["8"], ["16"]]),
        ("sweep.a=5 'sweep.b=${add:${sweep.a},2},${sub:${.a},2}' -- {sweep.b}", None, [["7"], ["3"]]),
        ("+profile=npu_level2 'sweep.a=${profile.npu.level}/${profile.active}' -- {sweep.a}", None, [["level2/3"]]),
        ("'sweep.a=${oc.env:PROFLAUNCH_UNSET,x}' -- {sweep.a}", None, [["x"]]),
        (r"'sweep.a=\${model.width}' -- {sweep.a}", None, [["${model.width}"]]),
        ("'sweep.a=--tp 1,--tp 2 --sp,' -- {@sweep.a}", None, [["--tp", "1"], ["--tp", "2", "--sp"], []]),
        ("sweep.a=true,false -- {sweep.a?--sp} x", None, [["--sp", "x"], ["x"]]),
        ("'sweep.a=$(id) ; b' -- 'run {@sweep.a}'", None, [["run '$(id)' ';' b"]]),
        ("sweep.a={tp:1,pp:4},{tp:2,pp:2} -- {sweep.a.tp}x{sweep.a.pp}", None, [["1x4"], ["2x2"]]),
        (
            "sweep.x=a,b 'sweep.n=${mul:${dims.MP},${sweep.batch}}' -- {sweep.x}{sweep.n}",
            CLEAN,
            [["a2"], ["b2"], ["a8"], ["b8"]],
        ),
        ("'sweep.a=${HOME}/x' -- {sweep.a}", None, [["${HOME}/x"]]),
        ("'sweep.a=${HOME}' 'sweep.b=${sweep.a}/${U}/${profile.active}' -- {sweep.b}", None, [["${HOME}/${U}/3"]]),
        ("watch.enabled=true,false -- {watch.enabled}", None, [["true"], ["false"]]),
        ("-- {sweep.mp}", "sweep.mp\nbf16\n", [["bf16"]]),
        ("-- {sweep.micro_batch}", "micro batch\n1e-4\n", [["1e-4"]]),
    ],
)
def test_what_the_script_gets(expand, line, content, arguments):
    assert [run.script_arguments for run in expand(line, content)[0]] == arguments


def test_a_key_may_refer_to_a_swept_value(expand):
    runs, _ = expand("sweep.tp=1,2 'dims.MP=${sweep.tp}' --")

    assert [compose_config(run.overrides).dims.MP for run in runs] == [1, 2]


@pytest.mark.parametrize(
    ("line", "content", "said"),
    [
        ("sweep.tp=2,3 'sweep.b=${div:8,${sweep.tp}}' -- {sweep.b}", None, "8 / 3 is not a whole number"),
        ("sweep.tp=1,2 'sweep.b=${sweep.pt}' -- {sweep.b}", None, "Did you mean sweep.tp?"),
        ("'sweep.a=${sweep.a}' -- {sweep.a}", None, "cannot be filled in"),
        ("'sweep.a=${dims.MP}' -- {sweep.a}", None, "an unset key"),
        ("'sweep.a=${hydra:job.name}' -- {sweep.a}", None, "has no value here"),
        ("sweep.a=1,2 'output.dir=${sweep.a}' --", None, "the same for the whole sweep"),
        ("sweep.a=--sp, -- {sweep.a}", None, "{@sweep.a}"),
        ("sweep.a=maybe -- {sweep.a?--sp}", None, "needs true or false"),
        ("-- {sweep.pp}", CLEAN, "has: sweep.tp, sweep.batch"),
        ("-- {sweep.micro-batch}", CLEAN, "names no column"),
        ("dims.MP=2 -- {sweep.tp}", CLEAN, "and on the command line"),
        ("-- {sweep.batch}", "tp,batch\n1,\n", "row 1 has no value"),
        ("-- {sweep.lr}", "tp;lr\n1;0,5\n", "decimal comma"),
        ("--", "tp,lr\n1,0,5\n", "line 2: its 3 cells"),
        ("--", "tp,MP\n1,1\n", "two columns for dims.MP"),
        ("--", "tp\n1\n\n2.5\n", "line 4: tp is 2.5"),
        ("~profile.active --", "profile.active\n2\n", "and on the command line"),
        ("~dims --", CLEAN, "and on the command line"),
        ("--", "profile.activ\n2\n", "Did you mean profile.active?"),
        ("--", "profil.active\n2\n", "Did you mean profile.active?"),
        ("--", "mp\nbf16\n", "head the column sweep.mp"),
        ("--", "tp\n", "has no rows"),
        ("--", 'a\n"1\n', "Check its quotes"),
        ("--", "名称\n1\n".encode("gbk"), "not UTF-8"),
        ("--", b"PK\x03\x04", "is a workbook"),
    ],
)
def test_what_cannot_be_filled_is_an_error(expand, line, content, said):
    with pytest.raises(UsageError) as raised:
        expand(line, content)

    assert said in str(raised.value)


@pytest.mark.parametrize(
    ("line", "content", "said"),
    [
        ("-- {sweep.batch}", CLEAN, "differ in tp, which the script is never given"),
        ("'sweep.a=--tp 1,--tp 2' -- {sweep.a}", None, "write {@sweep.a}"),
        ("-- lr=1,2", None, "sweep.lr=1,2 -- lr={sweep.lr}"),
        ("sweep.a=1,2 -- '${mul:2,${sweep.a}}'", None, "is not resolved after --"),
    ],
)
def test_a_value_that_would_not_arrive_as_meant_gets_a_warning(expand, line, content, said):
    assert said in expand(line, content)[1]
