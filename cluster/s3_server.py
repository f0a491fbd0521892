"""A SeaweedFS server with credentials, as the S3 of the local cluster and of the tests."""

import contextlib
import json
import os
import random
import secrets
import shutil
import signal
import socket
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

import botocore.session
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

MISSING = "SeaweedFS is not installed: run `make seaweedfs`, or put its `weed` program on PATH"
START_TIMEOUT = 90  # seconds
QUIET_PORTS = range(20_000, 32_768)  # above those of Ray's workers, and below the ephemeral ones
PARTS = ("master", "volume", "filer", "s3")


def find_weed() -> str | None:
    tools = Path(__file__).resolve().parents[1] / ".tools" / "seaweedfs" / "bin"
    return shutil.which("weed", path=f"{tools}{os.pathsep}{os.environ.get('PATH', '')}")


class S3Server:
    """Keeps its objects in `folder`. Its port and its keys stay the same across stop() and start()."""

    def __init__(self, folder: Path, host: str = "127.0.0.1") -> None:
        self.folder, self.host = folder, host
        flags = [f"-{part}.port{kind}" for part in PARTS for kind in ("", ".grpc")]
        self._ports = dict(zip(flags, _free_ports(host, len(flags)), strict=True))
        self._process: subprocess.Popen[bytes] | None = None
        self.environment = {
            "AWS_ENDPOINT_URL": f"http://{host}:{self._ports['-s3.port']}",
            "AWS_ACCESS_KEY_ID": secrets.token_hex(10),
            "AWS_SECRET_ACCESS_KEY": secrets.token_hex(20),
            "AWS_DEFAULT_REGION": "us-east-1",
        }

    def start(self) -> None:
        """Return once the server stores objects. Starting a running server does nothing."""
        if self._process:
            return
        weed = find_weed()
        if weed is None:
            raise RuntimeError(MISSING)
        self.folder.mkdir(parents=True, exist_ok=True)
        keys = {
            "accessKey": self.environment["AWS_ACCESS_KEY_ID"],
            "secretKey": self.environment["AWS_SECRET_ACCESS_KEY"],
        }
        identity = {"name": "transnets", "credentials": [keys], "actions": ["Admin"]}
        (self.folder / "s3.json").touch(0o600)
        (self.folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        command = [
            *(
                weed,
                "server",
                "-dir=.",
                f"-ip={self.host}",
                "-s3",
                "-s3.config=s3.json",
                "-s3.port.iceberg=0",
            ),
            *("-master.telemetry=false", "-master.peers=none", "-master.volumeSizeLimitMB=1024"),
            *("-volume.max=10000", "-volume.minFreeSpace=100MiB"),
            *("-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"),
            *(f"{flag}={port}" for flag, port in self._ports.items()),
        ]
        # It would add the caller's AWS keys as an identity, and log one of them.
        variables = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")}
        variables["WEED_MASTER_VOLUME_GROWTH_COPY_1"] = "1"  # one volume for a new bucket, not seven
        with open(self.folder / "weed.log", "ab") as log:
            self._process = subprocess.Popen(command, cwd=self.folder, env=variables, stdout=log, stderr=log)
        deadline = time.monotonic() + START_TIMEOUT
        while self._process.poll() is None and time.monotonic() < deadline:
            with contextlib.suppress(BotoCoreError, ClientError):
                self.make_bucket("ready")
                self._client().put_object(Bucket="ready", Key="ready", Body=bytes(4096))
                return
            time.sleep(0.2)
        self.stop()
        raise RuntimeError(f"SeaweedFS did not start: see {self.folder / 'weed.log'}")

    def stop(self) -> None:
        """End at once, as a crash would. What was stored is kept."""
        if self._process:
            self._process.kill()
            self._process.wait()
            self._process = None
            for part in PARTS:
                Path(f"/tmp/seaweedfs-{part}-grpc-{self._ports[f'-{part}.port.grpc']}.sock").unlink(True)

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Keep connections open but answer none, as a server behind a broken link would."""
        assert self._process
        self._process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._process.send_signal(signal.SIGCONT)

    def make_bucket(self, name: str) -> str:
        client = self._client()
        if name not in [bucket["Name"] for bucket in client.list_buckets().get("Buckets", [])]:
            client.create_bucket(Bucket=name)
        return f"s3://{name}"

    def _client(self) -> botocore.client.BaseClient:
        return botocore.session.Session().create_client(
            "s3",
            endpoint_url=self.environment["AWS_ENDPOINT_URL"],
            aws_access_key_id=self.environment["AWS_ACCESS_KEY_ID"],
            aws_secret_access_key=self.environment["AWS_SECRET_ACCESS_KEY"],
            region_name=self.environment["AWS_DEFAULT_REGION"],
            config=Config(retries={"total_max_attempts": 1}, proxies={}),
        )


def _free_ports(host: str, count: int) -> range:
    """They lie unused until the server starts, so they are not among those that the system hands out."""
    for first in random.SystemRandom().sample(QUIET_PORTS[:-count:count], 20):
        ports = range(first, first + count)
        with contextlib.suppress(OSError), contextlib.ExitStack() as held:
            for port in ports:
                held.enter_context(socket.create_server((host, port)))
            return ports
    raise RuntimeError(f"found no free ports on {host}")
