"""Seeded random commands: mostly valid, sometimes damaged, on few keys so that they collide."""

import re
from itertools import pairwise

# Capitals are sent as they are, a lower-case word is a slot of SLOTS, [a|b] is an optional
# choice, (a|b) a required one, and {a} comes one to three times.
TEMPLATES = """
SET string value
SET string value [NX|XX|IFEQ value|IFNE value] [GET] [EX secs|PX ms|EXAT at|PXAT atms|KEEPTTL]
SET string value {(NX|XX|GET|KEEPTTL|EX secs|PXAT atms|IFEQ value)}
SETNX string value
SETEX string secs value
PSETEX string ms value
GET string
GETSET string value
GETDEL string
GETEX string [EX secs|PX ms|EXAT at|PXAT atms|PERSIST]
GETRANGE string index index
STRLEN string
MGET {key}
MSET {string value}
MSETNX {string value}
INCR string
DECR string
INCRBY string integer
DECRBY string integer
INCRBYFLOAT string decimal
DELEX string [IFEQ value|IFNE value]
DEL {key}
UNLINK key
EXISTS {key}
TYPE key
RENAME key key
KEYS pattern
SCAN 0 COUNT 1000 [MATCH pattern] [TYPE type]
TTL key
PTTL key
EXPIRETIME key
PEXPIRETIME key
EXPIRE key secs [NX|XX|GT|LT] [XX|GT]
PEXPIRE key ms [NX|XX|GT|LT]
EXPIREAT key at [NX|XX|GT|LT]
PEXPIREAT key atms [NX|XX|GT|LT]
PERSIST key
HSET hash {member value}
HMSET hash {member value}
HSETNX hash member value
HGET hash member
HMGET hash {member}
HGETALL hash
HSCAN hash 0 COUNT 1000 [MATCH pattern]
HKEYS hash
HVALS hash
HLEN hash
HEXISTS hash member
HINCRBY hash member integer
HINCRBYFLOAT hash member decimal
HSTRLEN hash member
HDEL hash {member}
(HEXPIRE hash secs|HPEXPIRE hash ms) [NX|XX|GT|LT] FIELDS (1 member|3 member member member)
(HEXPIREAT hash at|HPEXPIREAT hash atms) FIELDS (1 member|3 member member member) [NX|XX|GT|LT]
(HTTL|HPTTL|HEXPIRETIME|HPEXPIRETIME) hash FIELDS (1 member|3 member member member)
(HPERSIST|HGETDEL) hash FIELDS (1 member|3 member member member)
HGETEX hash [EX secs|PX ms|EXAT at|PXAT atms|PERSIST] FIELDS (1 member|3 member member member)
HSETEX hash [FNX|FXX] [EX secs|PX ms|EXAT at|PXAT atms|KEEPTTL] FIELDS 1 member value
HSETEX hash FIELDS 3 member value member value member value (EX secs|PXAT atms) [FNX|FXX]
LPUSH list {member}
RPUSH list {member}
RPUSH list {member} {member}
LPOP list [count]
RPOP list [count]
BLPOP {list} timeout
BRPOP {list} timeout
LPUSHX list {member}
RPUSHX list {member}
LMPOP (1 list|2 list list) (LEFT|RIGHT) [COUNT count]
BLMPOP timeout (1 list|2 list list) (LEFT|RIGHT) [COUNT count]
LMOVE list list (LEFT|RIGHT) (LEFT|RIGHT)
BLMOVE list list (LEFT|RIGHT) (LEFT|RIGHT) timeout
RPOPLPUSH list list
BRPOPLPUSH list list timeout
LPOS list member [RANK index] [COUNT count] [MAXLEN count]
LLEN list
LINDEX list index
LRANGE list index index
LREM list index member
LTRIM list index index
SADD set {member}
SREM set {member}
SCARD set
SISMEMBER set member
SMISMEMBER set {member}
SMOVE set set member
SMEMBERS set
SSCAN set 0 COUNT 1000 [MATCH pattern]
ZADD zset {score member} {score member}
ZADD zset [NX|XX] [GT|LT] [CH] [INCR] {score member}
ZINCRBY zset score member
ZREM zset {member}
ZSCORE zset member
ZCARD zset
ZCOUNT zset bound bound
ZRANK zset member [WITHSCORE]
ZRANGE zset index index [REV] [WITHSCORES]
ZRANGE zset bound bound BYSCORE [REV] [LIMIT index index] [WITHSCORES]
ZRANGE words word word BYLEX [REV] [LIMIT index index]
ZREVRANGE zset index index [WITHSCORES]
ZRANGEBYSCORE zset bound bound [WITHSCORES] [LIMIT index index]
ZREMRANGEBYSCORE zset bound bound
ZREMRANGEBYRANK zset index index
ZPOPMIN zset [count]
ZPOPMAX zset [count]
BZPOPMIN {zset} timeout
BZPOPMAX {zset} timeout
ZMPOP (1 zset|2 zset zset) (MIN|MAX) [COUNT count]
BZMPOP timeout (1 zset|2 zset zset) (MIN|MAX) [COUNT count]
ZMSCORE zset {member}
ZREVRANK zset member [WITHSCORE]
ZSCAN zset 0 COUNT 1000 [MATCH pattern]
ZREVRANGEBYSCORE zset bound bound [WITHSCORES] [LIMIT index index]
ZRANGEBYLEX words word word [LIMIT index index]
ZREVRANGEBYLEX words word word [LIMIT index index]
ZLEXCOUNT words word word
ZREMRANGEBYLEX words word word
ZINTERSTORE zset 1 (zset|set) [WEIGHTS score]
ZINTERSTORE zset 2 zset (zset|set) [WEIGHTS score score] [AGGREGATE (SUM|MIN|MAX)]
DBSIZE
PING [value]
ECHO value
(WATCH {key}|UNWATCH)
(SELECT database|FLUSHDB [SYNC|ASYNC]|FLUSHALL [SYNC|ASYNC]|DBSIZE|DBSIZE|DBSIZE)
PUBLISH member value
""".strip().splitlines()

