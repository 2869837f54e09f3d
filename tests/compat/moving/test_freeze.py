"""Nothing is copied from a Redis that could grant the same locks."""

import re

import pytest

from harness import wait_until
from operations.manual import block

from .stage import HOUR, freeze, interrupted, is_frozen, start_from_file, start_replica

PASSWORD = "open/sesame@4711"
ENCODED = "open%2Fsesame%404711"


def logged_in(server):
    call = server.connect()
    assert call("AUTH", PASSWORD) == "OK"
    return call


def test_a_redis_that_takes_writes_is_not_copied(old, migrate):
    call = old.connect()
    migrate.fails("takes writes", old.url)
    assert call("DBSIZE") == 0
    freeze(call, replicas=1)
    migrate.fails("only until enough replicas are back", old.url)
    freeze(call)
    migrate(old.url)


@pytest.mark.parametrize(
    ("refusal", "command"),
    [("OOM", "CONFIG SET maxmemory 1"), ("NOPERM", "ACL SETUSER default -set")],
)
def test_no_other_refusal_passes_for_a_freeze(old, migrate, refusal, command):
    assert old.connect()(*command.split()) == "OK"
    assert refusal in migrate.fails("cannot tell whether", old.url).errors


@pytest.mark.parametrize("lag", [0, 7])
def test_the_printed_commands_undo_the_freeze(start_old, migrate, lag):
    old = start_old("--min-replicas-max-lag", lag)
    call = old.connect(3)
    before = call("CONFIG", "GET", "min-replicas-*")
    report = migrate(old.url, "--freeze").report
    assert is_frozen(call)
    commands = re.search(f"to 127.0.0.1:{old.port}: (.*), then CONFIG REWRITE", report)[1]
    for command in commands.split(", "):
        assert call(*command.split()) == "OK"
    assert call("CONFIG", "GET", "min-replicas-*") == before and not is_frozen(call)


def test_a_login_that_fails_stops_everything(start_old, migrate, tmp_path):
    old = start_old("--requirepass", PASSWORD)
    call, host = logged_in(old), f"127.0.0.1:{old.port}"
    migrate.fails("a password is needed", old.url, "--freeze")
    done = migrate.fails("not accepted", f"redis://:{ENCODED}x@{host}", "--freeze")
    assert "sesame" not in done.errors
    done = migrate.fails("not valid", f"redis://:{PASSWORD}@{host}", "--freeze")
    assert "sesame" not in done.errors and not is_frozen(call)

    call("ACL", "SETUSER", "mover", "on", ">other", "~*", "+@all")
    migrate(f"redis://mover:other@{host}", "--check")
    (tmp_path / "password").write_text(f"\ufeff{PASSWORD}\r\n")
    migrate(old.url, "--check", "--password-file", tmp_path / "password")
    done = migrate(f"redis://:{ENCODED}@{host}", "--freeze")
    assert "sesame" not in done.report + done.errors and is_frozen(call)


def test_leaseholds_own_password_is_not_sent_to_redis(old, migrate):
    migrate(old.url, "--check", env={"LEASEHOLD_PASSWORD": PASSWORD})
    assert b"cmdstat_auth" not in old.connect()("INFO", "commandstats")


def test_a_key_that_the_user_may_not_read_stops_the_move(old, migrate):
    call = old.connect()
    call("SET", "secret", "ann", "PX", HOUR)
    call("ACL", "SETUSER", "mover", "on", ">other", "~leasehold-*", "+@all")
    url = f"redis://mover:other@127.0.0.1:{old.port}"
    migrate.fails("cannot read the key secret: NOPERM", url, "--freeze")


def test_tls_with_a_client_certificate(start_old, servers, migrate, shell, tmp_path):
    shell(block("operations.md", "openssl req"))
    port, ca = servers.free_port(), tmp_path / "ca.pem"
    files = ["--tls-cert-file", tmp_path / "server.pem", "--tls-key-file", tmp_path / "server.key"]
    old = start_old("--tls-port", port, "--tls-ca-cert-file", ca, *files, "--requirepass", PASSWORD)
    logged_in(old)("SET", "job", "ann", "PX", HOUR)
    url = f"rediss://:{ENCODED}@localhost:{port}"
    identity = ["--tls-cert", tmp_path / "client.pem", "--tls-key", tmp_path / "client.key"]
    stranger = ["--tls-ca", tmp_path / "client.pem"]
    migrate.fails("certificate", url, "--freeze", *stranger, *identity, status=69)
    migrate(url, "--freeze", "--tls-ca", ca, *identity)
    assert migrate.serve().connect()("GET", "job") == b"ann"


def test_a_redis_without_config_is_frozen_by_its_owner(start_old, migrate):
    old = start_old("--rename-command", "CONFIG", "SETTINGS")
    assert "cannot freeze" in migrate(old.url, "--check").errors
    migrate.fails("without --freeze", old.url, "--freeze")
    old.connect()("SETTINGS", "SET", "min-replicas-to-write", 99)
    assert "cannot be read" in migrate(old.url).errors


def test_a_directory_that_cannot_be_made_causes_no_freeze(servers, migrate, tmp_path):
    old = servers.redis()
    (tmp_path / "link").symlink_to("nowhere")
    migrate.dir = tmp_path / "link/new"
    migrate.fails("link", old.url, "--freeze")
    assert not is_frozen(old.connect())


