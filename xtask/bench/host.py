"""A busy host: every CPU in use, 200 live processes, and 20 new ones a second. It runs until killed.

The busy programs are native, Python, Java and Node. `java` and `node` come from PATH.
"""

import itertools
import os
import subprocess
import sys
import time

BUSY = [
    ["sh", "-c", "exec xz -3 </dev/urandom"],
    [
        sys.executable,
        "-c",
        "import json\nwhile True: json.loads(json.dumps(list(range(999))))",
    ],
    ["java", "-Xmx200m", os.path.join(os.path.dirname(__file__), "Service.java")],
    [
        "node",
        "-e",
        "for (;;) JSON.stringify([...Array(999).keys()].map(String).sort()).replace(/1/g, '2')",
    ],
]
LIVE = [
    ["sleep", "infinity"],
    ["bash", "-c", "exec 3<> <(:); while :; do read -t 1 -u 3; done"],
    ["perl", "-e", "sleep 1 while 1"],
    [sys.executable, "-S", "-c", "import time\nwhile True: time.sleep(1)"],
]
BRIEF = [
    ["ls", "-l", "/usr/bin"],
    ["sh", "-c", "exit"],
    ["sort", "/etc/services"],
    ["perl", "-e", "1"],
    ["gzip", "-c", "/bin/sh"],
    ["grep", "-c", "tcp", "/etc/services"],
    ["git", "--version"],
    ["awk", "END { print NR }", "/etc/services"],
    ["sha256sum", "/bin/bash"],
    [sys.executable, "-S", "-c", "pass"],
]


def start(commands: list[list[str]], count: int) -> None:
    for command in itertools.islice(itertools.cycle(commands), count):
        subprocess.Popen(command, stdout=subprocess.DEVNULL)


def main() -> None:
    start(LIVE, 200)
    start(BUSY, max(len(BUSY), len(os.sched_getaffinity(0))))
    print("ready", flush=True)
    began = time.monotonic()
    for number, command in enumerate(itertools.cycle(BRIEF)):
        time.sleep(max(0, began + number / 20 - time.monotonic()))
        # Starting one reaps those that have ended.
        start([command], 1)


if __name__ == "__main__":
    main()
