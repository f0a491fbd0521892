"""The S3 client behind `transnets.storage`: it waits out an outage, and reports a wrong set-up at once."""

import os
import sys
from typing import Any
from urllib.parse import urlsplit

import s3fs
from botocore import exceptions as aws
from fsspec.asyn import sync_wrapper

from transnets.errors import UserError

UNREACHABLE = (aws.ConnectionError, aws.HTTPClientError, TimeoutError)

_checked: set[str] = set()  # buckets that have answered this process


def _is_outage(error: BaseException | None) -> bool:
    if isinstance(error, aws.ClientError):
        return error.response.get("ResponseMetadata", {}).get("HTTPStatusCode") in (500, 502, 503, 504)
    return isinstance(error, UNREACHABLE) and not isinstance(error, aws.SSLError)


s3fs.core.set_custom_error_handler(_is_outage)


class PatientS3(s3fs.S3FileSystem):
    retries = 15  # s3fs's growing waits between them come to 104 seconds

    async def _call_s3(self, *arguments: Any, **options: Any) -> Any:
        try:
            return await super()._call_s3(*arguments, **options)
        except Exception as error:
            # s3fs repeats a whole read on top of each request in it. A UserError ends that too.
            if _is_outage(error) or _is_outage(error.__cause__):
                raise UserError(
                    f"no answer from {_endpoint()}: check AWS_ENDPOINT_URL, the network and the server"
                ) from None
            raise

    call_s3 = sync_wrapper(_call_s3)


class HastyS3(PatientS3):
    retries = 2
    connect_timeout = 3
    read_timeout = 5


def connect(path: str) -> PatientS3:
    """The file system for `path` (bucket/key). The first use of a bucket checks that it can be listed."""
    options = {
        "use_listings_cache": False,  # other processes write where we read
        "max_concurrency": 1,  # s3fs would not retry a parallel download that broke off
        "config_kwargs": {"retries": {"total_max_attempts": 1}},  # botocore's waits are random
    }
    bucket, _, key = path.partition("/")
    if bucket not in _checked:
        # A Ray worker may start in the middle of an outage, and its driver has already checked the address.
        in_ray_worker = sys.argv[0].endswith("default_worker.py")
        _check((PatientS3 if in_ray_worker else HastyS3)(**options), bucket, key)
        _checked.add(bucket)
    return PatientS3(**options)


def _check(filesystem: PatientS3, bucket: str, key: str) -> None:
    # A server's or botocore's own words may quote a key, so none of them is passed on.
    try:
        filesystem.call_s3("list_objects_v2", Bucket=bucket, Prefix=key, MaxKeys=1)
    except FileNotFoundError:
        raise UserError(f"there is no bucket s3://{bucket} at {_endpoint()}") from None
    except PermissionError:
        raise UserError(
            f"{_endpoint()} refused to list s3://{bucket}: check AWS_ACCESS_KEY_ID and "
            "AWS_SECRET_ACCESS_KEY, and what they may read"
        ) from None
    except (aws.NoCredentialsError, aws.PartialCredentialsError, aws.ProfileNotFound):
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
