"""Random graphs, run in random pieces, against the model."""

import os
from collections import defaultdict
from random import Random

import pytest

import model
from harness import eventually

SEEDS = int(os.environ.get("PENSTOCK_TEST_SEEDS", 12))


def add_operator(job, random, name, stream, errors):
    """Adds an operator that reads `job.last`, and returns the model's stream for it."""
    kind, lateness = random.choice(["scripted"] * 3 + ["sliding", "session", "explode", "keep"]), random.choice([0, 15])
    # A low limit on output makes calls small.
    limits = {"output": random.choice(["16 KiB", "200 KiB", "64 MiB"])}
    keyed = {"key_by": "k", "limits": limits}
    windowed = {"function": "collect", "drop": "late", "key_by": "k"}
    plain = {"function": kind, "partition": random.choice(["forward", "rebalance"]), "limits": limits}
    if kind == "scripted":
        job.operator(name, function=kind, on_error="dead-letter", **keyed)
        job.sink(f"{name}-errors", input=f"{name}.errors", url=f"{name}-errors/")
        return model.scripted(stream, errors[name])
    if kind == "sliding":
        slide = random.randint(3, 30)
        size = slide + random.choice([0, slide, 7])
        window = {"sliding": f"{size}ms", "every": f"{slide}ms", "allowed_lateness": f"{lateness}ms"}
        job.operator(name, window=window, **windowed)
        return model.windows(stream, lateness, size, slide)
    if kind == "session":
        gap = random.randint(2, 12)
        job.operator(name, window={"session": f"{gap}ms", "allowed_lateness": f"{lateness}ms"}, **windowed)
        return model.windows(stream, lateness, gap=gap)
    job.operator(name, params={"times" if kind == "explode" else "every": 2}, **plain)
    return getattr(model, kind)(stream, 2)


def by_key(pairs):
    grouped = defaultdict(list)
    for key, n in pairs:
        grouped[key].append(n)
    return grouped


def draw_records(random):
    keys, hot, padding = random.choice([3, 40, 2000]), random.choice([0, 0.5]), random.choice([0, 30, 300])
    return [
        {
            "k": f"k{index // 9000 if random.random() < hot else random.randrange(keys)}",
            "n": random.randrange(100_000),
            "t": index // 20 - int(random.random() ** 4 * 50),
            # It decides how many records a tick has.
            "padding": "x" * random.randint(0, padding),
        }
        for index in range(random.choice([3000, 36_000]))
    ]


def draw_job(job, random):
    """Returns its input, and what checks its output."""
    records, disorder, errors = draw_records(random), random.choice([0, 10, 50]), defaultdict(list)
    job.source("", event_time="t", disorder=f"{disorder}ms", poll_every="5ms").sink(url="out/")
    streams = {"in": list(model.source(records, disorder))}
    for name in ["a", "b", "c", "d"][: random.randint(2, 4)]:
        job.last = random.choice(list(streams)[-2:])
        streams[name] = list(add_operator(job, random, name, streams[job.last], errors))
        job.sink(f"{name}-out", url=f"{name}/")

    def check():
        for name, stream in list(streams.items())[1:]:
            expected = by_key(item[:2] for item in stream if not isinstance(item, int))
            assert by_key((it["k"], it["n"]) for it in job.records(name)) == expected, name
        for name, keys in errors.items():
            assert len(job.records(f"{name}-errors")) == len(keys)

    return records, check


@pytest.mark.parametrize("seed", range(SEEDS))
def test_a_random_graph_gives_what_the_model_does(job, seed):
    random = Random(seed)
    records, check = draw_job(job, random)

    def options():
        memory = random.choice(["1 KiB", "100 KiB", "1 GiB"])
        return "--state-dir=state", f"--checkpoint-every={random.choice([0, 10, 50])}ms", f"--state-memory={memory}"

    written = 0
    for end in sorted(random.sample(range(len(records)), random.randint(0, 2))):
        job.append("in.jsonl", *records[written:end])
        written, running = end, job.start(*options(), "--set=in.follow=true", p=random.choice([1, 2, 3, 8]))
        eventually(lambda end=end, it=running: job.read("out").count("\n") >= end * 0.7 or it.process.poll())
        assert running.process.poll() is None, running.said
        running.kill()
    job.append("in.jsonl", *records[written:])
    job.run(*options(), p=random.choice([1, 2, 3, 8]))
    check()


@pytest.mark.parametrize("seed", range(SEEDS // 2))
def test_a_random_graph_on_a_cluster(job, new_cluster, seed):
    random, cluster = Random(f"cluster {seed}"), new_cluster(3)
    records, check = draw_job(job, random)
    half, source = len(records) // 2, job.nodes["in"][1]
    job.append("in.jsonl", *records[:half])
    source["follow"] = True
    cluster.put(parallelism=random.choice([2, 3, 4, 8]))
    cluster.output(half * 0.7)
    cluster.kill_job()
    job.append("in.jsonl", *records[half:])
    source["follow"] = False
    cluster.put(parallelism=random.choice([2, 3, 5, 7]))
    cluster.until("finished")
    check()
