"""The files in docker/ are valid, and the server accepts what they give it."""

import json
import os
import subprocess

import kubernetes_validate
import pytest
import yaml

from harness import REPOSITORY, run

DOCKER = REPOSITORY / "docker"


def compose(name, **variables):
    command = ["docker-compose", "--file", DOCKER / name, "config", "--format", "json"]
    env = {"PATH": os.environ["PATH"], **variables}
    return subprocess.run(command, env=env, capture_output=True, text=True)


def as_flags(variables):
    """The server refuses a flag that it lacks, but would ignore a misspelt variable."""
    for name, value in variables.items():
        flag = f"--{name.removeprefix('LEASEHOLD_').lower().replace('_', '-')}"
        yield flag if value == "true" else f"{flag}={value}"


def pod_variables(pod, folder):
    """Its container's variables, with `folder` in place of the volume that holds the Secret."""
    (container,), (volume,) = pod["containers"], pod["volumes"]
    (mount,) = [each for each in container["volumeMounts"] if each["name"] == volume["name"]]
    assert "subPath" not in mount, "such a file would not follow its Secret"
    (folder / "password").write_text("sesame")
    return {
        each["name"]: each.get("value", "").replace(mount["mountPath"], str(folder))
        for each in container["env"]
    }


@pytest.mark.parametrize(("name", "count"), [("compose.yaml", 1), ("compose.redlock.yaml", 3)])
def test_compose_gives_each_server_its_own_volume_and_ports(servers, name, count):
    assert "choose a password" in compose(name).stderr
    done = compose(name, LEASEHOLD_PASSWORD="sesame")
    assert done.returncode == 0, done.stderr
    services = json.loads(done.stdout)["services"].values()
    volumes = [volume for service in services for volume in service["volumes"]]
    assert len({volume["source"] for volume in volumes if volume["target"] == "/data"}) == count
    assert (
        len({port["published"] for service in services for port in service["ports"]}) == 2 * count
    )
    for service in services:
        assert service["stop_grace_period"] == "1m15s"
        call = servers.leasehold(*as_flags(service["environment"])).connect()
        assert (call("AUTH", "sesame"), call("SET", "job", "me", "NX")) == ("OK", "OK")


def test_the_stateful_set_is_valid_and_a_waiting_server_is_alive_but_not_ready(
    start_site, tmp_path
):
    documents = list(yaml.safe_load_all((DOCKER / "kubernetes.yaml").read_text()))
    for document in documents:
        kubernetes_validate.validate(document, kubernetes_validate.latest_version(), strict=True)
    pod = documents[-1]["spec"]["template"]["spec"]
    (container,), variables = pod["containers"], pod_variables(pod, tmp_path)
    server = start_site(*as_flags(variables), "--start-wait=1h")

    def probe(kind):
        url = server.page + container[kind]["httpGet"]["path"].lstrip("/")
        return run("curl", "-s", "-o", os.devnull, "-w", "%{http_code}", url)

    assert (probe("livenessProbe"), probe("readinessProbe")) == ("200", "503")
