"""The one list of replies that differ from Redis's on purpose. docs/differences.md shows it."""

import re
from dataclasses import dataclass


@dataclass
class Difference:
    text: str
    example: str  # commands, split by "; ", of which the last gets another reply than on Redis
    ours: str  # a pattern for our reply to it
    # A pattern for "COMMAND\nREDIS'S REPLY\nOUR REPLY": the mismatches that this accounts for.
    excuses: str = ""

    def explains(self, mismatch):
        whole = f"{mismatch.subject}\n{mismatch.redis}\n{mismatch.ours}"
        return bool(self.excuses and re.fullmatch(self.excuses, whole))

    def row(self):
        return f"| {self.text} | `{self.example}` |\n"


DIFFERENCES = [
    Difference(
        "Only the [listed commands](commands.md) exist. Any other is refused.",
        "XLEN events",
        "-ERR unknown command 'XLEN'",
    ),
    Difference(
        "`INFO` and `HELLO` report Redis 7.2.4. They, `CLIENT LIST`, `COMMAND` and `CONFIG GET`"
        " describe Leasehold, in fewer fields.",
        "INFO server",
        r"redis_version:7\.2\.4.*leasehold_version:",
    ),
    Difference(
        "`DEL key IFEQ value` compares and deletes. Redis takes the three words for keys.",
        "SET job me; DEL job IFEQ you",
        ":0",
    ),
    Difference(
        "Hashes, sets, `KEYS` and `SCAN` come in another order. Redis promises none.",
        "HSET h c 1 a 1 d 1 b 1 e 1; HKEYS h",
        r"\*\[",
    ),
    Difference(
        "Scripts run on Luau, which words its own errors differently.",
        'EVAL "return nil + 1" 0',
        "-ERR user_script:1: attempt to perform arithmetic",
        r"EVAL .*\n-ERR (Error compiling script|user_script:1: attempt to \w+ ).*\n-ERR \1.*",
    ),
    Difference(
        "`tostring` and `..` keep all of a number's digits. Redis rounds to 14.",
        'EVAL "return tostring(1/3)" 0',
        r"\$0\.3333333333333333",
    ),
    Difference(
        "Scripts have no `cmsgpack`, `struct`, `bit`, `loadstring` or `redis.setresp`.",
        'EVAL "return bit.bor(1, 2)" 0',
        "-ERR .*bit",
    ),
    Difference(
        "`cjson` handles valid UTF-8 only, and words its decoding errors differently.",
        r"""EVAL "return cjson.encode('\255')" 0""",
        "-ERR .*UTF-8",
        r"EVAL .*cjson.*\n(.*\n-ERR .*valid UTF-8|-ERR .*Expected.*\n-ERR .*Cannot decode JSON).*",
    ),
]
