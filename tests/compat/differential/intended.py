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
        example = self.example.replace("\n", r"\n")
        return f"| {self.text} | `{example}` |\n"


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
        "[Users](users.md) come only from the users file, and are shown only their own names.",
        "ACL SETUSER me on",
        "-ERR the --users-file is the only source",
    ),
    Difference(
        "Without [`--cluster-mode`](discovery.md#cluster-mode), the refusal of `CLUSTER` and"
        " `READONLY` ends with the name of that flag.",
        "CLUSTER INFO",
        "-ERR This instance has cluster support disabled: .*--cluster-mode",
        r".*\n(-ERR This instance has cluster support disabled)\n\1: .*",
    ),
    Difference(
        "`COMMAND` has no tips, and its key flags call every write an update.",
        "COMMAND GETKEYSANDFLAGS DEL job",
        r"\+RW, \+update",
    ),
    Difference(
        "A pattern such as `*` also hears the [notices of leases](leases.md#notices), on"
        " `__lease@DB__:NAME`. A plain `SET` makes a lease too.",
        "PSUBSCRIBE *; SET k v; DEL k",
        r"pmessage.*__lease@0__:k",
    ),
    Difference(
        "`DEL key IFEQ value` compares and deletes. Redis takes the three words for keys.",
        "SET job me; DEL job IFEQ you",
        ":0",
    ),
    Difference(
        "Hashes, sets, `KEYS` and `SCAN` come in another order. Redis promises none.",
        "SADD s 3 1 2; SMEMBERS s",
        r"\*\[",
    ),
    Difference(
        "`SET` takes one condition. Redis lets `NX` or `XX` follow `IFEQ` or `IFNE`.",
        "SET job me IFEQ you NX",
        "-ERR syntax error",
        r"(?i)SET .* IF(EQ|NE) .* [NX]X\b.*\n.*\n.*-ERR syntax error.*",
    ),
    Difference(
        "`INCRBYFLOAT` and `HINCRBYFLOAT` take decimal numbers up to about 1.8e308. Redis goes on"
        " to 1e4932, and reads hexadecimal.",
        "INCRBYFLOAT n 1e999",
        "-ERR value is not a valid float",
        r"(?i)(H?INCRBYFLOAT .*1e999.*\n.*\n.*|.*INCRBYFLOAT .*\n.*\d{999}.*\n.*)",
    ),
    Difference(
        "`WAIT` answers 0 at once: a write is as safe as it will get when its reply arrives.",
        "WAIT 1 0",
        ":0",
    ),
    Difference(
        "`SET` and `DELEX` have no digest conditions (`IFDEQ`, `IFDNE`).",
        "SET job me; DELEX job IFDEQ 0123456789abcdef",
        "-ERR Invalid condition",
        r"(?i)DELEX .*(\n.*ERR Invalid condition\. Use IFEQ.*){2}",
    ),
    Difference(
        "`CLIENT TRACKING` has no `BCAST` mode.",
        "CLIENT TRACKING ON BCAST",
        "-ERR .*BCAST",
    ),
    Difference(
        "Keyspace notifications have fewer classes, and the error for a bad one lists only those.",
        "CONFIG SET notify-keyspace-events m",
        "-ERR .*Invalid event class",
        r"CONFIG SET .*(\n-ERR .*Invalid event class character.*){2}",
    ),
    Difference(
        "An error does not quote an unknown `HELLO` option, which may be a password.",
        "HELLO 3 secret",
        "-ERR Syntax error in HELLO option: ",
        r"HELLO .*(\n-ERR Syntax error in HELLO option.*){2}",
    ),
    Difference(
        "[`SLOWLOG` and `MONITOR`](monitoring.md#slow-requests) hide more arguments, and other"
        " users' requests. `SLOWLOG` keeps at most 1,024, and a script or a transaction is one"
        " entry.",
        "CONFIG SET slowlog-max-len 2000",
        "-ERR .*between 0 and 1024",
    ),
    Difference(
        "`LATENCY` has the events `command` and `turn`, is on by default, and draws no reports.",
        "CONFIG GET latency-monitor-threshold",
        r"\$50",
    ),
    Difference(
        "Where an error quotes a client, control characters become spaces and invalid UTF-8"
        " is replaced.",
        r"""EVAL "return redis.call('expire', 'job', 1, '\254')" 0""",
        r"-ERR Unsupported option \\xef\\xbf\\xbd",
        # Redis stops quoting at a NUL.
        r".*\n(.*ERR .*)(?:\\xf[ef])?(.*)\n\1 ?\\xef\\xbf\\xbd *\2",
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
        "Scripts have no `loadstring`, and a few other functions are missing.",
        "EVAL \"return loadstring('return 1')()\" 0",
        "-ERR .*loadstring",
    ),
    Difference(
        "A script with a `#!lua` line is refused only at a write that it may not make, by `EVAL_RO`"
        " or for lack of memory. Redis refuses to start it.",
        'EVAL_RO "#!lua\nreturn 1" 0',
        ":1",
    ),
    Difference(
        "A script's tail calls take stack, and end in an error at a depth of 20,000.",
        'EVAL "local function f(n) if n > 0 then return f(n - 1) end end f(1e5)" 0',
        "-ERR .*stack overflow",
    ),
    Difference(
        "`cjson` handles valid UTF-8 only, and words its decoding errors differently.",
        r"""EVAL "return cjson.encode('\255')" 0""",
        "-ERR .*UTF-8",
        r"EVAL .*cjson.*\n(.*\n-ERR .*valid UTF-8|-ERR .*Expected.*\n-ERR .*Cannot decode JSON).*",
    ),
]
