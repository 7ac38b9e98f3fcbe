"""The real adlfs and Azure SDK, against a mock of the Blob API on loopback."""

import random
import threading
import time
import tracemalloc

import pytest

from proflaunch.storage.location import Location
from proflaunch.storage.retry import StorageError

from support.azure_server import CONTAINER, KEY, AzureServer
from support.commands import proflaunch
from support.nodes import JOB

pytestmark = pytest.mark.slow

MIB = 1 << 20
CONTENT = random.Random(0).randbytes(8 * MIB + 5)
NO_ROLE, WRONG_KEY = (403, "AuthorizationPermissionMismatch"), (403, "AuthenticationFailed")
REFUSALS = [NO_ROLE, WRONG_KEY, (401, "NoAuthenticationInformation")]


@pytest.fixture(scope="module")
def server():
    """Yields one server for all tests, since fsspec caches the first file system that it creates."""
    with AzureServer() as server, pytest.MonkeyPatch.context() as patch:
        for name, value in server.env.items():
            patch.setenv(name, value)
        yield server


@pytest.fixture
def azure(server):
    server.reset()
    return server


@pytest.fixture
def trace(tmp_path):
    (tmp_path / "trace").write_bytes(CONTENT)
    return tmp_path / "trace"


def blob(timeout_s=5):
    return Location.of(f"az://{CONTAINER}/run/trace", timeout_s)


@pytest.mark.parametrize("method", ["copy_from", "publish", "create"])
def test_a_slow_upload_does_not_time_out(azure, trace, method):
    azure.bytes_per_s = 4 * MIB

    getattr(blob(timeout_s=1.2), method)(trace if method == "copy_from" else CONTENT)

    assert azure.blobs == {"run/trace": CONTENT}


@pytest.mark.parametrize("size", [0, 1, MIB, MIB + 1, 4 * MIB])
def test_every_size_arrives_and_is_counted(azure, trace, size):
    trace.write_bytes(CONTENT[:size])
    counts = [0]

    blob().copy_from(trace, counts.append)

    assert azure.blobs == {"run/trace": CONTENT[:size]}
    assert (counts == sorted(counts), counts[-1]) == (True, size)


def test_an_upload_keeps_little_of_the_file_in_memory(azure, trace):
    class DiscardingDict(dict):
        def __setitem__(self, *_):
            pass

    with trace.open("wb") as file:
        file.truncate(60 * MIB)
    azure.blocks = DiscardingDict()  # the server's memory is counted too
    azure.intercept = lambda kind: None if kind == "PUT block" else WRONG_KEY
    file = blob()

    tracemalloc.start()
    try:
        with pytest.raises(StorageError):
            file.copy_from(trace)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()

    assert peak < 45 * MIB
    assert azure.requests[-1] == "PUT blocklist"


def test_a_store_that_stops_responding_times_out_and_keeps_the_old_blob(azure, trace):
    resumed = threading.Event()
    azure.blobs["run/trace"] = b"old"
    azure.intercept = lambda _kind: None if len(azure.requests) < 2 or resumed.wait(5) else NO_ROLE

    with pytest.raises(StorageError, match=r"no answer in 0\.5 s"):
        blob(timeout_s=0.5).copy_from(trace)
    resumed.set()
    time.sleep(0.5)  # long enough for the upload to finish, had it wrongly continued

    assert azure.blobs == {"run/trace": b"old"}


def test_an_upload_that_is_refused_halfway_leaves_no_blob(azure, trace):
    azure.intercept = lambda _kind: NO_ROLE if len(azure.requests) == 4 else None

    with pytest.raises(StorageError, match="Check the credentials"):
        blob().copy_from(trace)

    assert azure.blobs == {}


def test_an_upload_is_retried_after_a_transient_error(azure, trace):
    azure.intercept = lambda _kind: (400, "InvalidBlockList") if len(azure.requests) == 1 else None

    blob().copy_from(trace)

    assert azure.blobs == {"run/trace": CONTENT}


@pytest.mark.parametrize("size", [1, 2 * MIB])
def test_the_first_of_two_writers_to_create_a_blob_wins(azure, size):
    azure.intercept = lambda kind: azure.blobs.update({"run/trace": b"first"}) if kind.startswith("PUT") else None

    blob().create(CONTENT[:size])

    assert azure.blobs == {"run/trace": b"first"}


@pytest.mark.parametrize("size", [1, 2 * MIB])
def test_a_missing_container_raises_file_not_found(azure, size):
    with pytest.raises(FileNotFoundError):
        Location.of("az://porfiles/trace", 2).write(CONTENT[:size])

    assert not Location.of("az://porfiles").exists()


@pytest.mark.parametrize("refusal", REFUSALS)
@pytest.mark.parametrize("call", ["copy_from", "write", "read", "exists", "size", "files", "remove"])
def test_a_refusal_is_not_retried_and_gets_advice(azure, trace, refusal, call):
    azure.intercept = lambda _kind: refusal
    arguments = {"copy_from": [trace], "write": [b"?"]}.get(call, [])

    with pytest.raises(StorageError, match=rf"{refusal[1]}\. Check the credentials, and what they may access\.$"):
        getattr(blob(timeout_s=2), call)(*arguments)

    assert len(azure.requests) == len(set(azure.requests))


@pytest.mark.parametrize("refusal", [NO_ROLE, WRONG_KEY])
def test_a_refusal_stops_the_launch_with_one_message(azure, tmp_path, refusal):
    azure.intercept = lambda _kind: refusal

    result = proflaunch(JOB, f"output.dir=az://{CONTAINER}/runs", cwd=tmp_path, env=azure.env)

    assert (result.status, result.stderr.count("\n")) == (2, 1), result.stderr
    assert f"{refusal[1]}. Check AZURE_STORAGE_ACCOUNT_NAME" in result.stderr
    assert KEY not in result.stderr
    assert len(azure.requests) == len(set(azure.requests))


def test_a_key_that_may_write_but_not_inspect_the_container_passes_the_check(azure, tmp_path):
    azure.intercept = lambda kind: NO_ROLE if kind == "GET container" else None

    result = proflaunch("doctor", f"output.dir=az://{CONTAINER}/runs", cwd=tmp_path, env=azure.env)

    assert (result.status, result.stderr, azure.blobs) == (0, "", {}), result.stdout
    assert "PUT blob" in azure.requests


def test_a_dry_run_notices_a_wrong_key(azure, tmp_path):
    azure.intercept = lambda _kind: WRONG_KEY

    result = proflaunch("--dry-run", JOB, f"output.dir=az://{CONTAINER}/runs", cwd=tmp_path, env=azure.env)

    assert (result.status, "Check AZURE_STORAGE_ACCOUNT_NAME" in result.stderr) == (2, True), result.stderr
