"""On-demand runs in the summary, on the page and in `compare`."""

import json
import shlex
import shutil

from proflaunch.analysis.job.comparison import check_limit
from proflaunch.analysis.options import Options
from proflaunch.cli.main import main
from proflaunch.flows.analyze.compare import compare_paths
from proflaunch.flows.analyze.paths import analyze_paths
from proflaunch.reports.files import REPORT_FILE, result_files

from support.stored_run import FORMAT_1

ON_DEMAND = FORMAT_1.with_name("format_1_on_demand")


def test_the_suggested_command_compares_whole_runs_and_the_plain_one_points_to_it(tmp_path, capsys):
    other = str(shutil.copytree(ON_DEMAND, tmp_path / "other"))
    main(["analyze", str(ON_DEMAND)])
    (command,) = (line for line in capsys.readouterr().out.splitlines() if "proflaunch compare" in line)

    assert main([*shlex.split(command)[1:], other, "--json", "-"]) == 0
    assert [run["name"] for run in json.loads(capsys.readouterr().out)["runs"]] == ["before", "after"]
    assert main(["compare", str(ON_DEMAND), other]) == 0
    out, err = capsys.readouterr()
    assert "other/window_1" in out and f"{command.strip()} {other} [windows_compared]" in err


def test_the_gate_passes_over_the_baselines_own_windows_only_beside_another_run(tmp_path):
    first, second = (shutil.copytree(ON_DEMAND, tmp_path / name) for name in "ab")
    windows = [first / "window_1", shutil.copytree(first / "window_1", first / "window_2"), second / "window_1"]

    def over_the_limit(paths):
        runs, _ = compare_paths(list(map(str, paths)), [Options()] * len(paths))
        for run in runs[1:]:
            run.changes["time"] = type(run.changes["time"])(1e6, 1e3, 0.0, True)
        return [run.name.removeprefix(f"{tmp_path}/") for run in check_limit(runs, 0.05)[0]]

    assert (over_the_limit(windows), over_the_limit(windows[:2])) == (["b/window_1"], ["window_2"])


def test_the_page_names_each_window_and_links_it_only_from_the_run_folder():
    job = analyze_paths([str(ON_DEMAND)], Options())

    in_run, elsewhere = (result_files(job, is_in_run=each)[REPORT_FILE].decode() for each in (True, False))

    assert '<a href="window_1/report.html">window_1</a> (steps' in in_run
    assert '"window">window_1 (steps' in elsewhere
