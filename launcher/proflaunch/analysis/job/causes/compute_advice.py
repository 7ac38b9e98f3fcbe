"""The rules of advice about compute. advice.py lists them."""

import re

from proflaunch.analysis import causes
from proflaunch.analysis.causes import KERNEL, Work
from proflaunch.analysis.families import PRODUCTS
from proflaunch.analysis.job.causes.evidence import Case, Evidence, Suggestion
from proflaunch.analysis.job.causes.tables import named_work, work_of_step
from proflaunch.analysis.run.wording import ms_text, short_name

_WITHOUT_TENSOR_CORES = re.compile(r"^(?!.*tf32).*(sgemm|scudnn|_ffma_|simt|^Cijk_\w{4}_\w{4}_S[B_])")
_LAYOUT_CHANGE = re.compile("(?i)nchwtonhwc|nhwctonchw|^batched_transpose")
_WITHOUT_TF32 = re.compile(r"V100|\bT4\b|P100|MI[12]\d\d")
_OWN_FUNCTION = re.compile(r"(?!Compiled)\w+(?<!\d)")  # an autograd.Function that is written in Python
_UNFUSED = ("elementwise", "norm", "reduce", "layout")


def _is_over(case: Case, ms: float, share: float) -> bool:
    return ms > share * case.evidence.step_ms


def _without_overlap(case: Case, ms: float) -> float:
    """Scales a sum of kernels' times down to elapsed time, since streams overlap."""
    total_ms = sum(each.ms for each in case.evidence.tables.families)
    return ms * min(1.0, float(case.evidence.work.compute.mean()) / total_ms) if total_ms else ms


def _kernels(evidence: Evidence, pattern: re.Pattern[str]) -> list[Work]:
    return [each for each in work_of_step(evidence.tables, KERNEL) if pattern.search(each.name)]


def generation(case: Case) -> Suggestion:
    phases = [each for each in case.evidence.tables.phases if each.name == causes.WITHOUT_GRADIENTS]
    if not _is_over(case, ms := sum(each.ms for each in phases), 0.1):
        return None
    place = f" at {phases[0].line}" if phases[0].line else ""
    return f"Forward without gradients{place} takes {ms_text(ms)}: run it less often, or in larger batches.", ms


def fp32_products(case: Case) -> Suggestion:
    tables = case.evidence.tables
    ms = sum(each.ms for each in _kernels(case.evidence, _WITHOUT_TENSOR_CORES) if each.family in PRODUCTS)
    if is_ascend := causes.ASCEND in case.evidence.facts:
        ms = sum(each.ms for each in (tables.flops.families if tables.flops else ()) if each.dtypes == ["fp32"])
    if not _is_over(case, ms, 0.03):
        return None
    has_tf32 = not (is_ascend or _WITHOUT_TF32.search(tables.device_name or ""))
    way = "torch.autocast" + ", or torch.set_float32_matmul_precision('high')" * has_tf32
    text = f"Matmuls and convolutions in plain float32 take {ms_text(ms)}: put them on the matrix cores with {way}."
    return text, _without_overlap(case, ms)


def channels_last(case: Case) -> Suggestion:
    has_convolutions = any(each.family == "conv" for each in case.evidence.tables.families)
    if not (
        has_convolutions
        and _is_over(case, ms := sum(each.ms for each in _kernels(case.evidence, _LAYOUT_CHANGE)), 0.01)
    ):
        return None
    return (
        f"Convolutions change layout for {ms_text(ms)}: use memory_format=torch.channels_last for model and input.",
        _without_overlap(case, ms),
    )


def unfused_optimizer(case: Case) -> Suggestion:
    evidence = case.evidence
    owners = [each for each in evidence.tables.idle_by_owner if "optimizer" in f"{each.name} {each.within}".lower()]
    ms = evidence.part("comp_opt") + sum(each.ms for each in owners if "zero_grad" not in each.name)
    is_unfused = causes.FUSABLE_OPTIMIZER in evidence.facts and causes.FUSED_OPTIMIZER not in evidence.facts
    if not (is_unfused and _is_over(case, ms, 0.05)):
        return None
    way = "use one of torch_npu.optim's fused ones" if causes.ASCEND in evidence.facts else "build it with fused=True"
    return f"The optimizer takes {ms_text(ms)} and is not fused: {way}.", ms


def unfused_kernels(case: Case) -> Suggestion:
    evidence = case.evidence
    ms = sum(each.ms for each in evidence.tables.families if each.family in _UNFUSED)
    if not evidence.work.on_device or causes.COMPILED in evidence.facts or not _is_over(case, ms, 0.25):
        return None
    way = "torch_npu's fused operators" if causes.ASCEND in evidence.facts else "torch.compile"
    return (
        f"Elementwise, norm, reduction and layout kernels take {ms_text(ms)}: fuse them with {way}.",
        _without_overlap(case, ms),
    )


def recomputation(case: Case) -> Suggestion:
    if not _is_over(case, ms := case.evidence.part("comp_rec"), 0.1):
        return None
    return f"Recomputation takes {ms_text(ms)}: checkpoint fewer layers, if memory allows.", ms


def largest_operator(case: Case) -> Suggestion:
    if not (rows := named_work(case.evidence.tables)):
        return None
    worst, flops = rows[0], case.evidence.tables.flops
    of_family = next((each for each in (flops.families if flops else ()) if each.family == worst.family), None)
    if of_family and of_family.share_of_peak and of_family.share_of_peak < 1:
        text = f"Its {worst.family} kernels reach {of_family.share_of_peak:.0%} of peak: try larger or aligned shapes."
        return text, _without_overlap(case, of_family.ms * (1 - of_family.share_of_peak))
    name, ms = short_name(worst.name), _without_overlap(case, worst.ms)
    if not case.evidence.work.on_device and _OWN_FUNCTION.fullmatch(name):
        return f"{name} spends that time in its own code, outside torch's operators: speed that code up.", ms
    return f"Give {name} less to do, or a lower precision.", ms
