"""Start Jupyter kernels from `book.fork_server`, which saves each one seconds of imports."""

import functools
import json
import os
import subprocess
import sys
from importlib.metadata import EntryPoint
from pathlib import Path
from typing import Any

import psutil
from jupyter_client.connect import KernelConnectionInfo
from jupyter_client.provisioning.factory import KernelProvisionerFactory
from jupyter_client.provisioning.local_provisioner import LocalProvisioner


class ForkedProcess(psutil.Process):  # type: ignore[misc]
    """The part of `Popen` that `LocalProvisioner` uses, for a child of the fork server."""

    stdin = stdout = stderr = None

    def poll(self) -> int | None:
        """Return None while the process runs, and 0 after it exits."""
        return None if self.is_running() else 0


@functools.lru_cache(maxsize=1)
def start_fork_server(environment: frozenset[tuple[str, str]]) -> subprocess.Popen[str]:
    """Start a server for `environment`, since libraries read variables when they are imported."""
    return subprocess.Popen(
        [sys.executable, "-m", "book.fork_server"],
        cwd=Path(__file__).parent.parent,
        env=dict(environment),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )


class ForkProvisioner(LocalProvisioner):
    """Forks the kernels of this interpreter, and launches any other kernel as usual."""

    async def launch_kernel(self, cmd: list[str], **kwargs: Any) -> KernelConnectionInfo:
        """Start the kernel that `cmd` describes, with the `env` and `cwd` in `kwargs`."""
        if cmd[:3] != [sys.executable, "-m", "ipykernel_launcher"]:
            return await super().launch_kernel(cmd, **kwargs)
        environment = dict(kwargs["env"])
        environment.pop("PYTEST_CURRENT_TEST", None)
        server = start_fork_server(frozenset(environment.items()))
        assert server.stdin and server.stdout
        self.cwd = os.path.abspath(kwargs.get("cwd") or ".")
        print(json.dumps([self.cwd, cmd[2:]]), file=server.stdin, flush=True)
        if not (reply := server.stdout.readline()):
            raise RuntimeError(f"book.fork_server exited with status {server.wait()}")
        self.pid = self.pgid = int(reply)
        self.process = ForkedProcess(self.pid)
        return self.connection_info


def use_fork_server() -> None:
    """Make `ForkProvisioner` this process's default on Linux, where forking is safe."""
    if sys.platform == "linux":
        factory = KernelProvisionerFactory.instance()
        entry_point = EntryPoint("fork", f"{__name__}:ForkProvisioner", factory.GROUP_NAME)
        factory.provisioners[entry_point.name] = entry_point
        factory.default_provisioner_name = entry_point.name
