"""Runs a shell script on a launcher beside three SSH hosts. Usage, as root: network.py FOLDER SCRIPT.

Each has its own network, processes and home, on a bridge with no route out. Only the launcher sees FOLDER.
Everything dies with this process, and `ray stop` finds no process of the real machine.
"""

import os
import pwd
import socket
import subprocess
import sys
import time
from pathlib import Path

ADDRESSES = [f"10.88.0.{n}" for n in (2, 3, 4)]
BRIDGE = "10.88.0.1"
SHARED = Path("/run/hosts")
HOME = SHARED / "home"
ISOLATED = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc", "--uts"]


def sh(commands):
    subprocess.run(["sh", "-ec", commands], check=True)


def again(*arguments):
    return [sys.executable, __file__, *arguments]


def wait_for(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def settle(name):
    socket.sethostname(name)
    sh(f"mkdir -p /tmp/ray; for place in {HOME} /tmp/ray /dev/shm; do mount -t tmpfs tmpfs $place; done")
    for profile in (".profile", ".bashrc"):
        (HOME / profile).write_text(f"export PATH={os.environ['PATH']!r} PYTHONPATH={SHARED} TMPDIR=/tmp/ray\n")


def host(folder, address):
    settle(f"host{address[-1]}")
    sh(f"mount -t tmpfs tmpfs {folder}; touch {SHARED}/{address}")
    wait_for(lambda: "eth0" in dict(socket.if_nameindex()).values())
    sh(f"ip address add {address}/24 dev eth0; ip link set eth0 up; ip link set lo up")
    os.execv("/usr/sbin/sshd", ["/usr/sbin/sshd", "-D", "-f", f"{SHARED}/sshd_config"])


def launcher(folder, script):
    settle("launcher")
    environment = {"HOME": str(HOME), "PYTHONPATH": str(SHARED), "TMPDIR": "/tmp/ray", "RAY_USAGE_STATS_ENABLED": "0"}
    sh(f"mkdir {HOME}/.ssh; cp {SHARED}/key {HOME}/.ssh/cubefarm")
    sys.exit(subprocess.run(["bash", "-ec", script], cwd=folder, env=os.environ | environment).returncode)


def answers(address):
    with socket.socket() as probe:
        return probe.connect_ex((address, 22)) == 0


def network(folder, script):
    sh(f"mount -t tmpfs tmpfs /run; mkdir -p /run/sshd {HOME}; ssh-keygen -q -t ed25519 -N '' -f {SHARED}/key")
    root = pwd.getpwuid(0)
    names = "".join(f"{address} host{address[-1]}\n" for address in ADDRESSES)
    files = {
        "passwd": Path("/etc/passwd").read_text().replace(f":{root.pw_dir}:", f":{HOME}:", 1),
        "hosts": f"127.0.0.1 localhost launcher\n{names}",
        "resolv.conf": "nameserver 127.0.0.1\n",
        "sshd_config": f"HostKey {SHARED}/key\nAuthorizedKeysFile {SHARED}/key.pub\nStrictModes no\nPidFile none\n",
        "sitecustomize.py": Path(__file__).with_name("no_outside.py").read_text(),
    }
    for name, text in files.items():
        (SHARED / name).write_text(text)
        if name in ("passwd", "hosts", "resolv.conf") and Path("/etc", name).exists():
            sh(f"mount --bind {SHARED}/{name} /etc/{name}")
    sh(f"ip link set lo up; ip link add hub type bridge; ip address add {BRIDGE}/24 dev hub; ip link set hub up")
    for address in ADDRESSES:
        process, cable = subprocess.Popen([*ISOLATED, "--net", *again("host", folder, address)]), f"cable{address[-1]}"
        wait_for((SHARED / address).exists)
        sh(f"ip link add {cable} type veth peer name eth0 netns {process.pid}; ip link set {cable} master hub up")
        wait_for(lambda address=address: answers(address))
    sys.exit(subprocess.run([*ISOLATED, *again("launcher", folder, script)]).returncode)


if __name__ == "__main__":
    if len(sys.argv) == 3:
        os.execvp("unshare", [*ISOLATED, "--net", *again("network", *sys.argv[1:])])
    {"network": network, "host": host, "launcher": launcher}[sys.argv[1]](*sys.argv[2:])
