"""FLOP/s by family and over the step, against the device's peak."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from statistics import fmean

from proflaunch.analysis import causes
from proflaunch.analysis.causes import Causes, FamilyFlops, Flops, Total
from proflaunch.analysis.job.causes.means import Mean, mean_rows
from proflaunch.analysis.summaries import RankSummary

HALF, TF32, FP32, FP8 = "16-bit", "tf32", "fp32", "fp8"
# Dense TFLOP/s from the makers' data sheets. The first pattern that is in the device's name applies.
PEAKS: dict[str, dict[str, float]] = {
    "MIG": {},  # a part of a card, of a size that the name does not fix
    r"V100-(SXM|DGXS)": {HALF: 125, FP32: 15.7},
    r"\bA100\b": {HALF: 312, TF32: 156, FP32: 19.5},
    r"H100.NVL": {HALF: 835},
    r"H100.PCIe": {HALF: 756},
    r"\bH100\b": {HALF: 989, TF32: 494.5, FP32: 67, FP8: 1979},
    r"H200\b(?!.NVL)": {HALF: 989},
    r"\bH20\b": {HALF: 148},
    r"\bL40S\b": {HALF: 362},
    r"\bGB200\b": {HALF: 2500},
    r"\bB200\b": {HALF: 2250},
    r"MI210": {HALF: 181},
    r"MI250X": {HALF: 191.5},  # one die, which is what a rank gets
    r"MI300X": {HALF: 1307.4, TF32: 653.7, FP32: 163.4, FP8: 2614.9},
    r"MI350X": {HALF: 2300},
    r"MI355X": {HALF: 2500},
}
# A trace does not say whether float32 ran as TF32, so the highest peak that could apply is used.
_PEAK_TYPES = {"fp32": (TF32, FP32, HALF), "fp8": (FP8,), "fp64": ()}
_SET_PEAK = "For MFU, give the device's peak with analysis.peak_tflops, or --peak-tflops."


def job_flops(
    ranks: Sequence[RankSummary], summed: list[Total], steps: Collection[int], given_peak: float | None
) -> Flops | None:
    if not (chosen := [step for rank in ranks for step in rank.steps if step.number in steps]):
        return None
    means, first = mean_rows(ranks, steps, (causes.FLOPS, causes.KERNEL, causes.OPERATOR), summed), ranks[0].causes
    if not (rows := [row for row in means[causes.FLOPS] if row.ms and row.amount]):
        how = "Ascend's level 1 (+profile=npu_level1)" if causes.ASCEND in first.facts else "profile.record_shapes=true"
        has_shapes = causes.SHAPES in first.facts
        return Flops(note="no matmul's shapes were seen." if has_shapes else f"counting them needs {how}.")
    flops = Flops(
        cover=sum(row.ms for row in rows)
        / max(1e-9, sum(row.ms for row in means[causes.KERNEL] or means[causes.OPERATOR]))
    )
    for family in dict.fromkeys(row.key[0] for row in rows):
        own = [row for row in rows if row.key[0] == family]
        gflop, ms, peak = sum(row.amount for row in own), sum(row.ms for row in own), _peak(first, own, given_peak)[0]
        dtypes = sorted({row.key[1] for row in own} - {""})
        flops.families.append(FamilyFlops(family, dtypes, gflop, ms, gflop / ms, peak and gflop / ms / peak))
    flops.tflops = sum(row.amount for row in rows if not row.key[2]) / max(1e-9, fmean(step.time for step in chosen))
    flops.peak_tflops, flops.peak_type = _peak(first, rows, given_peak)
    flops.mfu = flops.peak_tflops and flops.tflops / flops.peak_tflops
    if flops.mfu is None:
        flops.note = _SET_PEAK
    elif any((each.share_of_peak or 0) > 1 for each in flops.families):
        flops.note = "The matmuls ran faster than this peak, so it is not the device's."
    elif any(step.parts.get("comp_unsplit", 0) > step.compute / 2 for step in chosen):
        flops.note = "The passes are unknown, so any recomputation counts too."
    return flops


def _peak(of_rank: Causes, rows: list[Mean], given: float | None) -> tuple[float | None, str | None]:
    """Returns the peak for the type that has most of the operations, and which peak that is."""
    if given:
        return given, "given"
    by_type: dict[str, float] = defaultdict(float)
    for row in rows:
        by_type[row.key[1]] += row.amount
    peaks = next((each for name, each in PEAKS.items() if re.search(name, of_rank.device_name or "")), {})
    peaks = {HALF: of_rank.peak_tflops} if of_rank.peak_tflops else peaks
    wanted = _PEAK_TYPES.get(max(by_type, key=by_type.__getitem__), (HALF,))
    return next(((peaks[each], each) for each in wanted if each in peaks), (None, None))
