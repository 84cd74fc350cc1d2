"""Real OpenStack API services on 127.0.0.1, for tests. Needs Linux and CPython 3.11.

usage: python3.11 tools/openstack-lab install|run DIR

  install  put the services and their empty databases into DIR, unless they are there
  run      start a blank cloud from DIR, print "ready" with this process's id and the folder of
           the logs, and remove the cloud once the standard input ends
"""

import contextlib
import fcntl
import hashlib
import os
import shutil
import socket
import sqlite3
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

sys.dont_write_bytecode = True

from client import answers  # noqa: E402
from layout import SERVICES, SOURCE, Lab  # noqa: E402
from seed import seed_catalog, seed_resources  # noqa: E402
from settings import write_settings  # noqa: E402

START_SECONDS = 600


def install(root: Path) -> None:
    root.mkdir(parents=True, exist_ok=True)
    with (root / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        lab = Lab(root / "venv", root / "blank")
        build(lab.venv, ["requirements.txt"], lambda: install_packages(lab.venv))
        build(lab.state, ["requirements.txt", "layout.py", "schema.py"], lambda: create_databases(lab))


def build(folder: Path, inputs: list[str], make: Callable[[], None]) -> None:
    """Makes the folder anew, unless it was finished from the same inputs."""
    recipe = hashlib.sha256(b"".join((SOURCE / name).read_bytes() for name in inputs)).hexdigest()
    stamp = folder / "recipe"
    if not stamp.exists() or stamp.read_text() != recipe:
        shutil.rmtree(folder, ignore_errors=True)
        make()
        stamp.write_text(recipe)


def install_packages(venv: Path) -> None:
    subprocess.run([sys.executable, "-m", "venv", venv], check=True)
    pip = [venv / "bin/python", "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile"]
    subprocess.run([*pip, "--requirement", SOURCE / "requirements.txt"], check=True)


def create_databases(lab: Lab) -> None:
    lab.state.mkdir()
    write_settings(lab)
    for name in [*SERVICES, "nova_api", "nova_cell0"]:
        with contextlib.closing(sqlite3.connect(lab.state / f"{name}.db")) as database:
            database.execute("PRAGMA journal_mode=WAL")

    def create(name: str) -> None:
        if lab.spawn("schema.py", name).wait():
            raise lab.failure(name, "could not create its database")

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(create, SERVICES))


def run(root: Path) -> None:
    if not (root / "blank/recipe").exists():
        sys.exit(f"nothing is installed in {root}: run install first")
    raise_loopback()
    with contextlib.ExitStack() as cleanup:
        lab = Lab(root / "venv", Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="lab-"))))
        shutil.copytree(root / "blank", lab.state, dirs_exist_ok=True)
        write_settings(lab)

        def start(names: list[str]) -> None:
            processes = {name: cleanup.enter_context(lab.spawn("serve.py", name)) for name in names}
            for process in processes.values():
                cleanup.callback(process.kill)
            wait_until_they_answer(lab, processes)

        start(["keystone"])
        seed_catalog()
        start([name for name in SERVICES if name != "keystone"])
        seed_resources()
        print("ready", os.getpid(), lab.state, flush=True)
        sys.stdin.read()


def raise_loopback() -> None:
    """It is down in a new network namespace."""
    get_flags, set_flags, up, layout = 0x8913, 0x8914, 1, "16sH22x"
    with socket.socket() as handle:
        _, flags = struct.unpack(layout, fcntl.ioctl(handle, get_flags, struct.pack(layout, b"lo", 0)))
        if not flags & up:
            fcntl.ioctl(handle, set_flags, struct.pack(layout, b"lo", flags | up))


def wait_until_they_answer(lab: Lab, processes: dict[str, subprocess.Popen[bytes]]) -> None:
    deadline = time.monotonic() + START_SECONDS
    while silent := [name for name in processes if not answers(name)]:
        for name in silent:
            if processes[name].poll() is not None or time.monotonic() > deadline:
                raise lab.failure(name, "did not start")
        time.sleep(0.2)


match sys.argv[1:]:
    case _ if sys.version_info[:2] != (3, 11):
        sys.exit("the pinned packages are for Python 3.11: run this with python3.11")
    case ["install", folder]:
        install(Path(folder).resolve())
    case ["run", folder]:
        run(Path(folder).resolve())
    case _:
        sys.exit(__doc__)
