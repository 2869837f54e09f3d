"""A database that rejects the late write of a holder who was paused.

python fencing.py URL DATABASE AMOUNT
"""

import sqlite3
import sys
from contextlib import closing

import leasehold

TTL = 2


def deposit(path: str, token: int, amount: int) -> None:
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        db.execute("CREATE TABLE IF NOT EXISTS account (id PRIMARY KEY, balance, fence)")
        db.execute("INSERT OR IGNORE INTO account VALUES (1, 0, 0)")

        # Raise the fence while reading, so that no earlier holder can write after this read.
        claim = "UPDATE account SET fence = ?1 WHERE id = 1 AND fence <= ?1 RETURNING balance"
        if not (rows := db.execute(claim, [token]).fetchall()):
            sys.exit("rejected: a later holder has been here")
        [(balance,)] = rows

        print(f"read {balance}; press Enter to write")
        sys.stdin.readline()

        write = "UPDATE account SET balance = ? WHERE id = 1 AND fence = ?"
        if db.execute(write, [balance + amount, token]).rowcount == 0:
            sys.exit("rejected: a later holder has been here")
        print("wrote", balance + amount)


def main(url: str, path: str, amount: str) -> None:
    with leasehold.Client.from_url(url).lock("account:1", TTL, wait=60) as lease:
        deposit(path, lease.token, int(amount))


if __name__ == "__main__":
    main(*sys.argv[1:])
