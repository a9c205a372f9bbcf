"""The five examples, held to the workloads' checker."""

import pytest

import workloads
from harness import check, example, parsed


@pytest.mark.parametrize(
    ("name", "records", "keys"),
    [
        ("traffic-by-user", 100_000, None),
        ("sensor-config", 60_000, None),
        ("sensor-config", 60_000, 100_000),
        ("order-goods", 60_000, None),
        ("even-keys", 60_000, None),
        ("even-keys", 100_000, 50_000),
        ("async-lookup", 10_000, None),
        *((name, 0, None) for name in workloads.WORKLOADS),
    ],
)
def test_example_is_right_at_any_parallelism(job, name, records, keys):
    data, out = job.folder / "data", job.folder / "results"
    workloads.generate(name, data, records, keys, seed=7)
    for parallelism in (1, 3, 8):
        job.run(*example(name, data, out), p=parallelism)
        check(name, data, out)


@pytest.mark.parametrize("parallelism", [1, 3, 8])
def test_order_goods_with_a_co_map_that_tags_each_side(job, parallelism):
    workloads.generate("order-goods", job.folder, 30_000)
    job.source(name="goods", url="goods.jsonl").source(name="orders", url="orders.jsonl")
    job.operator("tag", second_input="goods").operator("match-tagged").sink(url="out/").run(p=parallelism)
    check("order-goods", job.folder, job.folder)


@pytest.mark.parametrize("parallelism", [1, 3, 8])
def test_sensor_config_with_list_state_and_a_timer_in_place_of_the_gate(job, parallelism):
    workloads.generate("sensor-config", job.folder, 5000, 100)
    readings = parsed(job.read("readings.jsonl"))
    table = job.pipe("config.pipe")
    job.source(name="config", url="config.pipe").source()
    job.operator("calibrate-by-hand", key_by="device", broadcast="config", gate=False, params={"quiet_ms": 300})
    running = job.sink().sink("unknown", input="calibrate-by-hand.unknown", url="unknown/").start(p=parallelism)
    running.send(*readings[:4000])
    table.write(job.read("device_config.jsonl"))
    by_timer = running.take(3000)
    running.send(*readings[4000:])
    table.close()
    job.write("out", by_timer + running.finish())
    check("sensor-config", job.folder, job.folder)
    assert " 0 buffered" not in running.said
