"""Bad input is refused where it is given, and text stays text."""

import math
import traceback

import pytest
import redis.asyncio

import leasehold


@pytest.mark.parametrize(
    ("options", "error", "complaint"),
    [
        ({"ttl": 0}, ValueError, "ttl"),
        ({"ttl": math.nan}, ValueError, "ttl"),
        ({"ttl": math.inf}, ValueError, "ttl"),
        ({"ttl": "30"}, TypeError, "ttl"),
        ({"wait": -1}, ValueError, "wait"),
        ({"wait": math.nan}, ValueError, "wait"),
        ({"wait": True}, TypeError, "wait"),
        ({"name": []}, ValueError, "names"),
        ({"name": [str(n) for n in range(65)]}, ValueError, "names"),
        ({"name": ""}, ValueError, "empty"),
        ({"name": "é" * 2049}, ValueError, "4096 bytes"),
        ({"name": b"job"}, TypeError, "bytes"),
        ({"range": (5, 5)}, ValueError, "range"),
        ({"range": (0, 2**63)}, ValueError, "range"),
        ({"name": ["a", "b"], "range": (0, 1)}, ValueError, "range"),
        ({"ttl": 10, "max_hold": 9}, ValueError, "max_hold"),
        ({"session": "session:1"}, TypeError, "session"),
    ],
)
def test_a_bad_lock(client, options, error, complaint):
    with pytest.raises(error, match=complaint):
        client.lock(**{"name": "job"} | options)


def test_bad_counts(client, name):
    for call in (
        lambda: client.semaphore(name, 0),
        lambda: client.semaphore(name, 2, units=3),
        lambda: client.reserve(name, 0),
        lambda: client.rate_limit(name, 1, per=0),
        lambda: client.set_stock(name, -1),
        lambda: client.history(count=0),
    ):
        with pytest.raises(ValueError):
            call()


def test_a_session_is_of_one_client_and_replaces_the_ttl(client, rival, name):
    with client.session() as session:
        with pytest.raises(TypeError, match="this client"):
            rival.lock(name, session=session)
        with pytest.raises(ValueError, match="no ttl"):
            client.lock(name, ttl=5, session=session)


@pytest.mark.parametrize(
    "url",
    [
        "",
        [],
        "localhost:6379",
        "http://:sesame@host",
        "redis://",
        "redis://:sesame@host/one",
        "redis://:sesame@host:99999",
        "redis://ann:sesame/x@host",
        "redis://ann:1?sesame@host",
        "redis://ann:sesame,x@host",
        "unix://:x/sesame@/socket",
        "redis://:sesame@a/1,redis://:sesame@b/2",
    ],
)
def test_a_bad_url_is_refused_without_its_password(url):
    with pytest.raises(ValueError, match="URL") as refusal:
        leasehold.Client.from_url(url)
    assert "sesame" not in "".join(traceback.format_exception(refusal.value))


def test_an_option_is_never_ignored(server):
    with pytest.raises(TypeError, match="pasword"):
        leasehold.Client.from_url(server.url, pasword="x")
    with pytest.raises(ValueError, match="rediss"):
        leasehold.Client.from_url(server.url, ssl_ca_certs="ca.pem")
    with pytest.raises(TypeError, match="OCSP"):
        leasehold.Client(redis.Redis(port=server.port, ssl=True, ssl_validate_ocsp=True))


def test_the_wrong_kind_of_client_is_refused(server):
    for wrong in (server.url, redis.asyncio.Redis(port=server.port)):
        with pytest.raises(TypeError, match="from_url"):
            leasehold.Client(wrong)


@pytest.mark.parametrize("odd", ["007", "two words\r\n", "名前", "\udcff", "ALSO"])
def test_names_and_values_stay_as_they_are(client, name, odd):
    with client.campaign(name + odd, value=odd) as lease:
        assert [it.name for it in client.list(name + "*")] == [name + odd]
        assert next(client.observe(name + odd)) == leasehold.reports.Leader(
            lease.token, lease.owner, odd
        )
