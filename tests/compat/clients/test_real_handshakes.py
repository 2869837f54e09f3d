"""Real clients connect: as they come, and with a password, a database and a name."""

from pathlib import Path

import pytest
import redis

from harness import run_program

PASSWORD = "correct-horse"
PROGRAMS = {
    "node_clients.cjs": ["ioredis5", "ioredis", "redis4", "redis5", "redis"],
    "php_clients.php": ["phpredis", "phpredis-pooled", "predis"],
}


@pytest.fixture(params=["plain", "password"])
def url(request, start_server, pytestconfig):
    if request.param == "plain":
        return f"{start_server().url}/0"
    flag = "--requirepass" if pytestconfig.getoption("against") == "redis" else "--password"
    return f"redis://:{PASSWORD}@127.0.0.1:{start_server(flag, PASSWORD).port}/3"


@pytest.mark.parametrize("program", PROGRAMS)
def test_node_and_php(url, program):
    printed = run_program(Path(__file__).with_name(program), url)
    assert printed.splitlines() == [f"{client} OK" for client in PROGRAMS[program]]
    with redis.Redis.from_url(url, decode_responses=True) as client:
        assert sorted(client.keys()) == sorted(PROGRAMS[program])


@pytest.mark.filterwarnings("error")  # redis-py warns when it has to fall back to RESP2
@pytest.mark.parametrize("options", [{}, {"protocol": 2}], ids=["default", "resp2"])
def test_redis_py(url, options):
    with redis.Redis.from_url(
        url, client_name="worker", decode_responses=True, **options
    ) as client:
        assert client.set("job", "owner", nx=True, px=600_000)
        me = client.client_info()
        assert (me["name"], me["id"]) == ("worker", client.client_id())
        assert me["lib-name"].startswith("redis-py")
        assert int(me["resp"]) == options.get("protocol", 3)
        assert client.info("server")["redis_mode"] == "standalone"
