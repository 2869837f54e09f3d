"""One of many workers that, between them, start at most LIMIT calls in any SECONDS.

python rate_limit.py URL LIMIT SECONDS CALLS
"""

import sys

import leasehold


def main(url: str, limit: str, seconds: str, calls: str) -> None:
    client = leasehold.Client.from_url(url)
    for number in range(int(calls)):
        client.rate_limit("rate:partner-api", int(limit), per=float(seconds), wait=600)
        print("call", number)


if __name__ == "__main__":
    main(*sys.argv[1:])
