"""The supported object stores, and the settings that each needs. Any other URL is passed to fsspec unchanged."""

import errno
import os
import time
import uuid
from collections.abc import Generator, Iterator
from concurrent.futures import Future, as_completed
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import IO, Any
from urllib.parse import urlsplit

from proflaunch.errors import UsageError
from proflaunch.storage.credentials import scrub
from proflaunch.storage.retry import error_text, is_refusal

_PART_BYTES = 16 << 20
_AZURE_BLOCK_BYTES = 1 << 20
_AZURE_MAX_BLOCKS = 50_000  # the service's limit for one blob
_AZURE_MAX_CONCURRENCY = 8


@dataclass(frozen=True)
class Store:
    protocols: tuple[str, ...]
    package: str
    extra: str
    credentials: str  # the environment variables that usually hold them, for messages
    upload_options: dict[str, int] = field(default_factory=dict)  # by default s3fs buffers 500 MB of a file


S3 = Store(
    ("s3", "s3a"),
    "s3fs",
    "s3",
    "AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_ENDPOINT_URL",
    {"chunksize": _PART_BYTES, "max_concurrency": 3},
)
AZURE = Store(("az", "abfs", "abfss"), "adlfs", "azure", "AZURE_STORAGE_ACCOUNT_NAME and AZURE_STORAGE_ACCOUNT_KEY")
STORES = (
    S3,
    Store(("gs", "gcs"), "gcsfs", "gcs", "GOOGLE_APPLICATION_CREDENTIALS", {"chunksize": _PART_BYTES}),
    AZURE,
)
# Huawei, Aliyun and Tencent, reached through their S3 interfaces.
_EXAMPLE_ENDPOINTS = {
    "obs": "https://obs.cn-north-4.myhuaweicloud.com",
    "oss": "https://oss-cn-hangzhou.aliyuncs.com",
    "cos": "https://cos.ap-beijing.myqcloud.com",
}
_VIRTUAL_HOSTED_ONLY = (".myhuaweicloud.com", ".aliyuncs.com", ".myqcloud.com")


def store_of(protocol: str) -> Store | None:
    return next((store for store in STORES if protocol in store.protocols), None)


def open_url(url: str) -> tuple[Any, str]:
    """Returns a URL's file system and its path there. A store's listings are not cached, as other nodes write too."""
    import fsspec

    protocol, _, rest = url.partition("://")
    store = S3 if protocol in _EXAMPLE_ENDPOINTS else store_of(protocol)
    options: dict[str, Any] = {}
    if store:
        _check_url(url, store)
        options["use_listings_cache"] = False
    if store is S3:
        url, options["config_kwargs"] = f"s3://{rest}", _s3_settings()
    try:
        fs, path = fsspec.core.url_to_fs(url, **options)
    except Exception as error:  # each back end has errors of its own
        raise UsageError(f"{scrub(url)}: {error_text(error)}.") from error
    # fsspec's event loop is shared with the calling program, so keep any handler that it has set.
    if (loop := getattr(fs, "loop", None)) and loop.get_exception_handler() is None:
        loop.set_exception_handler(_ignore_lost_connections)
    return fs, path.rstrip("/") or path


def azure_container_exists(fs: Any, container: str) -> bool:
    """Returns whether the container exists. adlfs's own check would warn and return True on any failure.

    A refusal counts as True, since credentials may allow writing to a container but not reading its properties.
    A wrong account key raises, since it gives no access at all.
    """
    from azure.core.exceptions import ClientAuthenticationError
    from fsspec.asyn import sync

    if getattr(fs, "assume_container_exists", None):
        return True
    try:
        return bool(sync(fs.loop, fs.service_client.get_container_client(container).exists))
    except Exception as error:
        has_key = hasattr(fs.service_client.credential, "account_key")
        is_wrong_key = has_key and isinstance(error, ClientAuthenticationError)
        if is_refusal(error) and not is_wrong_key:
            return True
        raise


def upload_to_azure(fs: Any, path: str, source: IO[bytes], timeout_s: float, mode: str) -> Generator[int, None, None]:
    """Uploads in small blocks, yielding the total bytes sent after each. The blob appears only at the end.

    adlfs's `put_file` and `pipe_file` send up to 64 MiB in one request, and report no progress meanwhile. A file from
    its `open` commits what it has when it is closed or garbage-collected, even after a failure.
    """
    from azure.core.exceptions import ResourceNotFoundError

    size = source.seek(0, os.SEEK_END)
    source.seek(0)
    try:
        if size > _AZURE_BLOCK_BYTES:
            yield from _upload_blocks(fs, path, source, size, timeout_s, mode)
        else:
            fs.pipe_file(path, source.read(size), mode=mode)
            yield size
    except ResourceNotFoundError as error:
        raise FileNotFoundError(errno.ENOENT, "No such container", path.partition("/")[0]) from error


