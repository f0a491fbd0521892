"""A Ray head and an S3 server on this machine's loopback, for trying `ray job submit`.

python -m cluster.local up|down [FOLDER]

Both belong to one background process, so `down` stops them and nothing else. The bucket's content stays.
"""

import argparse
import os
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path
from tempfile import gettempdir, mkdtemp

from filelock import FileLock, Timeout

from cluster.s3_server import MISSING, S3Server, find_weed
from transnets.jobs.session import start_ray

CHECKOUT = Path(__file__).resolve().parents[1]


def up(folder: Path) -> None:
    if find_weed() is None:
        sys.exit(MISSING)
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not _running(folder):
        (folder / "env").unlink(missing_ok=True)
        with open(folder / "log", "wb") as log:
            server = subprocess.Popen(
                [sys.executable, "-m", "cluster.local", "serve", folder],
                cwd=CHECKOUT,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        while not (folder / "env").exists():
            if server.poll() is not None:
                sys.exit(f"the local cluster did not start: see {folder / 'log'}")
            time.sleep(0.2)
    print("The local cluster is up. To use it:")
    print(f"  source {shlex.quote(os.path.relpath(folder / 'env'))}")
    print("  ray job submit -- python rayjobs/train.py")


def down(folder: Path) -> None:
    if not _running(folder):
        print("The local cluster is not running.")
        return
    os.kill(int((folder / "pid").read_text()), signal.SIGTERM)
    with FileLock(folder / "lock"):
        print("The local cluster is down.")


def serve(folder: Path) -> None:
    import ray

    s3 = S3Server(folder / "s3")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    with FileLock(folder / "lock", timeout=1):
        (folder / "pid").write_text(str(os.getpid()))
        try:
            s3.start()
            variables = s3.environment | {
                "TRANSNETS_STORAGE": s3.make_bucket("transnets"),
                "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            }
            os.environ.update(variables, RAY_ADDRESS="local", RAY_TMPDIR=_own_temp_dir())
            print("Ray's logs are in", os.environ["RAY_TMPDIR"], flush=True)
            os.environ.pop("AWS_SESSION_TOKEN", None)  # it belongs to other keys
            start_ray(dashboard=True)
            # Without this file, Ray hands a job the address of any Ray that runs on the machine.
            ray._private.utils.write_ray_address(ray.get_runtime_context().gcs_address)
            variables["RAY_AUTH_TOKEN"] = os.environ["RAY_AUTH_TOKEN"]
            variables["RAY_API_SERVER_ADDRESS"] = f"http://{ray._private.worker.get_dashboard_url()}"
            lines = [f"export {name}={shlex.quote(value)}\n" for name, value in variables.items()]
            (folder / "env.partial").write_text("".join([*lines, "unset AWS_SESSION_TOKEN RAY_ADDRESS\n"]))
            (folder / "env.partial").replace(folder / "env")
            while True:
                signal.pause()
        finally:
            (folder / "env").unlink(missing_ok=True)
            ray.shutdown(wait_for_processes=True)
            s3.stop()


def _own_temp_dir() -> str:
    """So that no other Ray finds this one's address file. It is kept for the logs, as Ray's usual one is."""
    from transnets.jobs.private_ray import LONGEST_TEMP_DIR  # it imports Ray

    usual = os.environ.get("RAY_TMPDIR") or gettempdir()
    short = len(os.fsencode(f"{usual}/tmp12345678")) <= LONGEST_TEMP_DIR
    return mkdtemp(dir=usual if short else "/tmp")


def _running(folder: Path) -> bool:
    """The lock lasts as long as its process, so the pid is never one that has been given out again."""
    if not folder.is_dir():
        return False
    try:
        with FileLock(folder / "lock", timeout=0):
            return False
    except Timeout:
        return True


if __name__ == "__main__":
    actions = {"up": up, "down": down, "serve": serve}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=actions)
    parser.add_argument("folder", nargs="?", type=Path, default=CHECKOUT / "runs" / "local-cluster")
    arguments = parser.parse_args()
    actions[arguments.action](arguments.folder.resolve())
