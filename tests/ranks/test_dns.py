"""A launch asks DNS nothing, and leaves DNS working for the learner's own code."""

import subprocess
import sys

from support import need_private_network

PROGRAM = """
import contextlib, socket, distlab

def look_up():
    with contextlib.suppress(OSError):
        socket.gethostbyname("name.invalid")

def was_asked():
    with contextlib.suppress(BlockingIOError):
        return bool(server.recv(512))
    return False

server = socket.socket(type=socket.SOCK_DGRAM)
server.bind(("127.0.0.1", 53))
server.setblocking(False)
distlab.launch(int, device="cpu")
print(was_asked())
distlab.launch(look_up, ranks=1, device="cpu")
print(was_asked())
"""


def test_a_name_server_that_never_answers_is_never_asked(tmp_path):
    need_private_network()
    (tmp_path / "resolv.conf").write_text("nameserver 127.0.0.1\noptions timeout:1 attempts:1\n")
    script = f'mount --bind {tmp_path}/resolv.conf /etc/resolv.conf && exec "$@"'
    command = ["unshare", "-m", "sh", "-c", script, "sh", sys.executable, "-c", PROGRAM]
    assert subprocess.check_output(command, text=True).split() == ["False", "True"]
