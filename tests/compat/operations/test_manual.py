"""The help, the completions and the operator's pages agree with the server."""

import re
import tomllib

import pytest

from harness import REPOSITORY

from .manual import block, page

FLAG = r"^ {2,6}(?:-\w, )?(--[\w-]+)"


def test_every_flag_is_documented_and_every_documented_flag_exists(shell):
    flags = set(re.findall(FLAG, shell("leasehold --help"), re.MULTILINE)) - {"--help", "--version"}
    listed = set(re.findall(r"^\| `(--[\w-]+)", page("operations.md"), re.MULTILINE))
    assert "--port" in listed and listed <= flags
    for flag in flags - listed:
        assert re.search(f"`{flag}[ `]", page("cluster.md")), f"{flag} is not documented"


def test_documented_defaults_and_variables_are_the_real_ones(shell):
    rows = re.findall(r"^\| `(--[\w-]+)[^|]*\|([^|]*)\|", page("operations.md"), re.MULTILINE)
    _, *parts = re.split(FLAG, shell("leasehold --help"), flags=re.MULTILINE)
    helps = dict(zip(parts[::2], (" ".join(part.split()) for part in parts[1::2]), strict=True))
    for flag, default in rows:
        name = "LISTEN_PORT" if flag == "--port" else flag[2:].upper().replace("-", "_")
        assert re.search(rf"\[env: LEASEHOLD_{name}\b", helps[flag])
        assert re.findall(r"\[default: (.+?)\]", helps[flag]) == re.findall("`(.+)`", default)


def test_every_metric_is_documented_and_every_documented_metric_exists(start_site, shell, tmp_path):
    shell(block("operations.md", "openssl req"))
    files = ["--tls-cert", tmp_path / "server.pem", "--tls-key", tmp_path / "server.key"]
    site = start_site(*files, "--metrics-prefix", "jobs:")
    # A command and an error have a series once there has been one.
    shell(f"redis-cli --tls --cacert ca.pem -h {site.host} -p {site.port} INCRBY k x")
    scraped = shell(f"curl -sSf --cacert ca.pem {site.page}metrics")

    def names(text):
        found = re.findall(r"\bleasehold_\w+", text)
        return {re.sub("_(total|bucket|count|sum|info)$", "", name) for name in found}

    # A lone server has no group.
    documented = {name for name in names(page("monitoring.md")) if "_cluster" not in name}
    assert names(scraped) == documented


def test_version_and_examples(shell):
    manifest = tomllib.loads((REPOSITORY / "Cargo.toml").read_text())
    assert shell("leasehold --version") == f"leasehold {manifest['package']['version']}\n"
    assert "Examples:" in shell("leasehold --help")


def test_bash_completes_flags_and_subcommands(shell):
    script = """source <(leasehold completions bash)
        for word in --dura bre; do
            COMP_WORDS=(leasehold $word) COMP_CWORD=1
            _leasehold leasehold $word leasehold
            echo "${COMPREPLY[@]}"
        done"""
    assert shell(script).split() == ["--durability", "break"]


@pytest.mark.parametrize("name", ["zsh", "Fish", "elvish", "powershell"])
def test_other_shells_get_a_script(shell, name):
    assert "max-recovery-wait" in shell(f"leasehold completions {name}")
