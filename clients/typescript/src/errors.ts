/** The base of all errors here. Bad arguments get a TypeError or a RangeError instead. */
export class LeaseholdError extends Error {
  override name = this.constructor.name;
}

/** Somebody else had the name for the whole wait. */
export class NotAcquiredError extends LeaseholdError {}

/** The lease ended, or may have, before it was released. */
export class LeaseLostError extends LeaseholdError {}

/** No server answered in time. */
export class UnavailableError extends LeaseholdError {
  constructor(
    message: string,
    /** False if the request is known to have had no effect. */
    readonly mayHaveRun: boolean,
  ) {
    super(message);
  }
}

/** The server refused the login, or one side refused the other's certificate. */
export class AuthenticationError extends LeaseholdError {}

/** The user may not run that command or touch that name. */
export class PermissionError extends LeaseholdError {}

/** The server lacks the LOCK commands, as Redis and Valkey do. */
export class NotLeaseholdError extends LeaseholdError {}

/** A wait with `noDeadlock` would have closed a cycle. */
export class DeadlockError extends LeaseholdError {}

/** The session that the request named is over. */
export class SessionEndedError extends LeaseholdError {}

/** The TTL is above a cap on hold time. */
export class MaxHoldError extends LeaseholdError {}

/** A reservation cannot grow by that much now. */
export class NoRoomError extends LeaseholdError {}

/** Any other refusal, in the server's words. */
export class ServerError extends LeaseholdError {}

/** The client was closed before or during the call. */
export class ClientClosedError extends LeaseholdError {
  constructor() {
    super("the client is closed");
  }
}

const BY_CODE: Record<string, typeof LeaseholdError> = {
  DEADLOCK: DeadlockError,
  MAXHOLD: MaxHoldError,
  NOAUTH: AuthenticationError,
  NOPERM: PermissionError,
  NOROOM: NoRoomError,
  NOSESSION: SessionEndedError,
  WRONGPASS: AuthenticationError,
};
const TRY_AGAIN = /^(CLUSTERDOWN|LOADING|TRYAGAIN|BUSY|MASTERDOWN|ERR max number of clients)\b/;
/** In TLS 1.3 a server's refusal of our certificate arrives after we have sent a request. */
const BAD_CERTIFICATE = /CERT|UNKNOWN_CA|^UNABLE_TO_VERIFY/;

/** Keeps only the text of an ioredis error, whose other fields can hold a password. */
export function translate(cause: Error, address: string, wasSent: boolean): LeaseholdError {
  const { message, code = "" } = cause as NodeJS.ErrnoException;
  if (cause.name !== "ReplyError") {
    return BAD_CERTIFICATE.test(code)
      ? new AuthenticationError(`TLS with ${address} failed: ${message}`)
      : new UnavailableError(`${address} is unavailable: ${message || code}`, wasSent);
  }
  if (TRY_AGAIN.test(message)) {
    return new UnavailableError(`${address} is unavailable: ${message}`, false);
  }
  if (message.startsWith("ERR unknown command")) {
    const command = /^ERR unknown command .([\w.]+)/.exec(message)?.[1];
    return new NotLeaseholdError(
      `${address} does not know ${command}: it is not a Leasehold server, or is too old. ` +
        "Redis and Valkey lack the LOCK commands.",
    );
  }
  if (message.startsWith("ERR AUTH")) return new AuthenticationError(message);
  return new (BY_CODE[message.split(" ")[0] ?? ""] ?? ServerError)(message);
}

/** For a failure that something else reports or repairs. */
export function ignore(): void {}
