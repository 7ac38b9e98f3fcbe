"""Traces as people send them: in archives, compressed in other ways, behind links, and among other files."""

import bz2
import gzip
import io
import json
import lzma
import pickle
import shutil
import tarfile
import time
import zipfile

import fsspec
import pytest

from proflaunch import limits
from proflaunch.cli.main import main
from proflaunch.flows.analyze import summarize
from proflaunch.storage import tar_reader
from proflaunch.storage.archives import open_archive
from proflaunch.storage.location import Location

from support.commands import ROOT, shared_data
from support.kineto import Trace

try:
    from compression import zstd
except ImportError:
    from backports import zstd

COMPRESS = {"gz": gzip.compress, "xz": lzma.compress, "bz2": bz2.compress, "zst": zstd.compress}
ALL = (0, [0, 1, 2, 3], 5.0)  # the status, the ranks, and the mean of steps of 2, 4, 6 and 8 ms
LITTER = {
    "__MACOSX/job/._rank0.json": b"\0\5\x16\7",
    "__MACOSX/job/host_1_ascend_pt/._x": b"\0\5\x16\7",
    "job/._rank1.json": b"\0\5\x16\7",
    "job/.DS_Store": b"\0",
    "job/Thumbs.db": b"\xd0\xcf",
}


def trace(rank, pid=None):
    made = Trace(rank, 4, backend=None, pid=pid or 50 + rank).step(1, 1000, 2000 * (rank + 1))
    return made.span("aten::mm", 1000, 900, "python_function").span("aten::mm", 1000, 900).text()


def traces(ranks=range(4), folder="job/"):
    return {f"{folder}rank{rank}.json": trace(rank) for rank in ranks}


def tar_of(files, links=(), kind=tarfile.SYMTYPE):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as tar:
        for name, target in links:
            entry = tarfile.TarInfo(name)
            entry.type, entry.linkname = kind, target
            tar.addfile(entry)
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            tar.addfile(entry, io.BytesIO(content))
    return packed.getvalue()


def zip_of(files, method=zipfile.ZIP_DEFLATED):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", method) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return packed.getvalue()


def header_of(size, kind=tarfile.REGTYPE):
    entry = tarfile.TarInfo("rank0.json")
    entry.size, entry.type = size, kind
    return entry.tobuf(tarfile.GNU_FORMAT)


PACK = {
    "t.tar": tar_of,
    "t.zip": zip_of,
    "stored.ZIP": lambda files: zip_of(files, zipfile.ZIP_STORED),
    "windows.zip": lambda files: zip_of({name.replace("/", "\\"): content for name, content in files.items()}),
    "download": lambda files: gzip.compress(tar_of({f"./{name}": content for name, content in files.items()})),
    "nested.zip": lambda files: zip_of({"inner.tgz": gzip.compress(tar_of(files))}),
    "nested.tar.gz": lambda files: gzip.compress(tar_of({"inner.zip": zip_of(files)})),
    **{f"t.tar.{end}": lambda files, end=end: COMPRESS[end](tar_of(files)) for end in COMPRESS},
}


