"""Each rule of advice has a job in which it speaks, and a like job in which it must not."""

import msgspec
import pytest

from proflaunch.analysis import causes as facts
from proflaunch.analysis.causes import KEY_LENGTHS, Causes, Total
from proflaunch.analysis.families import family_of
from proflaunch.analysis.job.causes.advice import RULES
from proflaunch.analysis.job.summary import summarize_job
from proflaunch.analysis.options import Options
from proflaunch.analysis.summaries import CommunicationRow, Exchanges, RankSummary, Step

from support.commands import ROOT


def row(table, *key, ms, calls=1, amount=0.0, part_ms=None):
    key = (*key, *[""] * (KEY_LENGTHS[table] - len(key)))
    return Total(table, key, [0], [calls], [ms], [amount], [ms if part_ms is None else part_ms])


def kernel(name, ms):
    return [row(level, name, family_of(name), ms=ms) for level in ("kernel", "operator")]


def rank(*rows, number=0, known=(), idle=None, device="NVIDIA A100-SXM4-80GB", world=1, sources=(), **parts):
    """Returns a rank with one step of 100 ms, of which forward takes what the other parts leave."""
    idle = {"late": 0.0} | (idle or {})
    parts["idle"] = sum(idle.get(cause, 0) for cause in ("late", "queued", "tail", "copies"))
    step = Step(0, "", 100, parts | {"comp_fw": 100 - sum(parts.values())}, idle, list(sources))
    totals = [each for item in rows for each in (item if isinstance(item, list) else [item])]
    return RankSummary(number, [step], world_size=world, causes=Causes(totals, list(known), device))


def waiting(column="dp_wait", label="all-reduce", ms=40, hidden=0, calls=2, nbytes=10**8, **more):
    small = facts.SMALL if nbytes / calls < 10**5 else ""
    caller = row("caller", column, label, "train.py:9 in sync", "", small, ms=ms, calls=calls, amount=nbytes)
    return rank(caller, sources=[CommunicationRow(column, label, "call site", ms, hidden)], **{column: ms}, **more)


def line(python_ms):
    return row("line", "train.py:5 in mask", ms=55, amount=python_ms)


def sync(ms):
    return row("sync", "cudaStreamSynchronize", "aten::item", "train.py:7 in log", ms=ms)


def copy(memory):
    return rank(row("copy", f"Memcpy HtoD ({memory} -> Device)", "copy", ms=15), idle={"copies": 15})


def queued(cause):
    return rank(idle={"queued": 40, cause: 40})


def phase(name):
    return rank(kernel("gemm", 100), row("phase", name, ms=70))


LATE, LOADING = {"late": 60}, {"late": 60, "data_loading": 60}
GEMM, ADD = kernel("ampere_bf16_s16816gemm", 100), kernel("vectorized_elementwise_kernel", 100)
CONVOLUTION = kernel("sm80_xmma_fprop_implicit_gemm", 90)
# By rule: the ranks of a job in which it speaks, the most that it may save there, and a job in which it is quiet.
CASES = {
    "slow_function": (rank(line(55), idle=LATE), 60, rank(line(2), idle=LATE)),
    "host_sync": (rank(sync(80), idle={"late": 15}), 15, rank(sync(80), idle={"queued": 15})),
    "slow_launches": (rank(idle=LATE | {"late_in_launch": 45}), 45, rank(idle=LATE | {"late_in_launch": 5})),
    "many_operators": (rank(idle=LATE), 60, rank(line(55), idle=LATE)),
    "no_loader_workers": (rank(idle=LOADING, known=[facts.NO_WORKERS]), 60, rank(idle=LOADING)),
    "slow_loader": (rank(idle=LOADING), 60, rank(idle=LOADING, known=[facts.NO_WORKERS])),
    "pageable_copies": (copy("Pageable"), 15, copy("Pinned")),
    "other_copies": (copy("Pinned"), 15, copy("Pageable")),
    "missing_graph_kernels": (queued("queued_graph"), 0, queued("queued_short")),
    "tiny_kernels": (queued("queued_short"), 40, queued("queued_graph")),
    "missing_launches": (queued("queued_unknown"), 0, queued("queued")),
    "outside_wait": (queued("queued"), 40, queued("queued_unknown")),
    "generation": (phase(facts.WITHOUT_GRADIENTS), 70, phase("my own range")),
    "fp32_products": (rank(kernel("ampere_sgemm_128x64_nn", 100)), 100, rank(kernel("cutlass_tf32_sgemm", 100))),
    "channels_last": (rank(CONVOLUTION, kernel("nchwToNhwcKernel", 10)), 10, rank(CONVOLUTION, kernel("relu", 10))),
    "unfused_optimizer": (
        rank(GEMM, known=[facts.FUSABLE_OPTIMIZER], comp_opt=20),
        20,
        rank(GEMM, known=[facts.FUSABLE_OPTIMIZER, facts.FUSED_OPTIMIZER], comp_opt=20),
    ),
    "unfused_kernels": (rank(ADD), 100, rank(ADD, known=[facts.COMPILED])),
    "recomputation": (rank(GEMM, comp_rec=25), 25, rank(GEMM, comp_rec=2)),
    "largest_operator": (rank(GEMM, row("flops", "gemm", "bf16", ms=100, amount=7800)), 75, rank(ADD)),
    "join_calls": (waiting(calls=200, nbytes=400_000), 40, waiting(calls=200)),
    "late_peers": ([waiting(ms=2, idle={"late": 38}), waiting(number=1)], 21, [waiting(), waiting(number=1)]),
    "overlap": (waiting(), 40, waiting(hidden=20)),
    "less_traffic": (waiting(), 40, [waiting(ms=2, idle={"late": 38}), waiting(number=1)]),
    "unprofiled_peers": (waiting(world=8), 0, [waiting(world=2), waiting(number=1, world=2)]),
    "name_the_axis": (waiting("unclassified"), 0, waiting()),
}


