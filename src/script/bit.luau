-- Redis's `bit` on Luau's `bit32`: any number goes in, and a signed 32-bit one comes out.
local bit32, write_double, read_word, scratch = bit32, buffer.writef64, buffer.readu32, buffer.create(8)
local bit = {}

-- The sum has the number, rounded to even, in its low 32 bits. Level 3 is the script.
local function word(name: string, position: number, count: number, value: any): number
	local number = tonumber(value)
	if not number then
		local found = if position > count then "no value" else type(value)
		error(`bad argument #{position} to '{name}' (number expected, got {found})`, 3)
	end
	write_double(scratch, 0, number + (2 ^ 52 + 2 ^ 51))
	return read_word(scratch, 0)
end

local function signed(unsigned: number): number
	return if unsigned < 2 ^ 31 then unsigned else unsigned - 2 ^ 32
end

for name, operation in { tobit = bit32.bor, bnot = bit32.bnot, bswap = bit32.byteswap } do
	bit[name] = function(...: any): number
		return signed(operation(word(name, 1, select("#", ...), (...))))
	end
end

for _, name in { "band", "bor", "bxor" } do
	local operation = bit32[name]
	bit[name] = function(...: any): number
		local count = select("#", ...)
		local result = word(name, 1, count, (...))
		for position = count, 2, -1 do
			result = operation(result, word(name, position, count, (select(position, ...))))
		end
		return signed(result)
	end
end

local shifts = { lshift = "lshift", rshift = "rshift", arshift = "arshift", rol = "lrotate", ror = "rrotate" }
for name, luau_name in shifts do
	local operation = bit32[luau_name]
	bit[name] = function(...: any): number
		local count, value, distance = select("#", ...), ...
		return signed(operation(word(name, 1, count, value), word(name, 2, count, distance) % 32))
	end
end

-- A negative width asks for capitals.
function bit.tohex(...: any): string
	local count, value, width = select("#", ...), ...
	value = word("tohex", 1, count, value)
	width = if count < 2 then 8 else signed(word("tohex", 2, count, width))
	local digits = string.format(if width < 0 then "%08X" else "%08x", value)
	return string.sub(digits, 9 - math.min(math.abs(width), 8))
end

return bit
