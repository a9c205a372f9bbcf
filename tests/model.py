"""State, timers and windows for one thread, as plainly as they can be written.

A stream is a list of records `(key, n, time)` and watermarks, which are plain numbers. Its end is `END`.
"""

from collections import defaultdict

END = 2**63 - 1
MODULUS = 1_000_003


def source(records, disorder):
    latest = None
    for record in records:
        yield record["k"], record["n"], record["t"]
        if latest is None or record["t"] > latest:
            latest = record["t"]
            yield latest - disorder - 1
    yield END


def explode(stream, times):
    for item in stream:
        yield from [item] if isinstance(item, int) else [(item[0], item[1] * times + i, item[2]) for i in range(times)]


def keep(stream, every):
    return [item for item in stream if isinstance(item, int) or item[1] % every == 0]


def scripted(stream, errors):
    """Mirrors `tests/functions/src/scripted.rs`. Each failure adds to `errors`."""
    states = defaultdict(lambda: {"value": -1, "list": (), "other": 0, "map": {}, "last_timer": None})
    timers, watermark = set(), -END

    def act(key, n, now):
        state, time, op = dict(states[key]), now + 1 + n % 40, n % 13
        if n % 997 == 5 or n % 53 == 5:
            errors.append(key)
            return
        if op <= 2:
            state["value"] = n if op < 2 else -1
        elif op <= 5:
            state["list"] = (*state["list"], n) if op < 5 else ()
        elif op <= 8:
            state["map"] = {k: v for k, v in state["map"].items() if k != n % 5} | ({n % 5: n} if op < 8 else {})
        elif op == 9:
            state |= {"map": {}} if n % 4 == 0 else {"other": n % 60}
        elif op <= 11 and time > watermark:
            timers.add((time, key))
            state["last_timer"] = time
        elif op == 12:
            timers.discard((state["last_timer"], key))
        states[key], digest = state, 0
        for item in state["list"]:
            digest = (digest * 3 + item) % MODULUS
        digest += state["value"] + state["other"] + sum((k + 1) * v for k, v in state["map"].items())
        yield key, (n * 31 + digest + 1) % MODULUS, now

    for item in stream:
        if not isinstance(item, int):
            yield from act(*item)
            continue
        watermark = item
        while timers and (timer := min(timers))[0] <= watermark:
            timers.remove(timer)
            yield from act(timer[1], abs(timer[0]), timer[0])
        yield item


def windows(stream, lateness, size=None, slide=None, gap=None):
    """Sums in sliding windows of `size` every `slide`, or in sessions. Late records are dropped."""
    sums, watermark = defaultdict(dict), -END
    for item in stream:
        if isinstance(item, int):
            for key, own in list(sums.items()):
                for start, end in sorted(own, key=lambda bounds: bounds[1]):
                    if watermark < end - 1 <= item:
                        yield key, own[start, end], end - 1
                    if end - 1 + lateness <= item:
                        del own[start, end]
                if not own:
                    del sums[key]
            watermark = item
            yield item
            continue
        key, n, time = item
        own = sums[key]
        if gap:
            touched = [(start, end) for start, end in own if start <= time + gap and time <= end]
            bounds = [(time, time + gap), *touched]
            n += sum(map(own.pop, touched))
            chosen = [(min(start for start, _ in bounds), max(end for _, end in bounds))]
        else:
            chosen = [(start, start + size) for start in range(time - time % slide, time - size, -slide)]
        for start, end in chosen:
            if end - 1 + lateness > watermark:
                own[start, end] = own.get((start, end), 0) + n
                if end - 1 <= watermark:
                    yield key, own[start, end], end - 1
