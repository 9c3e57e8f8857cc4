"""Hosts that are namespaces on this machine, each with its own name, /etc/hosts and network."""

import os
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass

from support import need_private_network

#: The /etc/hosts that Debian's and Ubuntu's installers write. Only the host knows its domain.
DEBIAN = "127.0.0.1 localhost\n127.0.1.1 {name}.home.invalid {name}\n"
#: What a container sees on a current Linux: cgroup v2, which it can't write, and no D-Bus.
CONTAINER = """
mount -t tmpfs none /run
mount -t tmpfs none /sys/fs/cgroup
mount -t cgroup2 none /sys/fs/cgroup
mount -o remount,bind,ro /sys/fs/cgroup
"""


@dataclass(frozen=True)
class Host:
    pid: int

    @property
    def enter(self):
        """What to put before a command, to run it on this host."""
        return ["nsenter", f"--target={self.pid}", "--net", "--uts", "--mount", "--wd=."]

    def run(self, *command, **options):
        done = subprocess.run(
            [*self.enter, *map(str, command)], text=True, capture_output=True, **options
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout.strip()


@contextmanager
def host(name, hosts, folder, setup=""):
    """It has only loopback, until it is wired to another."""
    need_private_network()
    (file := folder / f"{name}.hosts").write_text(hosts.format(name=name))
    script = f"""
        hostname {name}; ip link set lo up; mount --bind "$0" /etc/hosts
        {setup}
        echo ready; exec cat
    """
    with subprocess.Popen(
        ["unshare", "--net", "--uts", "--mount", "--cgroup", "sh", "-ec", script, file],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env={**os.environ, "PATH": f"{os.environ['PATH']}:/usr/sbin"},
    ) as holder:
        assert holder.stdout.readline() == b"ready\n"
        yield Host(holder.pid)


def wire(first, second, interface, network):
    """Join two hosts, as `network`.1 and `network`.2."""
    peer = ["peer", "name", interface, "netns", second.pid]
    first.run("ip", "link", "add", interface, "type", "veth", *peer)
    for number, end in enumerate((first, second), 1):
        end.run("ip", "address", "add", f"{network}.{number}/24", "dev", interface)
        end.run("ip", "link", "set", interface, "up")
