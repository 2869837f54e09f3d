// Keeps track of where the leader is.
//
// tsx follower.ts URL

import { Client } from "leasehold";

async function follow(url: string): Promise<void> {
  await using client = new Client(url);
  for await (const leader of client.observe("leader")) {
    console.log(leader ? `${leader.value} leads in term ${leader.token}` : "no leader");
  }
}

void follow(process.argv[2]);
