"""A buyer's cart. Stock the show first: LOCK.STOCK SHOW SET 100

python seat_shop.py URL SHOW SEATS CART_SECONDS

Type a number to change the quantity, "buy" to buy, or anything else to keep the cart.
"""

import sys

import leasehold


def say(line: str) -> None:
    # The callback has a thread of its own, and print would write the newline separately.
    sys.stdout.write(line + "\n")


def shop(cart: leasehold.Reservation) -> None:
    for line in sys.stdin:
        answer = line.strip().lower()
        if answer == "buy":
            say(f"bought: order {cart.commit()}")
            return
        try:
            cart.resize(int(answer) if answer.isdecimal() and int(answer) else cart.units)
        except leasehold.NoRoom:
            say("not enough seats; the cart is as it was")
        else:
            say("kept")


def main(url: str, show: str, seats: str, seconds: str) -> None:
    client = leasehold.Client.from_url(url)
    try:
        with client.reserve(show, int(seats), ttl=float(seconds), wait=30) as cart:
            cart.on_wanted(lambda: say("others want these seats: still there?"))
            say("reserved")
            shop(cart)
    except leasehold.NotAcquired:
        sys.exit("sold out")
    except leasehold.LeaseLost:
        sys.exit("the cart has lapsed")


if __name__ == "__main__":
    main(*sys.argv[1:])
