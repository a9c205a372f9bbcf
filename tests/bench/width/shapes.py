"""The shapes of records. Each gives what a record adds to its key's total, and its text with a mark for the key."""

import json
from collections.abc import Callable
from random import Random

from inputs import compact

Shape = Callable[[Random], tuple[int, str]]

KEY = "987654321987"
WORDS = "the quick brown fox jumps over a lazy dog while seven ships sail north".split()
CITIES = ["Lisbon", "Nairobi", "Osaka", "Quito", "Zürich"]
PROSE = "".join(Random(1).choices([f"{word} " for word in WORDS] + ["end.\n"], k=60_000))
SALE_HEADER = "key,product,city,quantity,cents,discount,weight,note\n"


def small(chance: Random) -> tuple[int, str]:
    value = chance.randrange(1, 1000)
    return value, compact({"key": int(KEY), "value": value})


def anything(chance: Random, kind: int) -> object:
    return [chance.randrange(100_000), chance.choice(WORDS), round(chance.random(), 3), chance.random() < 0.5][kind % 4]


def wide(chance: Random) -> tuple[int, str]:
    value, fields = chance.randrange(1, 1000), [(f"field_{n}", anything(chance, n)) for n in range(198)]
    return value, compact(dict([*fields[:99], ("key", int(KEY)), *fields[99:], ("value", value)]))


def nested(chance: Random) -> tuple[int, str]:
    bought = [(chance.randrange(1, 5), chance.randrange(1, 1000)) for _ in range(chance.randrange(1, 6))]
    items = [
        {"sku": f"sku-{chance.randrange(10_000)}", "quantity": quantity, "price": {"cents": cents, "currency": "EUR"}}
        for quantity, cents in bought
    ]
    customer = {"id": int(KEY), "address": {"city": chance.choice(CITIES), "country": "PT"}}
    return sum(quantity * cents for quantity, cents in bought), compact({"customer": customer, "items": items})


def document(chance: Random) -> tuple[int, str]:
    start, length = chance.randrange(100_000), chance.randrange(99_000, 101_000)
    return length, compact({"key": int(KEY), "body": PROSE[start : start + length]})


def sale(chance: Random) -> tuple[int, dict[str, object]]:
    quantity, cents, discount = chance.randrange(1, 5), chance.randrange(100, 1000), chance.randrange(100)
    note = chance.choice(["none", "gift", "paid in full", "ring twice, then wait", 'marked "fragile"'])
    cells = [
        int(KEY),
        chance.choice(WORDS),
        chance.choice(CITIES),
        quantity,
        cents,
        discount,
        anything(chance, 2),
        note,
    ]
    return quantity * cents - discount, dict(zip(SALE_HEADER.strip().split(","), cells))


def shuffled(chance: Random) -> tuple[int, str]:
    value, fields = sale(chance)
    return value, compact(dict(chance.sample(list(fields.items()), len(fields))))


def csv(chance: Random) -> tuple[int, str]:
    value, fields = sale(chance)
    cells = map(str, fields.values())
    return value, ",".join('"' + cell.replace('"', '""') + '"' if {*cell} & {*',"'} else cell for cell in cells)


def untyped(chance: Random) -> tuple[int, str]:
    value, text = small(chance)
    others = {word: anything(chance, chance.randrange(4)) for word in chance.sample(WORDS, chance.randrange(1, 6))}
    return value, compact(json.loads(text) | others | {"tags": chance.sample(WORDS, 2)})


def long_key(chance: Random) -> tuple[int, str]:
    """The keys have six digits, and so the URLs 200 bytes, which differ only at their end."""
    value, text = small(chance)
    return value, compact(json.loads(text) | {"url": "https://shop.example/".ljust(194, "p") + KEY})
