"""Random formats and bytes through struct, cmsgpack and bit."""

from random import Random

from .test_written_cases import conclude

# Redis shifts out of range for a signed integer of over 8 bytes, so there are none.
OPTIONS = "b B h H l L T i I i1 i3 I5 I9 I16 f d x c c0 c2 s < > ! !2 !4"
NUMBERS = "0 1 2 -1 255 -129 65536 1.5 -2.5 0.1 2147483648 -4294967297 4503599627370497 1e18 x"
# The first bytes of every kind of MessagePack but maps, whose order is not Redis's.
MARKERS = bytes([0, 1, 2, 0x7F, 0x90, 0x91, 0x92, 0xA0, 0xA1, 0xE0, 0xFF, *range(0xC0, 0xDE)])
BIT = "tobit tohex bnot band bor bxor lshift rshift arshift rol ror bswap"

# Numbers go through a double's bytes, since a reply drops fractions.
EXACT = """
local results = {%s}
for n, it in ipairs(results) do
  if type(it) == 'number' then results[n] = it == it and struct.pack('d', it) or 'nan' end
end
return results
"""


def cases(random):
    layout = "".join(random.choices(OPTIONS.split(), k=random.randrange(5)))
    numbers = random.choices(NUMBERS.split(), k=random.randrange(5))
    data = bytes(random.choices([0, 1, 2, 3, 0x80, 0xFF], k=random.randrange(40)))
    packed = bytes(random.choices(MARKERS, k=random.randrange(12)))
    yield "struct.pack(unpack(ARGV))", layout, *numbers
    yield "struct.size(ARGV[1])", layout
    yield "struct.unpack(unpack(ARGV))", layout, data, random.randrange(1, 4)
    yield "cmsgpack.pack(cmsgpack.unpack_limit(ARGV[1], 2))", packed
    yield f"bit.{random.choice(BIT.split())}(unpack(ARGV))", *numbers


def test_both_servers_pack_and_unpack_alike(both, findings, pytestconfig):
    calls, random = [server.connect() for server in both], Random(pytestconfig.getoption("seed"))
    answered = 0
    for _ in range(10 * pytestconfig.getoption("rounds")):
        for expression, *arguments in cases(random):
            command = ["EVAL", EXACT % expression, 0, *arguments]
            theirs, ours = (call.ask(*command) for call in calls)
            findings.compare(command, theirs, ours, [command])
            answered += ours.kind == "*"
    conclude(findings)
    assert answered > 10 * pytestconfig.getoption("rounds")