def test_the_freeze_outlasts_a_restart_or_the_tool_says_that_it_will_not(
    servers, migrate, tmp_path
):
    warning = "would undo the freeze"
    old = start_from_file(servers, tmp_path / "redis.conf", "")
    assert warning not in migrate(old.url, "--freeze").errors
    old.restart()
    assert is_frozen(old.connect())

    old, migrate.dir = servers.redis(), tmp_path / "other"
    assert warning in migrate(old.url, "--freeze").errors


def thaw(old, call):
    freeze(call, replicas=0)


def write_and_freeze_again(old, call):
    thaw(old, call)
    assert call("EVAL", "return redis.call('pexpire', 'job', 9999999)", 0) == 1
    freeze(call)


def restart_frozen(old, call):
    old.flags += ["--min-replicas-to-write", 99]
    old.restart()


def evict(old, call):
    call("CONFIG", "SET", "maxmemory-policy", "volatile-ttl", "maxmemory", 1)
    wait_until(lambda: not call("EXISTS", "job"), "an eviction")
    call("CONFIG", "SET", "maxmemory", 0)


@pytest.mark.parametrize(
    ("event", "cause", "status"),
    [
        (thaw, "takes writes", 1),
        (write_and_freeze_again, "took writes meanwhile", 1),
        (restart_frozen, "no server is serving", 69),
        (evict, "evicted keys meanwhile", 1),
    ],
)
def test_a_copy_is_dropped_if_the_freeze_did_not_hold(old, migrate, event, cause, status):
    call = old.connect()
    call("SET", "job", "ann", "PX", HOUR)
    freeze(call)
    with interrupted(old, b"MGET", lambda: event(old, call)) as url:
        migrate.fails(cause, url, status=status)


def test_a_copy_is_dropped_after_a_failover_or_a_new_replica(servers, migrate):
    old, heir = servers.redis(), servers.redis()
    call = old.connect()
    call("SET", "job", "ann", "PX", HOUR)
    freeze(call)
    with interrupted(old, b"MGET", lambda: start_replica(servers.redis, old)) as url:
        migrate.fails("a failover would undo the freeze", url)
    with interrupted(old, b"MGET", lambda: call("REPLICAOF", heir.host, heir.port)) as url:
        migrate.fails("is a replica", url, "--ignore-replicas")


def test_every_replica_must_be_named_and_is_frozen_too(start_old, migrate):
    old, stranger = start_old(), start_old()
    near = start_replica(start_old, old)
    far = start_replica(start_old, near)
    one, both = ["--replica", near.url], ["--replica", near.url, "--replica", far.url]
    migrate.fails(f"knows as 127.0.0.1:{old.port}", near.url, "--freeze")
    for mode in ["--check", "--freeze"]:
        migrate.fails(f"127.0.0.1:{near.port}. Give --replica", old.url, mode)
    migrate.fails(f"127.0.0.1:{far.port}. Give --replica", old.url, "--freeze", *one)
    migrate.fails("named twice", old.url, "--freeze", *one, *one)
    migrate.fails("is not a replica", old.url, "--freeze", *one, "--replica", stranger.url)
    assert not is_frozen(old.connect())

    freeze(old.connect())
    migrate.fails("would take writes after a failover", old.url, *both)
    migrate(old.url, "--freeze", *both)
    for replica in [far, near]:
        call = replica.connect()
        assert call("REPLICAOF", "NO", "ONE") == "OK" and is_frozen(call)
    migrate.dir = migrate.dir.with_name("other")
    assert "has taken over" in migrate(far.url, "--check").errors


def test_replicas_can_be_left_to_their_owner(servers, migrate):
    old = servers.redis()
    start_replica(servers.redis, old)
    migrate(old.url, "--freeze", "--ignore-replicas")


def test_a_failover_by_sentinel_after_the_move_grants_nothing(servers, migrate, tmp_path):
    old = servers.redis()
    replica = start_replica(servers.redis, old)
    settings = f"sentinel monitor locks 127.0.0.1 {old.port} 1\n"
    sentinel = start_from_file(
        servers, tmp_path / "sentinel.conf", settings, "--sentinel", ready_line="+slave"
    )
    migrate.fails("is a Sentinel", sentinel.url, "--freeze")
    call = old.connect()
    wait_until(lambda: call("PUBSUB", "CHANNELS"), "the Sentinel to subscribe")
    errors = migrate(old.url, "--freeze", "--replica", replica.url).errors
    assert "Sentinel watches this Redis" in errors and "subscribers" not in errors

    ask = sentinel.connect()
    wait_until(lambda: ask("SENTINEL", "FAILOVER", "locks") == "OK", "a failover")
    wait_until(lambda: "+promoted-slave" in sentinel.log(), "the promotion")
    assert is_frozen(replica.connect())


def test_a_cluster_and_leasehold_itself_are_refused(start_old, servers, migrate):
    node = start_old("--cluster-enabled", "yes", "--cluster-port", servers.free_port())
    migrate.fails("Redis Cluster", node.url, "--freeze")
    migrate.fails("is Leasehold already", servers.leasehold().url, "--freeze")


def test_subscribers_and_functions_get_a_warning(old, migrate):
    assert "subscribers" not in migrate(old.url, "--check").errors
    old.connect()("SUBSCRIBE", "job")
    library = "#!lua name=locks\nredis.register_function('take', function() return 1 end)"
    assert old.connect()("FUNCTION", "LOAD", library) == b"locks"
    errors = migrate(old.url, "--check").errors
    assert "A lock that is a subscription" in errors and "FUNCTION LOAD" in errors
