"""redis-py passes MessagePack to a script, directly and in a pipeline."""

import pytest
import redis

# {"owner": "ann", "ttl": 30000}
CLAIM = b"\x82\xa5owner\xa3ann\xa3ttl\xcd\x75\x30"
TAKE = """
local claim = cmsgpack.unpack(ARGV[1])
redis.call('SET', KEYS[1], claim.owner, 'NX', 'PX', claim.ttl)
return cmsgpack.pack({redis.call('GET', KEYS[1]), redis.call('PTTL', KEYS[1]) > 0})
"""


@pytest.mark.parametrize("protocol", [2, 3])
def test_a_script_unpacks_its_argument_and_packs_its_reply(server, protocol):
    with redis.Redis.from_url(server.url, protocol=protocol) as client:
        take, pipeline = client.register_script(TAKE), client.pipeline()
        take(["job"], [CLAIM], client=pipeline)
        take(["job"], [CLAIM[:-1]], client=pipeline)
        packed, error = pipeline.execute(raise_on_error=False)
        assert packed == take(["job"], [CLAIM]) == b"\x92\xa3ann\xc3"
        assert isinstance(error, redis.ResponseError) and "Missing bytes" in str(error)
