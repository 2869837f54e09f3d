"""The script of docs/http.md, and the OpenAPI document, are true of the server."""

import json
import os
import re
from pathlib import Path

import pytest

from harness import run
from operations.manual import block, page

from .client import Api, basic, locks_url


@pytest.fixture
def deploy(servers, shell, tmp_path):
    """Runs shell lines in which `./deploy` is the script, and returns them with the server."""
    server = servers.leasehold("--api-port=0", "--password=sesame")
    (tmp_path / "deploy").write_text(block("http.md", "FENCING_TOKEN"))
    (tmp_path / "deploy").chmod(0o700)
    (tmp_path / ".netrc").write_text("machine 127.0.0.1 login ci password sesame\n")
    return lambda lines: shell(lines, LOCKS_URL=locks_url(server), HOME=tmp_path), server


def test_deploys_take_turns_with_rising_tokens(deploy, tmp_path):
    shell, server = deploy
    shell("""shellcheck deploy
        job='mkdir inside && echo $FENCING_TOKEN >>tokens && sleep 0.1 && rmdir inside'
        for n in 1 2 3; do ./deploy sh -c "$job" & jobs+=($!); done
        for pid in "${jobs[@]}"; do wait $pid; done""")
    tokens = list(map(int, (tmp_path / "tokens").read_text().split()))
    assert len(tokens) == 3 and tokens == sorted(set(tokens))
    assert shell("./deploy sh -c 'exit 7' || echo $?") == "7\n"
    assert Api(server, basic(":sesame")).get("deploy%2Fproduction").ok()["type"] == "none"


def test_nothing_that_a_deploy_started_outlives_its_lock(deploy):
    shell, _ = deploy
    # The pipe closes only when the straggler has ended.
    assert shell("./deploy sh -c '(sleep 20; echo straggler) & echo done' | cat") == "done\n"


def test_nothing_is_deployed_without_the_lock(deploy):
    shell, _ = deploy
    assert shell("rm .netrc; ./deploy echo deployed || echo refused") == "refused\n"


def test_the_manual_lists_every_route_and_field(server):
    document = json.loads(run("curl", "-sSf", locks_url(server).replace("locks", "openapi.json")))
    described = {}
    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            fields = {each["name"] for each in operation["parameters"]} - {"db", "name"}
            for content in operation.get("requestBody", {"content": {}})["content"].values():
                fields |= set(content["schema"]["properties"])
            described[f"{method.upper()} {path.removeprefix('/v1/locks') or path}"] = fields
    rows = re.findall(r"^\| `((?:GET|POST) \S+)` \|([^|]*)\|", page("http.md"), re.MULTILINE)
    assert {route: set(re.findall(r"`(\w+)`", fields)) for route, fields in rows} == described


def test_schemathesis_finds_no_fault(server, tmp_path):
    url = locks_url(server).replace("locks", "openapi.json")
    plan = "--seed 1 --max-examples 10 --phases fuzzing --mode all --generation-database none"
    # A schema cannot say which fields go together, so some requests that fit it are refused.
    checks = "--checks all --exclude-checks positive_data_acceptance"
    hooks = Path(__file__).with_name("short_waits.py")
    env = {"PATH": os.environ["PATH"], "SCHEMATHESIS_HOOKS": str(hooks)}
    command = ["schemathesis", "run", url, *plan.split(), *checks.split()]
    output = run(*command, cwd=tmp_path, env=env, timeout=170)
    assert re.search(r"Tested: 1\d\b", output), output