@pytest.fixture
def analyze(tmp_path, capsys, monkeypatch):
    """Writes the files and analyzes the paths. The summary and the messages are kept as attributes."""
    monkeypatch.chdir(tmp_path)

    def call(*paths, files=None):
        for name, content in (files or {}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(content)
        status = main(["analyze", *map(str, paths), "--strict", "--json", "-"])
        out, call.err = capsys.readouterr()
        call.summary = json.loads(out or "{}")
        ranks = [each["rank"] for each in call.summary.get("ranks", ())]
        return status, ranks, call.summary.get("mean", {}).get("time")

    return call


@pytest.mark.parametrize("name", PACK)
def test_an_archive_gives_all_its_ranks(analyze, name):
    copy = {"job/.ipynb_checkpoints/rank0-checkpoint.json": trace(0)}

    assert analyze(name, files={name: PACK[name](LITTER | traces() | copy)}) == ALL


@pytest.mark.parametrize("name", ["t.zip", "t.tar", "t.tar.gz"])
def test_worker_processes_read_one_archive(analyze, monkeypatch, name):
    monkeypatch.setattr(summarize, "_WORTH_A_PROCESS_BYTES", 0)

    assert analyze(name, files={name: PACK[name](traces())}) == ALL


@pytest.mark.parametrize("name", ["t.zip", "t.tar", "t.tar.zst"])
def test_an_archive_is_read_through_fsspec(analyze, tmp_path, name):
    fsspec.filesystem("memory").pipe_file(f"/{tmp_path.name}/{name}", PACK[name](traces()))

    assert analyze(f"memory://{tmp_path.name}/{name}") == ALL


def test_a_compressed_tar_is_read_without_its_scratch_file(tmp_path, analyze, monkeypatch):
    """As on a Dask worker, or with a full disk."""
    (tmp_path / "t.tgz").write_bytes(PACK["t.tar.gz"](traces()))
    sent = pickle.dumps(open_archive(Location.of("t.tgz")))
    monkeypatch.setattr(tar_reader, "_SPARE_DISK_BYTES", 1 << 80)

    assert (pickle.loads(sent) / "job/rank2.json").read() == trace(2)
    assert analyze("t.tgz") == ALL


def test_a_path_may_lead_into_an_archive(analyze):
    files = {"two.zip": zip_of(traces() | {"other/rank0.json": trace(0, pid=7)})}

    assert (analyze("two.zip", files=files)[0], "two.zip/other/rank0.json" in analyze.err) == (1, True)
    assert analyze("two.zip/job") == analyze("two.zip/j*/rank?.json") == ALL
    assert analyze("two.zip/job/rank1.json") == (0, [1], 4.0)


@pytest.mark.parametrize(
    "files",
    [
        {"a.tgz": PACK["t.tar.gz"](traces([0, 1])), "b.zip": zip_of(traces([2, 3])), "args.json": b"{}"},
        traces([0, 1]) | {"node1.tar": tar_of(traces([2, 3]))},
        traces([0, 1]) | {"partly_unpacked.tar": tar_of(traces())},
        traces() | {"job.zip": zip_of(traces()), "data.tar": b"damaged"},
        traces([0, 1, 2]) | {"rank3.json.zip": zip_of({"rank3.json": trace(3)})},
        {f"rank{rank}.json.{end}": COMPRESS[end](trace(rank)) for rank, end in enumerate(COMPRESS)},
        traces() | {"job/rank0.json.xz": lzma.compress(trace(0)), "job/rank0.json.gz": gzip.compress(trace(0))},
        traces([0, 1, 2]) | {"rank3.json.zst": zstd.compress(trace(3)[:50]) + zstd.compress(trace(3)[50:])},
        traces() | LITTER,
        {"0/t.json": trace(0)} | {f"{rank}.zip": zip_of({"t.json": trace(rank)}) for rank in range(4)},
    ],
    ids=[
        "by node",
        "mixed",
        "partly unpacked",
        "unpacked",
        "one zipped",
        "compressed",
        "copies",
        "frames",
        "litter",
        "one name",
    ],
)
def test_a_folder_gives_each_rank_once(analyze, files):
    assert analyze(".", files=files) == ALL


def test_another_runs_archive_beside_the_traces_is_left_out(analyze):
    files = traces([0]) | {"old.zip": zip_of({"old0.json": trace(0, pid=7), "old1.json": trace(1)})}

    assert (analyze(".", files=files), "old.zip: not read" in analyze.err) == ((0, [0], 2.0), True)


@pytest.mark.parametrize("run", ["format_1", "format_1_on_demand"])
@pytest.mark.parametrize("options", [(), ("--from-traces",)])
def test_an_archived_run_reads_as_its_folder_does(analyze, run, options):
    expected = analyze(ROOT / "tests/stored_runs" / run), analyze.summary["dims"]
    shutil.make_archive("run", "gztar", ROOT / "tests/stored_runs", run)

    assert (analyze("run.tar.gz", *options), analyze.summary["dims"]) == expected


def test_an_archived_ascend_capture_reads_as_its_folder_does(analyze):
    folder = shared_data("ascend/ddp_level1_text")
    shutil.make_archive("capture", "zip", folder.parent, folder.name)

    assert analyze("capture.zip") == analyze(folder)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (lambda: tar_of(traces() | {"../evil.json": b"{}"}), "outside its folder"),
        (lambda: tar_of({"/tmp/evil.json": b"{}"}), "outside its folder"),
        (lambda: zip_of({"a\\..\\..\\evil.json": b"{}"}), "outside its folder"),
        (lambda: tar_of({"out/evil.json": b"{}"}, [("out", "..")]), "outside its folder"),
        (lambda: tar_of({}, [("rank0.json", "../rank0.json")]), "outside the archive"),
        (lambda: gzip.compress(header_of(50 << 30)), "limit of 250 times"),
        (lambda: header_of(2 << 40), "limit of 1 TiB"),
        (lambda: gzip.compress(header_of(1 << 30, tarfile.XHDTYPE)), "limit of 16 MiB"),
        (lambda: zip_of({f"{n}.json": bytes(1 << 20) for n in range(3)}), "limit of 250 times"),
        (lambda: lzma.compress(tar_of(traces()) + bytes(3 << 20)), "limit of 250 times"),
        (lambda: zip_of({"a.json.gz": gzip.compress(b'[{"ph":"i"},' * 300_000)}), "limit of 250 times"),
        (lambda: tar_of(dict.fromkeys(map(str, range(21)), b"")), "limit of 20 members"),
        (lambda: zip_of({"a.zip": zip_of({"b.zip": zip_of({"c.zip": zip_of(traces())})})}), "limit of 3 deep"),
        (lambda: zip_of(traces())[:-40], "cut off or damaged"),
        (lambda: tar_of(traces()).replace(b"job/rank2", b"job/rankX"), "damaged"),
        (lambda: gzip.compress(tar_of(traces()))[:-8] + bytes(8), "damaged"),
        (lambda: b"7z\xbc\xaf\x27\x1c" + bytes(600), "7z format"),
        (lambda: b"", "cut off"),
    ],
)
def test_a_bad_archive_is_refused_quickly(tmp_path, analyze, monkeypatch, content, cause):
    monkeypatch.setattr(limits, "EXPANSION_FREE_BYTES", 2 << 20)
    monkeypatch.setattr(limits, "ARCHIVE_MEMBERS", 20)
    files = {"sent/t.tar": content(), "rank0.json": trace(0)}
    began = time.process_time()

    status, _, _ = analyze("sent/t.tar", files=files)

    assert (status, "sent/t.tar" in analyze.err, cause in analyze.err) == (1, True, True), analyze.err
    assert time.process_time() - began < 2
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["rank0.json", "sent", "t.tar"]


