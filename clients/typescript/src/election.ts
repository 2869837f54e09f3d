// Follows the exclusive holder of a name.

import type { Command, Reply } from "./connection.js";
import type { Transport } from "./transport.js";
import { Wait } from "./wait.js";

export interface Leader {
  token: bigint;
  /** Null if the name holds something that has no owner, such as a hash. */
  owner: string | null;
  /** What the candidate gave to `campaign`, or null if it gave nothing. */
  value: string | null;
}

export async function* follow(
  transport: Transport,
  key: string,
  signal: AbortSignal,
): AsyncGenerator<Leader | null, never> {
  const wait = new Wait(transport, signal);
  try {
    let seen = await transport.call(["LOCK.OBSERVE", key, 0], { signal });
    for (;;) {
      const [token, owner] = seen as [string, string | null];
      yield token === "0" ? null : { token: BigInt(token), owner, value: valueOf(owner) };
      const command: Command = ["LOCK.OBSERVE", key, token];
      const ask = (timeout: number): Promise<Reply | undefined> =>
        wait.slice(command, Infinity, timeout);
      while (seen?.[0] === token) {
        seen = (await transport.retry(ask, { until: Infinity, signal })) ?? seen;
      }
    }
  } finally {
    wait.end();
  }
}

function valueOf(owner: string | null): string | null {
  return owner?.includes(" ") ? owner.slice(owner.indexOf(" ") + 1) : null;
}
