// Where to connect, from URLs or from an application's own ioredis client.

import { Redis, type RedisOptions } from "ioredis";
import type { ClientOptions } from "./options.js";

export type Target = string | readonly string[] | Redis;

export interface Endpoint {
  /** For messages. It has no password. */
  address: string;
  db: number;
  /** The words that follow AUTH. */
  login: string[];
  clientName?: string;
  keyPrefix: string;
  create(overrides: RedisOptions): Redis;
}

export const DEFAULT_TIMEOUT = 2000;
const URL_FORMS = "redis://[[USER]:PASSWORD@]HOST[:PORT][/DB], rediss://... or unix:///PATH";

export function endpointsOf(target: Target, options: ClientOptions): [Endpoint, ...Endpoint[]] {
  const given = typeof target === "string" ? target.split(",") : Object(target ?? []);
  const [first, ...others] =
    "duplicate" in given
      ? fromClient(given, options)
      : Array.from(given, (url: string) => fromUrl(url, options));
  if (!first) throw new TypeError("a client needs a URL, several URLs or an ioredis client");
  if (others.some(({ db }) => db !== first.db)) {
    throw new TypeError("all URLs must name the same database");
  }
  return [first, ...others];
}

function fromClient(redis: Redis, options: ClientOptions): Endpoint[] {
  if (redis.isCluster) {
    throw new TypeError("an ioredis Cluster cannot be used: give the URLs of the members");
  }
  if (options.username ?? options.password ?? options.tls) {
    throw new TypeError("an ioredis client brings its own username, password and tls");
  }
  const { host, port, path, sentinels, name, username, password } = redis.options;
  const endpoint = (more: RedisOptions): Endpoint => ({
    address: sentinels ? `the master ${name}` : (path ?? `${host}:${port}`),
    db: Number(redis.condition?.select ?? redis.options.db ?? 0),
    login: login(username, password),
    clientName: redis.options.connectionName,
    keyPrefix: redis.options.keyPrefix ?? "",
    create: (overrides) => redis.duplicate({ ...overrides, ...more }),
  });
  // ioredis always begins with the first sentinel, which may have frozen along with its member.
  const sentinelCommandTimeout = options.timeout ?? DEFAULT_TIMEOUT;
  const each = sentinels?.map((it) => endpoint({ sentinels: [it], sentinelCommandTimeout }));
  return each ?? [endpoint({})];
}

function fromUrl(text: string, options: ClientOptions): Endpoint {
  const { url, username, password, socket } = parse(text);
  if (options.tls && url.protocol !== "rediss:") throw new TypeError("tls needs rediss:// URLs");
  const port = Number(url.port || 6379);
  const host = url.hostname.replace(/^\[|\]$/g, "");
  const tls = url.protocol === "rediss:" ? { ...options.tls } : undefined;
  return {
    address: socket ?? `${url.hostname}:${port}`,
    db: socket ? 0 : Number(url.pathname.slice(1)),
    login: login(username || options.username, password || options.password),
    keyPrefix: "",
    create: (overrides) =>
      new Redis({ ...(socket ? { path: socket } : { host, port, tls }), ...overrides }),
  };
}

function parse(text: string): { url: URL; username: string; password: string; socket?: string } {
  try {
    const url = new URL(text);
    const isTcp = /^rediss?:$/.test(url.protocol) && url.host && /^\/?\d*$/.test(url.pathname);
    const isUnix = url.protocol === "unix:" && !url.host && url.pathname.startsWith("/");
    if ((isTcp || isUnix) && !url.search && !url.hash) {
      return {
        url,
        username: decodeURIComponent(url.username),
        password: decodeURIComponent(url.password),
        socket: isUnix ? decodeURIComponent(url.pathname) : undefined,
      };
    }
  } catch {
    // Node's own error quotes the URL, password and all.
  }
  throw new TypeError(`a URL must be ${URL_FORMS}, with punctuation in a password percent-encoded`);
}

function login(username?: string, password?: string): string[] {
  if (username) return [username, password ?? ""];
  return password ? [password] : [];
}