@pytest.mark.parametrize("lost", [0, 100, 600], ids=["between members", "in a header", "in a member"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_cut_off_tar_gives_its_whole_members_and_is_partial(analyze, pack, lost):
    whole = tar_of(traces())
    files = {"t.tar": pack(whole[: whole.index(b"job/rank2.json") + lost])}

    assert (analyze("t.tar", files=files), "cut off" in analyze.err) == ((3, [0, 1], 3.0), True)


@pytest.mark.parametrize("end", COMPRESS)
@pytest.mark.parametrize("damage", [lambda data: data[:-20], lambda data: data[:12] + bytes(30) + data[42:]])
def test_damaged_compressed_data_loses_only_its_rank(analyze, end, damage):
    files = traces([0, 1, 2]) | {f"rank3.json.{end}": damage(COMPRESS[end](trace(3)))}

    assert (analyze(".", files=files), f"rank3.json.{end}" in analyze.err) == ((3, [0, 1, 2], 4.0), True)


def test_links_within_a_tar_are_followed(analyze):
    links = [("job/rank3.json", "../blobs/9f"), ("job/latest.json", "rank0.json"), ("new", "job"), ("log", "/gone")]

    assert analyze("t.tar", files={"t.tar": tar_of(traces([0, 1, 2]) | {"blobs/9f": trace(3)}, links)}) == ALL


def test_linked_folders_are_searched_once(tmp_path, analyze):
    analyze("job", files=traces([0, 1]) | traces([2, 3], "far/") | {"other/rank0.json": trace(0, pid=7)})
    for name, target in {"node1": "../far", "again": "node1", "up": "..", "loop": ".", "a.json": "rank0.json"}.items():
        (tmp_path / "job" / name).symlink_to(target)
    (tmp_path / "far/back").symlink_to("../job")

    assert analyze("job") == ALL


def test_a_broken_link_is_named_if_ranks_are_missing(tmp_path, analyze):
    (tmp_path / "node1").symlink_to("unmounted")

    assert (analyze(".", files=traces([0, 1])), "node1" in analyze.err) == ((3, [0, 1], 3.0), True)
    assert analyze(".", files=traces()) == ALL


@pytest.mark.parametrize(
    "content",
    [
        lambda: b'{"vocab": {' + b'"token": 1, ' * 1_500_000 + b'"traceEvents": 2}}',
        lambda: gzip.compress(b'{"rocprofiler-sdk-tool": [{"records": [' + b'{"id": 1}, ' * 1_600_000 + b"{}]}]}", 1),
        lambda: json.dumps([{"instruction": "add", "args": 5, "name": [1]}] * 9000).encode(),
        lambda: b"[1, 2, 3]",
        lambda: b"[]",
        lambda: b'{"loss": 1}\n{"loss": 2}\n',
        lambda: b'{"log_history": [' + b'{"loss": 1}, ' * 100,
        lambda: '{"lr": 1}'.encode("utf-16"),
    ],
    ids=["tokenizer", "rocprofiler", "data set", "numbers", "empty list", "lines", "half written", "UTF-16"],
)
def test_other_json_is_passed_over_unless_it_is_named(analyze, content):
    assert analyze("job", files=traces() | {"job/other.json": content()}) == ALL
    assert (analyze("job/other.json")[0], "not a profiler trace" in analyze.err) == (1, True)


def test_traces_joined_into_one_file_are_not_read_as_the_first(analyze):
    status, _, _ = analyze("all.json", files={"all.json": trace(0) + trace(1)})

    assert (status, "several traces" in analyze.err) == (1, True)


@pytest.mark.parametrize(("ranks", "words"), [([0, 1], "ranks 0-1, 2 of the job's 4;"), (range(4), "ranks 0-3;")])
def test_the_headline_says_when_the_job_had_more_ranks(analyze, capsys, ranks, words):
    analyze(".", files=traces(ranks))

    main(["analyze", "."])

    assert words in " ".join(capsys.readouterr().out.split())


@pytest.mark.parametrize("pack", [bytes, *COMPRESS.values()])
def test_tars_joined_with_cat_are_one_archive(analyze, pack):
    joined = b"".join(pack(tar_of(traces(ranks))) for ranks in ([0], [1, 2], [3]))

    assert analyze("t.tar", files={"t.tar": joined}) == ALL


def test_other_data_after_a_tar_is_damage(analyze):
    assert analyze("t.tar", files={"t.tar": tar_of(traces()) + b"x" * 1024})[1] == []
    assert "damaged" in analyze.err


def test_a_copy_under_another_name_is_read_once(analyze):
    assert analyze("job", files=traces() | {"job/rank0 (1).json": trace(0)}) == ALL
    assert analyze("job", files={"job/rank0 (1).json": trace(0, pid=7)})[0] == 1
    assert "different runs" in analyze.err
