"""Test hosts on one machine: network namespaces joined by a bridge, with no route outside."""

import json
import os
import secrets
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from tests.processes import CANSWEEP, can_run, cansweep, mock_gpu, started, wait_for

ADDRESSES = {"head": "10.77.0.1", "worker1": "10.77.0.2", "worker2": "10.77.0.3"}
JOBS_URL = "http://127.0.0.1:8265"
SMALL_STORE = "--object-store-memory=100000000"


def namespaces_available():
    return (
        os.geteuid() == 0
        and can_run(["ip", "-V"])
        and can_run(["unshare", "--net", "--mount", "true"])
    )


@dataclass
class Hosts:
    folder: Path
    stack: ExitStack
    token: str = field(default_factory=lambda: secrets.token_hex(32))
    nodes: dict = field(default_factory=dict)

    @property
    def root(self):
        return self.folder / "scans"

    @property
    def variables(self):
        return {"RAY_AUTH_TOKEN": self.token, "XDG_CONFIG_HOME": self.folder / "user"}

    def on(self, host):
        """The prefix that runs a command there.

        A worker sees an empty disk in place of the head's.
        """
        own_disk = ["sh", "-c", f'mount -t tmpfs none {self.folder} && exec "$@"', "sh"]
        return [
            "ip",
            "netns",
            "exec",
            f"{self.folder.name}-{host}",
            *(own_disk if host != "head" else []),
        ]

    def start(self, host, *command, **variables):
        return self.stack.enter_context(
            started(*self.on(host), *command, **self.variables | variables)
        )

    def cansweep(self, *arguments, **variables):
        return cansweep(*arguments, prefix=self.on("head"), **self.variables | variables)

    def ask(self, *arguments):
        result = self.cansweep(*arguments, "--json")
        assert result.stdout, result.stderr
        return json.loads(result.stdout)

    def start_head(self, **variables):
        options = [
            "--root",
            self.root,
            "--node-ip",
            ADDRESSES["head"],
            "--num-cpus=0",
            f"--temp-dir={self.folder}/ray",
            SMALL_STORE,
        ]
        head = self.nodes["head"] = self.start("head", *CANSWEEP, "head", *options, **variables)
        wait_for(lambda: "Ray runtime started" in "".join(head.output()), explain=head.output)

    def start_worker(self, host, gpu="works"):
        options = [
            "--head",
            f"{ADDRESSES['head']}:6379",
            "--node-ip",
            ADDRESSES[host],
            "--num-cpus=2",
            "--num-gpus=1",
            SMALL_STORE,
        ]
        node = self.nodes[host] = self.start(host, *CANSWEEP, "worker", *options, **mock_gpu(gpu))
        wait_for(lambda: "Ray runtime started" in "".join(node.output()), explain=node.output)


@contextmanager
def hosts():
    def ip(*arguments):
        subprocess.run(["ip", *arguments], check=True)

    with tempfile.TemporaryDirectory(prefix="cs", dir="/tmp") as folder, ExitStack() as stack:
        names = {host: f"{Path(folder).name}-{host}" for host in ADDRESSES}
        for name in names.values():
            ip("netns", "add", name)
            stack.callback(ip, "netns", "delete", name)
        ip("-n", names["head"], "link", "add", "net", "type", "bridge")
        for host, name in names.items():
            if host != "head":
                ip(
                    "-n",
                    names["head"],
                    "link",
                    "add",
                    host,
                    "type",
                    "veth",
                    "peer",
                    "name",
                    "net",
                    "netns",
                    name,
                )
                ip("-n", names["head"], "link", "set", host, "master", "net", "up")
            ip("-n", name, "address", "add", f"{ADDRESSES[host]}/24", "dev", "net")
            for link in ("lo", "net"):
                ip("-n", name, "link", "set", link, "up")
        yield Hosts(Path(folder), stack)


@contextmanager
def cluster_of_namespaces():
    with hosts() as running:
        running.start_head()
        for host in ("worker1", "worker2"):
            running.start_worker(host)
        yield running
