-- Turns Luau's globals into those that Redis gives a script. Runs once in each VM.
local host = ...
local G, frame_info, freeze = _G, debug.info, table.freeze
local raw_pcall, raw_xpcall, create, resume = pcall, xpcall, coroutine.create, coroutine.resume
local sort, pack_arguments, logarithm = table.sort, table.pack, math.log

-- Errors

-- Every error passes through here before a script sees it. Rust raises a userdata, and only
-- when memory is short.
local function caught(failure: any): any
	if failure == "not enough memory" or (type(failure) == "userdata" and failure ~= host.null) then
		host.out_of_memory()
	elseif type(failure) == "string" and string.sub(failure, -34) == "attempt to modify a readonly table" then
		return string.sub(failure, 1, -35) .. "Attempt to modify a readonly table"
	end
	return failure
end

local function is_text(value: any): boolean
	return type(value) == "string" or type(value) == "number"
end

local function settle(ok: boolean, ...: any): ...any
	if ok then
		return true, ...
	end
	return false, caught((...))
end

local function unwrap_error_table(ok: boolean, ...: any): ...any
	if not ok and type((...)) == "table" and is_text(rawget((...), "err")) then
		return false, (...).err
	end
	return ok, ...
end

local function rethrow(ok: boolean, ...: any): ...any
	if not ok then
		error((...), 0)
	end
	return ...
end

function G.pcall(...: any): ...any
	return unwrap_error_table(settle(raw_pcall(...)))
end

function G.xpcall(body: any, handler: any, ...: any): ...any
	return settle(raw_xpcall(body, function(failure: any): any
		local _, result = settle(raw_pcall(handler, caught(failure)))
		return result
	end, ...))
end

function coroutine.resume(...: any): ...any
	return settle(resume(...))
end

function coroutine.wrap(body: any): (...any) -> ...any
	local thread = create(body)
	return function(...: any): ...any
		return rethrow(settle(resume(thread, ...)))
	end
end

local function on_error(failure: any): { any }
	local message = "ERR unknown error"
	if type(failure) ~= "table" then
		message = "ERR " .. tostring(caught(failure))
	elseif is_text(rawget(failure, "err")) then
		message = tostring(failure.err)
	end
	local level, source, line = 1, nil, nil
	repeat
		level += 1
		source, line = frame_info(level, "sl")
	until source == nil or source == "user_script"
	return { message, line }
end

-- The standard library

-- Only Lua code can be interrupted, so every comparison goes through some.
function table.sort(items: any, less: any)
	sort(items, function(a: any, b: any): any
		if less then
			return less(a, b)
		end
		return a < b
	end)
end

-- Level 3 is the script, above the library function that it called.
local function number_argument(name: string, position: number, value: any): number
	return tonumber(value) or error(`invalid argument #{position} to '{name}' (number expected, got {type(value)})`, 3)
end

function math.randomseed(seed: any)
	host.seed(number_argument("randomseed", 1, seed))
end

function math.random(...: any): number
	local count, bounds = select("#", ...), { 1, 1 }
	if count == 0 then
		return host.draw()
	elseif count > 2 then
		error("wrong number of arguments", 2)
	end
	for position = 1, count do
		local bound = math.modf(number_argument("random", position, (select(position, ...))))
		if not (math.abs(bound) <= 2 ^ 53) then
			error(`invalid argument #{position} to 'random' (beyond 2^53)`, 2)
		end
		bounds[2 - count + position] = bound
	end
	if bounds[1] > bounds[2] then
		error(`invalid argument #{count} to 'random' (interval is empty)`, 2)
	end
	return host.draw(bounds[1], bounds[2])
end

-- Lua 5.1 knows no base.
function math.log(number: any): number
	return logarithm(number_argument("log", 1, number))
end

math.mod, string.gfind, G._VERSION = math.fmod, string.gmatch, "Lua 5.1"

-- redis

