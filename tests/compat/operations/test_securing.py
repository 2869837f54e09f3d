"""Real clients over TLS and the Unix socket, and the password's secrecy."""

import json
import stat

import pytest
import redis
import yaml

from harness import Error

from .manual import block

PASSWORD = "open-sesame-4711"


@pytest.fixture
def start_tls(start_site, shell, tmp_path):
    """Starts a server with the certificates that the manual makes."""
    shell(block("operations.md", "openssl req"))
    files = ["--tls-cert", tmp_path / "server.pem", "--tls-key", tmp_path / "server.key"]
    return lambda *flags: start_site(*files, *flags)


def status(shell, url, *options):
    """The HTTP status, or 000 if the connection was refused."""
    return shell(f"curl -s -o /dev/null -w '%{{http_code}}' {' '.join(options)} {url} || true")


def test_tls_with_a_password_serves_real_clients_and_the_http_port(start_tls, shell, tmp_path):
    server = start_tls("--password", PASSWORD)
    url = f"rediss://:{PASSWORD}@localhost:{server.port}"
    with redis.Redis.from_url(url, ssl_ca_certs=tmp_path / "ca.pem") as client:
        assert client.lock("job", timeout=600).acquire(token="python")
    cli = f"redis-cli --tls --cacert ca.pem -p {server.port}"
    assert shell(f"{cli} GET job", REDISCLI_AUTH=PASSWORD) == "python\n"
    assert "NOAUTH" in shell(f"{cli} GET job")
    assert "python" in shell(f"leasehold show job --url {url} --tls-ca ca.pem")

    assert server.page.startswith("https://")
    assert status(shell, server.page + "readyz", "--cacert ca.pem --retry 20") == "200"
    assert status(shell, server.page, "--cacert ca.pem") == "401"
    assert status(shell, server.page, "--cacert ca.pem", f"-u me:{PASSWORD}") == "200"
    assert status(shell, server.page.replace("https", "http")) == "000"


def test_client_certificates_guard_both_ports_and_a_probe_gets_by(start_tls, shell, tmp_path):
    socket = tmp_path / "socket"
    server = start_tls("--tls-client-ca", tmp_path / "ca.pem", "--unix-socket", socket)
    _, cli, ping = block("operations.md", "redis-cli --tls").splitlines()
    assert shell(cli.replace("--tls", f"--tls -p {server.port}")) == "PONG\n"
    assert shell(ping.replace("6379", str(server.port))) == "PONG\n"
    shell(f"! redis-cli --tls --cacert ca.pem -p {server.port} PING")
    assert status(shell, server.page, "--cacert ca.pem") == "000"
    assert status(shell, server.page, "--cacert ca.pem --cert client.pem --key client.key") == "200"

    curl = "curl -sf --cacert ca.pem --cert client.pem --key client.key"
    overview = shell(f"{curl} {server.page}api/overview")
    assert json.loads(overview)["dialling"]["needs_certificate"]

    pod = yaml.safe_load(block("containers.md", "tcpSocket"))
    probe = " ".join(pod["readinessProbe"]["exec"]["command"])
    assert shell(probe, **{pod["env"][0]["name"]: socket}) == "PONG\n"


def test_the_unix_socket_needs_the_password_and_survives_a_kill(servers, shell, tmp_path):
    socket = tmp_path / "socket"
    server = servers.leasehold("--unix-socket", socket, "--password", PASSWORD)
    assert stat.S_IMODE(socket.stat().st_mode) == 0o660
    assert "NOAUTH" in shell("redis-cli -s socket SET job me NX")
    assert shell("redis-cli -s socket SET job me NX", REDISCLI_AUTH=PASSWORD) == "OK\n"
    second = "! timeout 30 leasehold --port 0 --durability memory --unix-socket {} 2>&1"
    assert "cannot listen on socket" in shell(second.format("socket"))
    (tmp_path / "notes").write_text("keep")
    assert "cannot listen on notes" in shell(second.format("notes"))
    assert (tmp_path / "notes").read_text() == "keep"

    server.restart()
    assert shell("redis-cli -s socket GET job", REDISCLI_AUTH=PASSWORD) == "me\n"
    assert server.terminate() == 0
    assert not socket.exists()


def test_the_password_is_in_no_reply_and_no_log(start_site, shell):
    server = start_site("--password", PASSWORD, "--log-level", "debug")
    call = server.connect()
    mistakes = [
        ["AUTH", PASSWORD + "x"],
        ["AUTH", PASSWORD, "default"],
        ["AUTH", "a", PASSWORD, PASSWORD],
        ["HELLO", PASSWORD],
        ["HELLO", 2, PASSWORD],
        ["HELLO", 2, "AUTH", PASSWORD],
        ["HELLO", 2, "AUTH", "nobody", PASSWORD],
    ]
    seen = [call(*words) for words in mistakes]
    assert all(isinstance(reply, Error) for reply in seen)
    assert call("AUTH", PASSWORD) == "OK"
    for line in ["CONFIG GET *", "CONFIG GET requirepass", "INFO everything", "CLIENT LIST"]:
        seen.append(call(*line.split()))
    seen.append(call("CONFIG", "SET", "requirepass", PASSWORD))
    for path in ["metrics", "api/overview"]:
        seen.append(shell(f"curl -sSf --oauth2-bearer {PASSWORD} {server.page}{path}"))
    server.terminate()
    assert PASSWORD not in f"{seen}{server.log()}"


@pytest.mark.parametrize(
    "command",
    [
        "leasehold --help",
        "leasehold ping --help",
        "leasehold completions bash",
        "! leasehold --port 0 --password-file secret",
        "! leasehold --port 0 --password $LEASEHOLD_PASSWORD --password-file secret",
        "! leasehold --password $LEASEHOLD_PASSWORD --port none",
        "! leasehold --password=$LEASEHOLD_PASSWORD ping --no-such-flag",
        "! leasehold --port 0 --pasword=$LEASEHOLD_PASSWORD",
        "unset LEASEHOLD_PASSWORD; ! leasehold --port 0 --password-file <(cat secret{,,})",
    ],
)
def test_the_password_is_in_no_help_and_no_error(shell, tmp_path, command):
    (tmp_path / "secret").write_text(PASSWORD + "\n")
    output = shell(f"{command} 2>&1", LEASEHOLD_PASSWORD=PASSWORD)
    assert output and PASSWORD not in output


def test_json_logs_are_one_object_a_line_and_commands_add_none(start_site):
    server = start_site("--log-format", "json", "--log-level", "debug")
    call = server.connect()
    call("PING")
    before = server.log()
    for line in ["SET job me NX", "SET job you NX", "NONSENSE", "DEL job"]:
        call(*line.split())
    assert server.log() == before
    server.terminate()
    entries = [json.loads(line) for line in server.log().splitlines()]
    assert all({"timestamp", "level", "message"} <= entry.keys() for entry in entries)
    assert entries[-1]["message"] == "stopped"
