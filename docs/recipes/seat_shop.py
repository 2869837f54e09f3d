"""A buyer's cart. Stock the show first: LOCK.STOCK SHOW SET 100

python seat_shop.py URL SHOW SEATS CART_SECONDS

Type a number to change the quantity, "buy" to buy, or anything else to keep the cart.
"""

import sys
import time
import uuid

import redis

from lease import NO_ANSWER, TIMEOUT, call, call_waiting, connect


class Cart:
    """Only the buyer's actions renew it, so an abandoned cart lapses by itself."""

    def __init__(self, client: redis.Redis, show: str, seconds: float) -> None:
        self.client, self.show, self.ttl_ms = client, show, round(seconds * 1000)
        self.owner = uuid.uuid4().hex
        self.token = 0

    def reserve(self, seats: int, wait: float) -> bool:
        command = ("LOCK.ACQUIRE", self.show, self.owner, self.ttl_ms, "UNITS", seats)
        self.token = call_waiting(self.client, *command, wait=wait) or 0
        return self.token > 0

    def keep(self, seats: int | None = None) -> str:
        units = () if seats is None else ("UNITS", seats)
        command = ("LOCK.RENEW", self.show, self.owner, self.ttl_ms, "TOKEN", self.token)
        try:
            token = call(self.client, *command, *units)
        except redis.ResponseError as error:
            if not str(error).startswith("NOROOM"):
                raise
            return "not enough seats; the cart is as it was"
        return "kept" if token else "the cart has lapsed"

    def buy(self) -> str:
        # For a minute, a repeat gives the same token and takes no more seats.
        give_up = time.monotonic() + 50
        while time.monotonic() < give_up:
            try:
                token = call(self.client, "LOCK.COMMIT", self.show, self.owner, "TOKEN", self.token)
                return f"bought: order {token}" if token else "the cart has lapsed"
            except NO_ANSWER:
                print("no answer; trying again")
                time.sleep(0.2)
        return f"unknown: order {self.token} needs checking"

    def on_notice(self, message: dict[str, bytes]) -> None:
        event, _token = message["data"].split()
        if event == b"wanted":
            print("others want these seats: still there?")
        elif event == b"expired":
            print("the cart has lapsed")


def main(url: str, show: str, seats: str, seconds: str) -> None:
    client = connect(url)
    cart = Cart(client, show, float(seconds))
    if not cart.reserve(int(seats), wait=30):
        sys.exit("sold out")
    notices = redis.client.PubSub(client.connection_pool)
    notices.subscribe(**{f"__holder@0__:{show}:{cart.token}": cart.on_notice})
    notices.get_message(timeout=TIMEOUT)  # The confirmation: from here on no notice is missed.
    # Notices are a courtesy, so an outage only pauses them.
    notices.run_in_thread(1, daemon=True, exception_handler=lambda *_: time.sleep(1))
    print("reserved")
    for line in sys.stdin:
        answer = line.strip().lower()
        if answer == "buy":
            print(cart.buy())
            return
        print(cart.keep(int(answer) if answer.isdecimal() and int(answer) else None))


if __name__ == "__main__":
    main(*sys.argv[1:])