def job_of(ranks):
    return summarize_job(ranks if isinstance(ranks, list) else [ranks], Options())


def savings(ranks):
    return {fix.rule: fix.saves_at_most_ms for finding in job_of(ranks).findings for fix in finding.fixes}


@pytest.mark.parametrize("name", sorted({rule.name for rule in RULES}))
def test_a_rule_speaks_and_keeps_quiet(name):
    speaking, bound, quiet = CASES[name]

    assert savings(speaking)[name] == pytest.approx(bound)
    assert name not in savings(quiet)
    assert f"`{name}`" in (ROOT / "docs/findings.md").read_text()


@pytest.mark.parametrize(
    ("ranks", "unsaid"),
    [
        (rank(idle=LATE, known=[facts.COMPILED]), "torch.compile"),
        (rank(idle=LATE, known=[facts.GRAPHS]), "graph"),
        (waiting(label="ddp grad all-reduce"), "Overlap"),
        (rank(kernel("volta_sgemm_128x64_nn", 100), device="Tesla V100-SXM2-32GB"), "matmul_precision"),
    ],
)
def test_advice_never_asks_for_what_is_on_or_cannot_be_had(ranks, unsaid):
    (advice,) = (finding.advice for finding in job_of(ranks).findings)

    assert ("saves at most" in advice, unsaid in advice) == (True, False)


@pytest.mark.parametrize(
    ("within", "known", "saving"),
    [("", [facts.NO_WORKERS], 50), ("", [], None), ("datasets/table.py:9 in rows", [facts.NO_WORKERS], None)],
)
def test_slow_loading_names_the_users_function_but_not_the_loop_that_waits(within, known, saving):
    loading = row("line", "data.py:5 in mask", within, ms=50, part_ms=0)

    assert savings(rank(loading, idle=LOADING, known=known)).get("slow_function") == saving


def test_a_function_that_is_nearly_all_of_the_cost_has_one_figure():
    lines = [row("line", f"train.py:5 in {name}", ms=ms, amount=ms) for name, ms in {"mask": 58, "log": 0.1}.items()]

    (finding,) = job_of(rank(lines, idle=LATE)).findings

    assert (finding.fixes[0].saves_at_most_ms, " ms" in finding.message) == (60, False)


@pytest.mark.parametrize("dims", [{}, {"DP": 2}])
def test_dims_are_advised_only_if_they_were_not_given(dims):
    job = summarize_job([waiting("unclassified")], Options(dims=dims))

    assert ("--rules" in job.findings[0].advice, "--dims" in job.findings[0].advice) == (True, not dims)


