"""Sends the same commands to Redis and to us, and collects the distinct ways in which they part."""

import re
from dataclasses import dataclass, field

from harness.wire import Frame, to_bytes

from .intended import DIFFERENCES
from .replies import settle, show

# Every key as {name, type, time left, content, {{field, its time left}...}}.
DUMP = """
local readers = {
  string = {'GET'}, hash = {'HGETALL'}, set = {'SMEMBERS'},
  list = {'LRANGE', 0, -1}, zset = {'ZRANGE', 0, -1, 'WITHSCORES'},
}
local keys = {}
for n, key in ipairs(redis.call('KEYS', '*')) do
  local reader = readers[redis.call('TYPE', key).ok]
  keys[n] = {key, reader[1], redis.call('PTTL', key), redis.call(reader[1], key, unpack(reader, 2))}
  keys[n][5] = {}
  for _, field in ipairs(reader[1] == 'HGETALL' and redis.call('HKEYS', key) or {}) do
    local left = redis.call('HPTTL', key, 'FIELDS', 1, field)[1]
    if left ~= -1 then table.insert(keys[n][5], {field, left}) end
  end
end
return keys
"""


def spell(words):
    """A command as one would type it into redis-cli."""

    def quote(word):
        if re.fullmatch(rb"[!#-&(-\[\]-~]+", word):
            return word.decode()
        escaped = re.sub(rb"[^ !#-\[\]-~]", lambda byte: b"\\x%02x" % ord(byte[0]), word)
        return f'"{escaped.decode()}"'

    return " ".join(quote(to_bytes(word)) for word in words)


def dump(call):
    reply = call.ask("EVAL", DUMP, 0)
    assert reply.kind == "*", reply
    rows = (row.body for row in reply.body)
    return {key.body: settle_key(*rest) for key, *rest in rows}


def settle_key(reader, ttl, content, field_ttls):
    timed = sorted(pair.body for pair in field_ttls.body)
    timed = [Frame("*", (name, settle("PTTL", left))) for name, left in timed]
    return Frame("*", (reader, settle("PTTL", ttl), settle(reader.body.decode(), content), *timed))


def rebuild(key, dumped):
    """The commands that make a dumped key again."""
    reader, ttl, content, *timed = dumped.body
    writer = {b"GET": "SET", b"HGETALL": "HSET", b"SMEMBERS": "SADD", b"LRANGE": "RPUSH"}
    words = [content.body] if reader.body == b"GET" else content.value()
    if reader.body == b"ZRANGE":
        words.reverse()
    yield [writer.get(reader.body, "ZADD"), key, *words]
    if ttl.body != b"-1":
        yield ["PEXPIRE", key, ttl.body.number]
    for name, left in (pair.body for pair in timed):
        yield ["HPEXPIRE", key, left.body.number, "FIELDS", 1, name.body]


@dataclass
class Mismatch:
    subject: str  # the command at fault, as typed
    redis: str
    ours: str
    reproduction: list

    def kind(self):
        """Equal for mismatches that most likely have one cause."""
        outlines = (re.sub(r"\[.*|\d+| script:.*", "", reply) for reply in (self.redis, self.ours))
        name = self.subject.split()[0].upper()
        return self.subject if name == "EVAL" else name, *outlines

    def __str__(self):
        steps = "".join(f"  > {spell(command)}\n" for command in self.reproduction)
        return f"{steps}  redis: {self.redis}\n  ours:  {self.ours}\n"


@dataclass
class Findings:
    title: str
    by_kind: dict = field(default_factory=dict)

    def compare(self, subject, expected, actual, reproduction):
        """Notes a mismatch, unless it is an intended one. Answers whether the two were equal."""
        if expected == actual:
            return True
        mismatch = Mismatch(spell(subject), show(expected), show(actual), list(reproduction))
        if not any(difference.explains(mismatch) for difference in DIFFERENCES):
            rivals = (self.by_kind.get(mismatch.kind(), mismatch), mismatch)
            self.by_kind[mismatch.kind()] = min(rivals, key=lambda one: len(str(one)))
        return False

    def report(self):
        mismatches = [str(self.by_kind[kind]) for kind in sorted(self.by_kind, key=str)]
        return "\n".join([f"{self.title}: {len(mismatches)} distinct mismatches\n", *mismatches])


def replies_until_ping(call, command=()):
    """All that the command brings, and all that was pushed before it."""
    if command:
        call.send(*command)
    call.send("PING", "the end")
    frames = []
    while "the end" not in show(frame := call.read_frame()):
        frames.append(frame)
    return Frame("*", tuple(frames))
