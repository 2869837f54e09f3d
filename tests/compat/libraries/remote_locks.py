"""Drives a lock library in another language's process, a line for each step."""

import json
import os
import subprocess
from functools import partialmethod
from pathlib import Path

from harness import command_for


class Remote:
    def __init__(self, program, library, ports, name="job", username="", password=""):
        command = command_for(Path(__file__).with_name(program), library, *ports)
        env = os.environ | {"LOCK_NAME": name, "LOCK_USER": username, "LOCK_PASSWORD": password}
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=env)
        assert self.process.stdout.readline() == "ready\n"

    def step(self, name, ttl=0):
        print(name, int(ttl * 1000), file=self.process.stdin, flush=True)
        answer = self.process.stdout.readline()
        assert answer, f"the program ended during '{name}'"
        return json.loads(answer)

    take = partialmethod(step, "take")
    wait = partialmethod(step, "wait")
    extend = partialmethod(step, "extend")
    release = partialmethod(step, "release")
    reconnect = partialmethod(step, "reconnect")

    def close(self):
        self.process.kill()
        self.process.communicate()
