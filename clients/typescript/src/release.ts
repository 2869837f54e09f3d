// Ends a lease on the server, and goes on trying in the background if that cannot be done now.

import type { Claim } from "./claim.js";
import { now, sleep } from "./clock.js";
import { UnavailableError } from "./errors.js";
import type { Transport } from "./transport.js";

const FIRST_PAUSE = 50;
const LONGEST_PAUSE = 2000;

interface Release {
  token?: bigint;
  /** The caller is kept waiting for an answer until then. */
  until: number;
  /** Release again and again for this long, whatever the answers. */
  repeatFor?: number;
}

/** Never fails. Gives false if the server says that the lease had ended already. */
export async function giveBack(
  transport: Transport,
  claim: Claim,
  { token, until, repeatFor = 0 }: Release,
): Promise<boolean> {
  const command = claim.release(token);
  const timeout = transport.timeoutFor(claim.ttl);
  const settlesAt = now() + repeatFor;
  const lapsesAt = settlesAt + claim.ttl;

  async function repeat(): Promise<void> {
    for (let pause = FIRST_PAUSE; ; pause = Math.min(2 * pause, LONGEST_PAUSE)) {
      await sleep(pause, undefined, false);
      if (now() >= lapsesAt || claim.session?.held === false) return;
      const isLast = now() >= settlesAt;
      try {
        await transport.requests.send(command, transport.timeout);
        if (isLast) return;
      } catch (error) {
        if (!(error instanceof UnavailableError)) return;
      }
    }
  }

  let mayHaveRun = false;
  let mustRepeat = repeatFor > 0;
  try {
    const send = (timeout: number): Promise<unknown> =>
      transport.requests.send(command, timeout).catch((error: unknown) => {
        mayHaveRun ||= error instanceof UnavailableError && error.mayHaveRun;
        throw error;
      });
    const ended = Number(await transport.retry(send, { timeout, until }));
    // An earlier try may have been the one that ended it.
    return mayHaveRun || ended === claim.keys.length;
  } catch (error) {
    mustRepeat = error instanceof UnavailableError;
    return true;
  } finally {
    if (mustRepeat) void repeat();
  }
}