local redis = { call = host.call, pcall = host.pcall }
redis.LOG_DEBUG, redis.LOG_VERBOSE, redis.LOG_NOTICE, redis.LOG_WARNING = 0, 1, 2, 3

local function require_that(condition: any, message: string)
	if not condition then
		error({ err = "ERR " .. message })
	end
end

local function is_one_string(...: any): boolean
	return select("#", ...) == 1 and type((...)) == "string"
end

function redis.status_reply(...: any): { [string]: string }
	return if is_one_string(...) then { ok = ... } else { err = "ERR wrong number or type of arguments" }
end

function redis.error_reply(...: any): { [string]: string }
	if not is_one_string(...) then
		return { err = "ERR wrong number or type of arguments" }
	end
	local message = string.gsub(..., "^%-", "")
	-- The first of several words is the error's code.
	return { err = if string.find(message, " ", 1, true) then message else "ERR " .. message }
end

function redis.sha1hex(...: any): string
	require_that(select("#", ...) == 1, "wrong number of arguments")
	return host.sha1hex((...))
end

function redis.log(...: any)
	local arguments, count, words = { ... }, select("#", ...), {}
	require_that(count >= 2, "redis.log() requires two arguments or more.")
	local level = tonumber(arguments[1])
	require_that(level, "First argument must be a number (log level).")
	require_that(level > -1 and level < 4, "Invalid log level.")
	for index = 2, count do
		if is_text(arguments[index]) then
			table.insert(words, arguments[index])
		end
	end
	host.log(table.concat(words, " "), math.floor(math.abs(level)))
end

function redis.setresp(...: any)
	require_that(select("#", ...) == 1, "redis.setresp() requires one argument.")
	local version = math.floor(tonumber((...)) or 0)
	require_that(version == 2 or version == 3, "RESP version must be 2 or 3.")
	host.use_resp3(version == 3)
end

function redis.replicate_commands(): boolean
	return true
end

-- cjson

local cjson = { null = host.null }
for _, name in { "encode", "decode" } do
	cjson[name] = function(...: any): any
		if select("#", ...) ~= 1 then
			error(`bad argument #1 to '{name}' (expected 1 argument)`, 2)
		elseif name == "decode" and not is_text(...) then
			error(`bad argument #1 to 'decode' (string expected, got {type(...)})`, 2)
		end
		local result, problem = host[name](...)
		if problem then
			error(problem, 2)
		end
		return result
	end
end

-- struct and cmsgpack

for _, library in { host.struct, host.cmsgpack } do
	for name, body in library do
		library[name] = function(...: any): ...any
			local results, problem = body(pack_arguments(...))
			if problem then
				error(problem, 2)
			end
			return unpack(results, 1, results.n)
		end
	end
end

-- The sandbox: keep only what is listed, and freeze it.

local function keep(library: any, names: string): any
	for name in library do
		if not string.find(` {names} `, ` {name} `, 1, true) then
			library[name] = nil
		end
	end
	return library
end

G.redis, G.cjson = freeze(redis), freeze(cjson)
G.bit, G.cmsgpack, G.struct = freeze(host.bit), freeze(host.cmsgpack), freeze(host.struct)
freeze(getmetatable(""))
freeze(math)
freeze(keep(coroutine, "create resume running status wrap yield"))
freeze(keep(os, "clock"))
freeze(keep(string, "byte char find format gfind gmatch gsub len lower match rep reverse sub upper"))
freeze(keep(table, "concat getn insert maxn remove sort"))
keep(
	G,
	"_G _VERSION assert bit cjson cmsgpack coroutine error getmetatable ipairs math next os pairs pcall "
		.. "rawequal rawget rawset redis select setmetatable string struct table tonumber tostring type unpack xpcall"
)

local function missing_global(_: any, name: any)
	error(`Script attempted to access nonexistent global variable '{name}'`, 2)
end
setmetatable(G, freeze({ __index = missing_global }))

return on_error
