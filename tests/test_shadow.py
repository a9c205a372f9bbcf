"""Shadow runs."""

from harness import events, eventually

SHADOW = "/v1/jobs/j/operators/op/shadow"


def report(server, count):
    def counted():
        found = server.call("GET", SHADOW)
        return (found["equal"] + found["different"] + found["failed"] >= count or found["ended"]) and found

    return eventually(counted)


def numbering(server):
    server.job.source(url="http:").operator("op", function="number", key_by="k")
    server.put()


def test_a_candidate_is_compared_on_a_fork_of_state_and_then_promoted(server):
    numbering(server)
    server.send(events(("a", 1), ("a", 1)))
    server.call("PUT", SHADOW, {"function": "sloppy"})
    server.send(events(("a", 1), ("a", 5), ("b", 13), ("c", 1)))
    found = report(server, 4)
    assert [found[key] for key in ("equal", "different", "failed", "sample")] == [2, 1, 1, 1]
    different, failed = sorted(found["examples"], key=lambda it: it["key"])
    assert (different["input"], different["key"]) == ({"k": "a", "n": 5}, "a")
    assert [different[side]["emitted"][0]["record"]["count"] for side in ("live", "candidate")] == [4, 5]
    assert "unlucky" in failed["candidate"]["error"]
    assert [it["count"] for it in server.output(6)] == [1, 2, 3, 4, 1, 1]

    assert server.call("POST", f"{SHADOW}/promote")["action"] == "swap"
    server.send(events(("b", 5)))
    assert server.output(7)[-1]["count"] == 3
    assert "has no shadow run" in server.call("GET", SHADOW, status=404)


def test_a_sample_has_whole_keys(server):
    numbering(server)
    batch = events(*((f"k{n}", 1) for n in range(2000)))
    server.send(batch)
    assert server.call("PUT", f"{SHADOW}?sample=0.25", {"function": "sloppy"})["sample"] == 0.25
    server.send(batch)
    server.send(batch), server.output(6000)
    found = report(server, 900)
    assert found["equal"] < 1200 and found["different"] == 0
    server.call("DELETE", SHADOW)
    assert len(server.output(6000)) == 6000
    assert "at most 1" in server.call("PUT", f"{SHADOW}?sample=2", {"function": "sloppy"}, 422)
    assert "no longer has it" in server.call("PUT", SHADOW, {"function": "remember"}, 409)


def test_timers_and_broadcast_state_are_forked(server):
    server.job.source(name="rules", url="http:").source(url="http:", event_time="n")
    server.job.operator("op", function="alert", key_by="k", broadcast="rules", params={"timer": True})
    server.put()
    server.send(events(("a", 5)), "rules"), server.state("a"), server.send(events(("a", 1)))
    server.call("PUT", SHADOW, {"params": {"timer": False}})
    server.send(events(("b", 2), ("a", 100)))
    found = report(server, 4)
    assert (found["equal"], found["different"]) == (3, 1)
    assert found["examples"][0]["input"] == "a timer or window due at 1970-01-01T00:00:00.06Z"


def test_a_function_without_a_key_and_a_lookup(server):
    server.job.sql("CREATE TABLE customers (id, name); INSERT INTO customers VALUES ('a', 'Al')")
    server.job.source(url="http:").operator("op", function="keep")
    server.job.lookup(query="SELECT name FROM customers WHERE id = ?").operator("customer", lookup="db")
    server.put()
    server.call("PUT", SHADOW, {"params": {"every": 2}})
    server.send(events(*(("a", n) for n in range(10))))
    assert report(server, 10)["different"] == 5
    other = SHADOW.replace("/op/", "/customer/")
    server.call("PUT", other, {"function": "visitor"})
    server.send([{"k": "a", "n": 1, "place": "Oslo"}, {"k": "a", "n": 1}])
    found = eventually(lambda: (it := server.call("GET", other))["different"] and it)
    assert (found["failed"], found["examples"][0]["candidate"]["emitted"][0]["record"]) == (1, "Al in Oslo")


def test_a_candidate_that_loops_does_not_hold_the_job_up(server):
    server.job.source(url="http:").operator("op", function="number", key_by="k", limits={"time": "1h"})
    server.put()
    server.call("PUT", SHADOW, {"function": "faulty"})
    server.send([{"k": "a", "n": 1, "fault": "loop"}])
    server.send(events(("a", 2)))
    assert len(server.output(2)) == 2
    assert server.post("/stop")["state"] == "stopped"