def _upload_blocks(fs: Any, path: str, source: IO[bytes], size: int, timeout_s: float, mode: str) -> Iterator[int]:
    import asyncio

    from azure.core import MatchConditions
    from azure.storage.blob import BlobBlock
    from fsspec.asyn import sync

    blob = fs.service_client.get_blob_client(*fs.split_path(path)[:2])
    block_bytes = max(_AZURE_BLOCK_BYTES, -(-size // _AZURE_MAX_BLOCKS))
    blocks: list[BlobBlock] = []
    arrived, concurrency = 0, 1
    while source.tell() < size:
        began = time.monotonic()
        sizes: dict[Future[Any], int] = {}
        try:
            while len(sizes) < concurrency and (content := source.read(min(block_bytes, size - source.tell()))):
                blocks.append(BlobBlock(uuid.uuid4().hex))  # so that two writers' blocks never mix
                staging = blob.stage_block(blocks[-1].id, content)
                sizes[asyncio.run_coroutine_threadsafe(staging, fs.loop)] = len(content)
            if not sizes:
                raise ValueError("the file shrank while it was being uploaded")
            for request in as_completed(sizes):
                request.result()
                arrived += sizes[request]
                yield arrived
        finally:
            for request in sizes:
                request.cancel()
        # Concurrent blocks on a slow link all finish late, so add concurrency only while well within the timeout.
        is_quick = time.monotonic() - began < timeout_s / 8
        concurrency = min(2 * concurrency, _AZURE_MAX_CONCURRENCY) if is_quick else max(concurrency // 2, 1)
    condition = {"match_condition": MatchConditions.IfMissing} if mode == "create" else {}
    sync(fs.loop, blob.commit_block_list, blocks, metadata={"is_directory": "false"}, **condition)  # as adlfs marks it


def _ignore_lost_connections(loop: Any, context: dict[str, Any]) -> None:
    """Suppresses asyncio's traceback for a lost connection. The request fails too, and is retried or reported."""
    if not isinstance(context.get("exception"), ConnectionError):
        loop.default_exception_handler(context)


def _check_url(url: str, store: Store) -> None:
    protocol, _, rest = url.partition("://")
    if scrub(url) != url and ("@" in rest or "?" in rest):
        raise UsageError(f"{scrub(url)}: keep credentials out of the URL. Set {store.credentials}.")
    if not rest.partition("/")[0]:
        raise UsageError(f"{url} names no bucket. Write {protocol}://BUCKET/FOLDER.")
    if find_spec(store.package) is None:
        raise UsageError(
            f"{url} needs {store.package}, from proflaunch's `{store.extra}` extra. "
            f"Install it with: pip install {store.package}"
        )
    if protocol in _EXAMPLE_ENDPOINTS and not _s3_endpoint():
        raise UsageError(f"{url} needs its region's endpoint, as in AWS_ENDPOINT_URL={_EXAMPLE_ENDPOINTS[protocol]}")


def _s3_endpoint() -> str | None:
    import fsspec

    configured = fsspec.config.conf.get("s3", {})
    places = (
        configured.get("endpoint_url"),
        configured.get("client_kwargs", {}).get("endpoint_url"),
        os.environ.get("AWS_ENDPOINT_URL_S3"),
        os.environ.get("AWS_ENDPOINT_URL"),
    )
    return next(filter(None, places), None)


def _s3_settings() -> dict[str, Any]:
    import fsspec
    from botocore.config import Config

    settings: dict[str, Any] = {"retries": {"max_attempts": 1}}  # we retry, within our own deadline
    endpoint = _s3_endpoint()
    if endpoint and "request_checksum_calculation" in Config.OPTION_DEFAULTS:
        # Services other than AWS reject the upload checksums that botocore has sent since 1.36.
        settings.update(request_checksum_calculation="when_required", response_checksum_validation="when_required")
    if endpoint and (urlsplit(endpoint).hostname or "").endswith(_VIRTUAL_HOSTED_ONLY):
        settings["s3"] = {"addressing_style": "virtual"}
    return settings | dict(fsspec.config.conf.get("s3", {}).get("config_kwargs", {}))