# A range by name is defined only where all scores are equal, so it has a key that nothing adds to.
SETUP = [["ZADD", "words", 0, "", 0, "a", 0, "ab", 0, "b", 0, "c", 0, b"\xff"]]

KEYS = {
    "string": ["s1", "s2", b"s\xff\r\n"],
    "hash": ["h1", "h2"],
    "list": ["l1", "l2"],
    "set": ["t1", "t2"],
    "zset": ["z1", "z2"],
}
ALL_KEYS = [key for keys in KEYS.values() for key in keys]
LARGEST, SMALLEST = 2**63 - 1, -(2**63)
SCORES = [0, 1, 1, 2, 3, -1, 1.5, 0.1, "1e3", "inf", "-inf", "+inf", 1800000000000.25, "1e17", "-0"]
JUNK = ["", "x", " 1", "1 ", "+1", "01", "-0", "1.5", "1e2", "nan", "(", "-1", "0", "2", b"\xfe"]
JUNK += [LARGEST, SMALLEST, 2**63, "NX", "GT", "WITHSCORES", "LIMIT", "EX", "1e999"]


def one_of(*choices):
    return lambda random: random.choice(choices)


def key_of(kind):
    return lambda random: random.choice(KEYS[kind] if random.random() < 0.9 else ALL_KEYS)


def deadline(start, unit):
    """Over already or far away, and never twice the same: no reply may depend on timing."""

    def draw(random):
        if random.random() < 0.12:
            return random.choice([0, -1, 1 if start else -5])
        return (start + 1000 * random.randrange(1, 10**6)) * unit

    return draw


SLOTS = {
    **{kind: key_of(kind) for kind in KEYS},
    "key": one_of(*ALL_KEYS),
    "words": one_of("words"),
    "value": one_of("a", "a", "b", "", "7", "-3", "007", "owner-1", b"\0\xff", LARGEST, SMALLEST),
    "member": one_of("a", "b", "c", "d", "", "1", "10", b"\xff"),
    "integer": one_of(0, 1, -1, 5, -20, LARGEST, SMALLEST),
    "decimal": one_of(0.1, 0.2, 1, -1, -0.3, 1000.1, "5.0e3", "1e-17", "-1e-30", "1e30", "inf"),
    "index": one_of(0, 0, 0, 1, 2, 3, 100, -1, -1, -2, -3, -100),
    "count": one_of(0, 1, 2, 10, -1),
    "score": one_of(*SCORES),
    "bound": one_of("-inf", "-inf", "+inf", "+inf", "(inf", 0, 1, 2, "(1", "(2", 1.5, 1000),
    "word": one_of("-", "+", "-", "+", "[a", "(a", "[b", "(c", "[", "a"),
    "timeout": one_of(0.001, 0.001, 0.002, -1, 0),
    "pattern": one_of("*", "s*", "?1", "[hl]*", "[^s]2", "[a-m]?", "\\s1", "*[", "", "**1"),
    "type": one_of(*KEYS, "STRING"),
    "database": one_of(0, 0, 1, 15, 16, -1),
    "secs": deadline(0, 1),
    "ms": deadline(0, 1000),
    "at": deadline(4 * 10**9, 1),
    "atms": deadline(4 * 10**9, 1000),
}
INNERMOST_GROUP = re.compile(r"([\[({])([^\[\](){}]*)[\])}]")
REPEAT = re.compile(r"\{([^{}]*)\}")


def expand(template, random):
    def choose(group):
        left_out = group[1] == "[" and random.random() < 0.55
        return "" if left_out else random.choice(group[2].split("|"))

    text = REPEAT.sub(lambda group: f"{group[1]} " * random.randint(1, 3), template)
    while INNERMOST_GROUP.search(text):
        text = INNERMOST_GROUP.sub(choose, text)
    return [SLOTS[word](random) if word.islower() else word for word in text.split()]


def damage(words, random):
    place = random.randint(1, len(words))
    junk, repeated = [random.choice(JUNK)], words[place : place + 2]
    before, after = words[:place], words[place:]
    return random.choice(
        [
            before,
            before + after[1:],
            before + junk + after,
            before + junk + after[1:],
            before + junk + after[1:],
            words + repeated,
        ]
    )


def as_number(word):
    try:
        return float(word)
    except ValueError:
        return float("nan")


def depends_on_timing(words, may_block):
    name = words[0]
    if name.startswith("B"):
        timeouts = map(as_number, words[1:2] if name.endswith("MPOP") else words[-1:])
        return may_block and any(timeout == 0 or timeout > 0.01 for timeout in timeouts)
    durations = [after for word, after in pairwise(words) if word in ("EX", "PX")]
    if name in ("EXPIRE", "PEXPIRE", "SETEX", "PSETEX", "HEXPIRE", "HPEXPIRE"):
        durations += words[2:3]
    return any(0 < as_number(duration) < 1000 for duration in durations)


def random_command(random, may_block):
    while True:
        words = expand(random.choice(TEMPLATES), random)
        # Only a scan that ends in one call has a defined reply.
        if random.random() < 0.2 and not words[0].endswith("SCAN"):
            words = damage(words, random)
        if not depends_on_timing(words, may_block):
            return [w.lower() if isinstance(w, str) and random.random() < 0.1 else w for w in words]