def test_idle_that_is_notable_only_as_a_whole_gets_its_largest_cause():
    (finding,) = job_of(rank(idle={"late": 5, "queued": 7, "copies": 1})).findings

    assert (finding.kind, finding.cost_ms) == ("unexplained_idle", 7)


@pytest.mark.parametrize(("slow_ms", "ranks"), [(30, [[4, 5]]), (12, [])])
def test_a_slow_group_among_its_peers(slow_ms, ranks):
    job = [waiting(ms=slow_ms if number // 2 == 2 else 10, number=number, world=8) for number in range(8)]
    for each in job:
        ms = [each.steps[0].parts["dp_wait"]]
        each.steps[0].exchanges = [Exchanges(f"dp@{each.rank // 2}", 2, ["dp_wait"], ms, ms, [10**8], ["all_reduce"])]

    found = [each for each in job_of(job).findings if each.kind == "slow_link"]

    assert [(each.ranks, each.cost_ms) for each in found] == [(each, pytest.approx(20)) for each in ranks]


@pytest.mark.parametrize(("transport", "costs"), [("HCCS", [12]), ("RDMA", [])])
def test_a_slow_link_among_those_of_its_transport(transport, costs):
    links = [row("link", "dp", f"0-{peer}", "HCCS", ms=4, amount=6e7) for peer in range(1, 7)]

    job = job_of(rank(links, row("link", "dp", "0-7", transport, ms=16, amount=6e7), known=[facts.ASCEND]))

    assert [each.cost_ms for each in job.findings if "link 0-7" in each.message] == pytest.approx(costs)


def test_several_slow_functions_are_all_named_and_not_taken_for_many_operators():
    lines = [row("line", f"train.py:1 in {name}", ms=20, amount=20) for name in ("mask", "log", "score")]

    (finding,) = job_of(rank(lines, idle=LATE)).findings

    assert ([fix.rule for fix in finding.fixes], finding.advice.count("20.0 ms at train.py")) == (["slow_function"], 3)


def test_a_slow_ranks_line_is_in_the_function_that_takes_longer_than_on_its_peers():
    def idle_rank(number, **lines):
        rows = [Total("line", (line, ""), [0, 1], [1, 1], [ms, ms]) for line, ms in lines.items()]
        summary = rank(number=number, idle={"late": sum(lines.values())}, dp_wait=90 - sum(lines.values()))
        summary.steps.append(msgspec.structs.replace(summary.steps[0], number=1))
        summary.causes.totals = rows
        return summary

    usual = idle_rank(0, **{"a.py:1 in prepare": 30, "a.py:2 in prepare": 20})
    slow = idle_rank(1, **{"a.py:1 in prepare": 20, "a.py:2 in prepare": 30, "a.py:5 in log": 30})

    assert [each.where for each in job_of([usual, slow]).findings if each.kind == "slow_rank"] == [["a.py:5 in log"]]


def test_kernels_on_several_streams_save_no_more_than_the_step():
    assert savings(rank(kernel("vectorized_elementwise_kernel", 300))) == {"unfused_kernels": pytest.approx(100)}


def test_small_calls_within_layers_are_not_to_be_joined():
    summary = waiting(calls=200, nbytes=400_000)
    summary.causes.totals[0].key = (*summary.causes.totals[0].key[:-1], facts.SMALL_IN_FORWARD)

    assert "fewer layers" in job_of(summary).findings[0].advice


@pytest.mark.parametrize(
    ("device", "dtype", "peak"),
    [("NVIDIA H100 PCIe", "bf16", 756), ("NVIDIA H100 MIG 3g.40gb", "bf16", None), ("NVIDIA H100", "fp64", None)],
)
def test_a_peak_is_used_only_where_it_applies(device, dtype, peak):
    job = job_of(rank(GEMM, row("flops", "gemm", dtype, ms=100, amount=1), device=device))

    assert job.explanation.flops.peak_tflops == peak


def test_families_of_names_that_only_look_alike():
    assert list(map(family_of, ("SigmoidGrad", "aten::normal_", "wgrad_alg0_engine"))) == ["other", "other", "conv"]


def test_the_hosts_time_around_small_calls_is_no_second_finding():
    summary = waiting(calls=200, nbytes=400_000, idle={"late": 20})
    summary.causes.totals.append(row("line", "train.py:9 in sync", ms=20))

    assert savings(summary) == {"join_calls": 60}
