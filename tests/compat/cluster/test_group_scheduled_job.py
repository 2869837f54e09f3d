"""`leasehold run --once-per` on a group."""

import json
import os
import subprocess

from harness import PATIENCE, run, wait_until


def test_a_job_runs_once_though_the_leader_dies_under_it(group, servers, tmp_path):
    binary, runs, leader = os.environ["LEASEHOLD_BIN"], tmp_path / "runs", group.leader()
    urls = "--url=" + ",".join(member.url for member in [leader, *group.others(leader)])
    flags = ["--once-per=3650d", "--retry-failed", "--wait=2m", "--ttl=2m", urls]

    def start_host():
        command = [binary, "run", "job", *flags, "--", "sh", "-c", 'echo ran >> "$0"; cat', runs]
        host = servers.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE))
        servers.callback(host.kill)
        return host

    def show():
        return json.loads(run(binary, "show", "job", "--json", "--timeout=30s", urls))

    hosts = [start_host() for _ in range(3)]
    wait_until(lambda: runs.exists() and show()["waiter_count"] == 2, "a run and two standbys")
    leader.kill()
    hosts.append(start_host())
    for host in hosts:
        host.stdin.close()
    assert [host.wait(PATIENCE) for host in hosts] == [0] * 4
    assert runs.read_text() == "ran\n"
    assert show()["last_run"]["state"] == "succeeded"
