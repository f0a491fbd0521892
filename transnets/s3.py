"""The S3 client behind `transnets.storage`: it waits out an outage, and reports a wrong set-up at once."""

import asyncio
import errno
import logging
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any
from urllib.parse import urlsplit

import s3fs
from botocore import exceptions as aws

from transnets.errors import UserError

OPTIONS = {
    "use_listings_cache": False,  # other processes write where we read
    "max_concurrency": 1,  # s3fs would not retry a parallel download that broke off
    "fixed_upload_size": True,  # Cloudflare R2 refuses parts of unequal sizes
    "config_kwargs": {"retries": {"total_max_attempts": 1}},  # botocore's waits are random
}
TRANSIENT = {408, 429, 500, 502, 503, 504, "RequestTimeout"}  # S3 sends the last with status 400

_anonymous: dict[str, bool] = {}  # for each bucket that has answered this process


class RetryingS3(s3fs.S3FileSystem):
    """Calls `before_rewrite` with the URL of a write or a removal that it is about to try again."""

    retries = 15  # the growing waits before them come to 104 seconds

    def __init__(self, before_rewrite: Callable[[str], None], **options: Any) -> None:
        super().__init__(**options)
        self._before_rewrite, self._hooked = before_rewrite, None

    def mkdir(self, *_: Any, **__: Any) -> None:
        """S3 has no folders. s3fs would create the bucket if a policy limited to a prefix hides it."""

    async def set_session(self, *arguments: Any, **options: Any) -> Any:
        client = await super().set_session(*arguments, **options)
        if client is not self._hooked:
            self._hooked = client
            client.meta.events.register("before-parameter-build.s3", _note_url)
            client.meta.events.register("needs-retry.s3", self._needs_retry)
        return client

    async def _needs_retry(
        self, attempts: int, response: Any, caught_exception: Any, operation: Any, request_dict: Any, **_: Any
    ) -> int | None:
        """botocore asks after every attempt. A server's own words may quote a key, so none is passed on."""
        url = request_dict["context"]["transnets_url"]
        if response:
            status, code = response[0].status_code, response[1].get("Error", {}).get("Code")
            if status == 403:
                raise PermissionError(errno.EACCES, f"S3 refused {operation.name} ({code})", url)
            if not {status, code} & TRANSIENT:
                return None
        elif isinstance(caught_exception, aws.SSLError):
            return None
        if attempts > self.retries:  # s3fs repeats a whole read on top of its requests, but not after this
            raise UserError(
                f"no answer from {_endpoint()}: check AWS_ENDPOINT_URL, the network and the server"
            )
        await asyncio.sleep(min(0.1 * 1.7 ** (attempts - 1), 15))
        if operation.http["method"] not in ("GET", "HEAD"):
            await asyncio.to_thread(self._before_rewrite, url)
        return 0  # further seconds to wait


class FailFastS3(RetryingS3):
    retries, connect_timeout, read_timeout = 1, 3, 5


def _note_url(params: dict[str, Any], context: dict[str, Any], **_: Any) -> None:
    context["transnets_url"] = f"s3://{params.get('Bucket')}/{params.get('Key') or params.get('Prefix', '')}"


def connect(path: str, before_rewrite: Callable[[str], None]) -> RetryingS3:
    """The file system for `path` (bucket/key). The first use of a bucket checks that it can be read."""
    bucket, _, key = path.partition("/")
    if bucket not in _anonymous:
        # A Ray worker may start in the middle of an outage, and its driver has already checked the address.
        client = partial(RetryingS3 if _in_worker() else FailFastS3, before_rewrite, **OPTIONS)
        _anonymous[bucket] = _check(client, bucket, key)
    return RetryingS3(before_rewrite, **OPTIONS, **({"anon": True} if _anonymous[bucket] else {}))


def _in_worker() -> bool:
    if not ((ray := sys.modules.get("ray")) and ray.is_initialized()):
        return False
    context, log = ray.get_runtime_context(), logging.getLogger("ray.runtime_context")
    log.addFilter(mute := lambda _: False)  # a driver is warned that it has no task
    try:
        return bool(context.get_actor_id() or context.get_task_id())
    finally:
        log.removeFilter(mute)


def _check(client: Callable[..., RetryingS3], bucket: str, key: str) -> bool:
    """Whether to read the bucket without credentials: there are none that it takes, and it is public."""

    def read(filesystem: RetryingS3) -> None:
        try:
            filesystem.call_s3("list_objects_v2", Bucket=bucket, Prefix=key and f"{key}/", MaxKeys=1)
        except PermissionError:
            if not (key and filesystem.isfile(f"{bucket}/{key}")):  # a file can be read without a listing
                raise

    try:
        try:
            read(client())
            return False
        except aws.NoCredentialsError, PermissionError:
            with suppress(PermissionError):
                read(client(anon=True))
                return True
            raise
    except FileNotFoundError:
        raise UserError(f"there is no bucket s3://{bucket} at {_endpoint()}") from None
    except PermissionError:
        raise UserError(
            f"{_endpoint()} refused to list s3://{bucket}: check AWS_ACCESS_KEY_ID and "
            "AWS_SECRET_ACCESS_KEY, and what they may read"
        ) from None
    except aws.NoCredentialsError, aws.PartialCredentialsError, aws.ProfileNotFound:
        raise UserError(
            f"no credentials for s3://{bucket}: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, "
            "or AWS_PROFILE to a profile that exists"
        ) from None
    except aws.ParamValidationError:
        raise UserError(f"s3://{bucket} is not a valid bucket name") from None
    except (aws.BotoCoreError, OSError, ValueError) as error:
        raise UserError(
            f"cannot use s3://{bucket} ({type(error.__cause__ or error).__name__}): check the AWS_* "
            "variables; AWS_ENDPOINT_URL, if set, must be an S3 server's http:// or https:// address"
        ) from None


def _endpoint() -> str:
    url = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    return urlsplit(url).netloc.rpartition("@")[2] if url else "Amazon S3"
