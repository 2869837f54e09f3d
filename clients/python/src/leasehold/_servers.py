"""Where the servers are and how to log in, from URLs or from the application's redis-py client."""

import asyncio
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

import redis
import redis.asyncio
from redis.asyncio.connection import AbstractConnection, parse_url
from redis.sentinel import (
    SentinelConnectionPool,
    SentinelManagedConnection,
    SentinelManagedSSLConnection,
)

# Timeouts and retries are the transport's job, so redis-py gets none.
_FIXED: dict[str, Any] = {
    "protocol": 2,
    "decode_responses": True,
    "encoding_errors": "surrogateescape",
    "socket_timeout": None,
    "socket_connect_timeout": None,
}
_ADDRESS = {"host", "port", "path", "db", "socket_type", "connection_pool"}
_LOGIN = {"username", "password", "credential_provider", "client_name", "redis_connect_func"}

_ASYNCIO_TWINS: dict[type, type[AbstractConnection]] = {
    redis.Connection: redis.asyncio.Connection,
    redis.SSLConnection: redis.asyncio.SSLConnection,
    redis.UnixDomainSocketConnection: redis.asyncio.UnixDomainSocketConnection,
    SentinelManagedConnection: redis.asyncio.Connection,
    SentinelManagedSSLConnection: redis.asyncio.SSLConnection,
}


@dataclass(frozen=True, eq=False)
class Server:
    """One server, or one member of a group."""

    connection_class: type[AbstractConnection]
    options: dict[str, Any] = field(repr=False)
    ask_sentinel: Callable[[], tuple[str, int]] | None = None

    def __post_init__(self) -> None:
        # An option that redis-py does not know must show now, and not as an outage.
        self.connection_class(**self.options, **_FIXED)

    def __str__(self) -> str:
        if host := self.options.get("host"):
            return f"{host}:{self.options.get('port', 6379)}"
        return str(self.options.get("path", "the server"))

    @property
    def db(self) -> int:
        return int(self.options.get("db", 0))

    async def new_connection(self) -> AbstractConnection:
        options = self.options | _FIXED
        if self.ask_sentinel:
            options["host"], options["port"] = await asyncio.to_thread(self.ask_sentinel)
        return self.connection_class(**options)


@dataclass(frozen=True)
class Urls:
    """What `from_url` gives a client in place of a redis-py client."""

    servers: Sequence[Server]


def from_urls(urls: str | Sequence[str], options: dict[str, Any]) -> Urls:
    if unknown := options.keys() - _relevant(options).keys():
        raise TypeError(f"unknown option: {', '.join(sorted(unknown))}")
    listed = urls.split(",") if isinstance(urls, str) else urls
    servers = [_from_url(url, options) for url in listed]
    if not servers:
        raise ValueError("give at least one URL")
    if len({server.db for server in servers}) > 1:
        raise ValueError("all URLs must name the same database")
    return Urls(servers)


def of_asyncio_client(
    client: redis.asyncio.Redis | redis.asyncio.RedisCluster | Urls,
) -> Sequence[Server]:
    if isinstance(client, Urls):
        return client.servers
    if isinstance(client, redis.asyncio.RedisCluster):
        nodes = client.get_nodes() or client.nodes_manager.startup_nodes.values()
        return [Server(node.connection_class, _relevant(node.connection_kwargs)) for node in nodes]
    if isinstance(client, redis.asyncio.Redis):
        pool = client.connection_pool
        return [Server(pool.connection_class, _relevant(pool.connection_kwargs))]
    raise TypeError("expected a client of redis.asyncio; for URLs, use Client.from_url")


def of_sync_client(client: redis.Redis | redis.RedisCluster | Urls) -> Sequence[Server]:
    if isinstance(client, Urls):
        return client.servers
    if isinstance(client, redis.RedisCluster):
        members = map(client.get_redis_connection, client.get_nodes())  # type: ignore[no-untyped-call]
        return [_of_sync_pool(it.connection_pool, client.user_on_connect_func) for it in members]
    if isinstance(client, redis.Redis):
        pool = client.connection_pool
        return [_of_sync_pool(pool, pool.connection_kwargs.get("redis_connect_func"))]
    raise TypeError("expected a sync client of redis-py; for URLs, use Client.from_url")


def _of_sync_pool(pool: redis.ConnectionPool, connect_hook: object) -> Server:
    """The engine runs on asyncio, so it makes asyncio's kind of the same connections."""
    options = {key: it for key, it in _relevant(pool.connection_kwargs).items() if it is not None}
    twin = _ASYNCIO_TWINS.get(pool.connection_class)
    if not twin or connect_hook or any("ocsp" in key for key in options):
        raise TypeError("a custom connection class, redis_connect_func and OCSP are not supported")
    options.pop("connection_pool", None)
    options.pop("redis_connect_func", None)
    ask_sentinel = pool.get_master_address if isinstance(pool, SentinelConnectionPool) else None
    return Server(twin, options, ask_sentinel)


def _from_url(url: str, options: dict[str, Any]) -> Server:
    if not isinstance(url, str):
        raise TypeError(f"a URL must be a str, not {type(url).__name__}")
    # The parsers' own messages may quote a password.
    if (parsed := _parse(url.strip())) is None:
        raise ValueError(
            "a URL must be redis://[[USER]:PASSWORD@]HOST[:PORT][/DB], rediss://... or"
            " unix:///PATH, with any punctuation in its password percent-encoded"
        )
    connection_class = parsed.get("connection_class", redis.asyncio.Connection)
    merged = _relevant(options | parsed)
    has_tls_options = any(key.startswith("ssl_") for key in merged)
    if has_tls_options and connection_class is not redis.asyncio.SSLConnection:
        raise ValueError("TLS options need a rediss:// URL")
    return Server(connection_class, merged)


def _parse(url: str) -> dict[str, Any] | None:
    try:
        parts, parsed = urlsplit(url), dict(parse_url(url))
    except ValueError:
        return None
    if parts.scheme == "unix":
        return parsed if parts.path and not parts.netloc.rpartition("@")[2] else None
    # redis-py would take a missing host for localhost, and a bad database for 0.
    is_whole = parts.hostname and re.fullmatch(r"/?|/[0-9]+/?", parts.path)
    return parsed if is_whole and not parts.fragment and "@" not in parts.query else None


def _relevant(options: dict[str, Any]) -> dict[str, Any]:
    """The options that say where to connect and as whom."""
    return {
        key: value
        for key, value in options.items()
        if (key in _ADDRESS | _LOGIN or key.startswith("ssl_")) and (value or "ocsp" not in key)
    }
