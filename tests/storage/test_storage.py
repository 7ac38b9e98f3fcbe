"""Deadlines, retries, each store's settings, and credentials."""

import asyncio
import gc
import io
import os
import threading
import time

import fsspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from proflaunch.errors import UsageError
from proflaunch.storage.credentials import scrub, scrub_command
from proflaunch.storage.location import Location
from proflaunch.storage.retry import Deadline, StorageError, with_retries

from support.servers import BUCKET


def failing(*errors):
    left = list(errors)

    def action():
        if left:
            raise left.pop(0)
        return "done"

    return action


def test_a_transient_error_is_retried_and_a_refusal_is_not():
    assert with_retries(failing(ConnectionError()), "there", Deadline(30)) == "done"
    refusal = r"^there: Access Denied\. Check the credentials, and what they may access\.$"
    with pytest.raises(StorageError, match=refusal):
        with_retries(failing(PermissionError("Access Denied")), "there", Deadline(30))


def sdk_error(cause=None, **attributes):
    error = Exception("Refused")
    vars(error).update(attributes)
    error.__cause__ = cause
    return error


@pytest.mark.parametrize(("status", "reason"), [(401, "Unauthorized"), (403, "Forbidden"), (429, "Too Many Requests")])
@pytest.mark.parametrize("sdk", ["azure", "gcsfs", "aiohttp", "requests", "s3fs"])
def test_a_refusal_from_each_sdk_is_recognized(monkeypatch, sdk, status, reason):
    monkeypatch.setattr("proflaunch.storage.retry._FIRST_PAUSE_S", 0)
    error = {
        "azure": sdk_error(status_code=status),
        "gcsfs": OSError(f"{reason}: b/o\nNo access") if status == 403 else sdk_error(code=status),
        "aiohttp": sdk_error(status=status),
        "requests": sdk_error(response=sdk_error(status_code=status)),
        "s3fs": sdk_error(sdk_error(response={"ResponseMetadata": {"HTTPStatusCode": status}})),
    }[sdk]

    if status == 429:
        assert with_retries(failing(error), "there", Deadline(30)) == "done"
    else:
        with pytest.raises(StorageError, match="Check the credentials"):
            with_retries(failing(error), "there", Deadline(30))


def test_credentials_that_cannot_be_used_get_the_advice_too():
    signing_error = type("AzureSigningError", (type("ClientAuthenticationError", (Exception,), {}),), {})
    with pytest.raises(StorageError, match="Check the credentials"):
        with_retries(failing(signing_error("Incorrect padding")), "there", Deadline(30))


def test_the_deadline_limits_time_without_progress_not_total_time():
    never = threading.Event()
    with pytest.raises(StorageError, match="no answer"):
        with_retries(never.wait, "there", Deadline(0.05))
    never.set()

    deadline = Deadline(0.5)
    assert len(with_retries(lambda: [(time.sleep(0.02), deadline.renew()) for _ in range(40)], "there", deadline)) == 40


@pytest.mark.parametrize(("error", "is_logged"), [(ConnectionResetError, False), (KeyError, True)])
def test_a_lost_connection_leaves_no_traceback_from_the_background(caplog, error, is_logged):
    loop = Location.of("http://127.0.0.1/never-asked").fs.loop

    async def abandon_a_failure():
        loop.create_future().set_exception(error())
        gc.collect()

    asyncio.run_coroutine_threadsafe(abandon_a_failure(), loop).result()

    assert ("never retrieved" in caplog.text) == is_logged


def test_an_upload_that_arrives_short_is_an_error(tmp_path, monkeypatch):
    (tmp_path / "trace").write_bytes(b"12345")
    file = Location.of("memory://short/trace")
    monkeypatch.setattr(file.fs, "put_file", lambda _source, path, **_: file.fs.pipe_file(path, b"123"))

    with pytest.raises(StorageError, match="3 bytes arrived of 5"):
        file.copy_from(tmp_path / "trace")


@pytest.mark.parametrize("url", ["{}/claimed", "memory://{}/claimed"])
def test_the_first_writer_to_create_a_file_wins(tmp_path, url):
    file = Location.of(url.format(tmp_path))
    file.create(b"first")
    file.create(b"second")

    assert (file.read(), file.parent.files()) == (b"first", {"claimed": 5})


@pytest.mark.slow
def test_a_remote_file_reads_like_a_local_one(s3, monkeypatch):
    monkeypatch.setattr("proflaunch.storage.location._BLOCK_BYTES", 300)
    content = bytes(range(250)) * 4
    file = Location(s3.fs, f"{BUCKET}/ranges [1].bin")
    file.write(content)

    @given(st.lists(st.tuples(st.integers(0, 1100), st.integers(-1, 700)), max_size=3))
    def check(reads):
        with file.open() as remote, io.BytesIO(content) as local:
            for at, count in reads:
                assert (remote.seek(at), remote.read(count)) == (local.seek(at), local.read(count))

    check()


@pytest.mark.parametrize(
    ("url", "endpoint", "checksums", "addressing"),
    [
        ("s3://b/p", None, None, None),
        ("s3://b/p", "http://127.0.0.1:9", "when_required", None),
        ("obs://b/p", "https://obs.cn-north-4.myhuaweicloud.com", "when_required", {"addressing_style": "virtual"}),
        ("oss://b/p", "https://oss-cn-hangzhou.aliyuncs.com", "when_required", {"addressing_style": "virtual"}),
    ],
)
def test_the_settings_that_each_s3_service_needs(monkeypatch, url, endpoint, checksums, addressing):
    """No client is created and no endpoint is contacted: `url_to_fs` is replaced by a stub that returns its input."""
    dummy_keys = {"AWS_ACCESS_KEY_ID": "x", "AWS_SECRET_ACCESS_KEY": "x", "AWS_EC2_METADATA_DISABLED": "true"}
    monkeypatch.setattr(os, "environ", dummy_keys | ({"AWS_ENDPOINT_URL": endpoint} if endpoint else {}))
    monkeypatch.setattr(fsspec.config, "conf", {})
    monkeypatch.setattr(fsspec.core, "url_to_fs", lambda url, **options: (options["config_kwargs"], url))

    location = Location.of(url)

    assert location.path == "s3://b/p"
    assert (location.fs.get("request_checksum_calculation"), location.fs.get("s3")) == (checksums, addressing)
    if not endpoint:
        with pytest.raises(UsageError, match="needs its region's endpoint"):
            Location.of("obs://b/p")


def test_credentials_are_hidden_and_other_words_are_not(monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "abcdefgh1234")
    words = "--hf-token T wandb.api_key=K --max-tokens 5 --tokenizer gpt2 --use-token --lr 1 x=abcdefgh1234"

    assert " ".join(scrub_command(words.split())) == (
        "--hf-token *** wandb.api_key=*** --max-tokens 5 --tokenizer gpt2 --use-token --lr 1 x=***"
    )
    assert scrub("sftp://me:pw@host/a?sv=1&sig=abc") == "sftp://me:***@host/a?sv=1&sig=***"


@pytest.mark.parametrize(
    "words", ["--env=HF_TOKEN=XX", "--wandb-key XX", "--db-pass XX", "https://XX@host/x", '--cfg {"api_key":"XX"}']
)
def test_credentials_in_other_forms_are_hidden(words):
    assert " ".join(scrub_command(words.split())) == words.replace("XX", "***")
