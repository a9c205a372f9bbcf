"""The web console, in Chromium."""

import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from harness import COMPONENTS, PATIENCE, ROOT, events, eventually
from serving import TOKEN, Server

MARKUP = "<img src=x onerror=alert(1)><b id=made>&amp;</b>"


@pytest.fixture(scope="session")
def browser():
    expect.set_options(timeout=PATIENCE * 1000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium") or "chromium")


@pytest.fixture
def page(browser):
    """It fails the test if a script fails, the policy is broken, or anything is asked of another host."""
    context, faults = browser.new_context(), []
    context.set_default_timeout(PATIENCE * 1000)
    page = context.new_page()
    page.on("pageerror", faults.append), page.on("dialog", faults.append)
    page.on(
        "console", lambda it: it.type == "error" and "Failed to load resource" not in it.text and faults.append(it.text)
    )
    page.on("request", lambda it: it.url.startswith("http://127.0.0.1:") or faults.append(it.url))
    yield page
    context.close()
    assert faults == []


def sign_in(page, server, token=TOKEN, at=""):
    page.goto(f"http://127.0.0.1:{server.port}/#/{at}")
    expect(page.get_by_label("Token")).to_be_focused()
    page.keyboard.type(token + "\n")


def follow(page, *names):
    for name in names:
        page.get_by_role("link", name=name).first.click()


def press(page, name, *, confirm=False):
    page.get_by_role("button", name=name).first.click()
    if confirm:
        page.get_by_role("dialog").get_by_role("button", name=name).click()


def shows(page, text):
    expect(page.locator("main")).to_contain_text(text)


def test_watch_shadow_swap_read_and_roll_back(server, page):
    server.upload("counter", "counter_v1")
    server.job.source(url="http:").operator("op", component="counter@1", key_by="key")
    server.put(), server.send([{"key": 7, "value": 1}])
    sign_in(page, server, "wrong")
    expect(page.get_by_role("alert")).to_have_text("the token is not known")
    page.get_by_label("Token").fill(TOKEN), page.keyboard.press("Enter")
    expect(page.get_by_role("row", name="j running")).to_contain_text("/s")
    page.get_by_role("link", name="j", exact=True).click()

    transfer = page.evaluate_handle(
        """bytes => {
            const it = new DataTransfer();
            it.items.add(new File([Uint8Array.from(bytes)], "counter.wasm"));
            return it;
        }""",
        list((COMPONENTS / "counter_v2.wasm").read_bytes()),
    )
    page.get_by_role("link", name="op operator").dispatch_event("drop", {"dataTransfer": transfer})
    shows(page, "counter@2: Compatible")
    press(page, "Run in shadow")
    shows(page, "Waiting for records")
    server.send([{"key": 7, "value": 2}])
    expect(page.get_by_role("row").last).to_contain_text(re.compile('"count":2,"version":1.*"count":2,"version":2'))
    press(page, "Swap to counter@2")
    shows(page, "The job is at revision 2. It has been swapped")
    server.send([{"key": 7, "value": 3}])

    follow(page, "Metrics")
    expect(page.get_by_role("figure", name=re.compile("^Records.*swap #2"))).to_be_visible()
    page.get_by_role("link", name="7", exact=True).click()
    shows(page, '{"count":3,"sum":3}')
    expect(page.locator("dl")).to_contain_text(f"Subtask{server.state(7)['subtask']}")

    page.get_by_role("link", name="j", exact=True).click(), follow(page, "History")
    shows(page, "op.component: counter@1 → counter@2")
    press(page, "Roll back", confirm=True)
    shows(page, "The job is at revision 3")
    server.send([{"key": 7, "value": 4}])
    assert [(it["count"], it["version"]) for it in server.output(4)] == [(1, 1), (2, 1), (3, 2), (4, 1)]


def test_markup_and_large_numbers_stay_as_they_are(server, page):
    ledger = ROOT / "tests/languages/rust"
    server.call("PUT", "/v1/components/ledger", open(server.job.call("build", ledger).text.strip(), "rb").read())
    server.job.source(name="table", url="http:").source(url="http:", event_time="time")
    server.job.operator(
        "op",
        component="ledger",
        function="ledger",
        key_by="k",
        broadcast="table",
        drop=["notes"],
        on_error="dead-letter",
    )
    server.job.sink(url="out/").sink("bad", input="op.errors", url="bad/")
    server.put(), server.send([{"k": MARKUP, "n": 2**53 + 1}], "table")
    sign_in(page, server, at="jobs/j/nodes/op/records")
    eventually(
        lambda: server.send([{"k": MARKUP, "n": 0, "time": 1, "op": "wait"}]) and page.get_by_text("onerror").count()
    )
    server.send([{"k": MARKUP, "n": 0, "time": 1, "op": "fail"}])
    for tab in ("Records", "Dead letters", "Metrics", "State"):
        follow(page, tab), shows(page, MARKUP)
        assert page.locator("#made, main img").count() == 0
    shows(page, "9007199254740993")
    page.get_by_label("Key", exact=True).fill(MARKUP), page.keyboard.press("Enter")
    shows(page, "event time")
    assert page.locator("#made, main img").count() == 0
    other = page.context.new_page()
    other.goto(page.url)
    with pytest.raises(Exception, match="TrustedHTML"):
        other.evaluate("document.body.innerHTML = '<b>x</b>'")


def test_a_read_only_token_sees_no_controls(server, page):
    server.job.source(url="http:").operator("op", function="number", key_by="k")
    server.put(), server.post("/savepoints", {"name": "kept"}), server.post("/rescale", {"parallelism": 1})
    sign_in(page, server, server.call("POST", "/v1/tokens", {"name": "viewer", "scope": "read"})["token"])
    pages = {
        "": "running",
        "components": "number",
        "new": "cannot create",
        "jobs/j": "Graph",
        "jobs/j/history": "rescale",
    }
    pages |= {"jobs/j/checkpoints": "kept", "jobs/j/nodes/op/swap": "No shadow run"}
    for at, text in pages.items():
        page.goto(f"http://127.0.0.1:{server.port}/#/{at}"), shows(page, text)
        assert page.locator("main").locator("button, input, select, .button").count() == 0


def test_a_job_is_created_and_controlled(server, page):
    sign_in(page, server), shows(page, "No jobs yet"), follow(page, "New job")
    page.get_by_label("Name", exact=True).fill("j"), press(page, "Check")
    expect(page.get_by_role("alert")).to_contain_text("no component `NAME@1`")
    text = (
        server.job.source(url="http:")
        .operator("op", component="test-functions", function="number", key_by="k")
        .text("out/")
    )
    page.get_by_label("Job file").fill(text), press(page, "Create")
    state = page.get_by_role("heading", level=1)
    for button, outcome in [("Pause", "paused"), ("Resume", "running")]:
        press(page, button), expect(state).to_contain_text(outcome)
    press(page, "Rescale"), page.get_by_label("Parallelism").fill("5"), page.keyboard.press("Enter")
    shows(page, "Parallelism5")
    follow(page, "Checkpoints"), page.get_by_label("Savepoint name").fill("kept"), press(page, "Take savepoint")
    expect(page.get_by_role("row", name="kept")).to_be_visible()
    press(page, "Stop", confirm=True), expect(state).to_contain_text("stopped")
    press(page, "Theme"), press(page, "Theme")
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(15, 20, 27)"
    server.kill()
    shows(page, "The server cannot be reached")


def test_the_bottleneck_and_a_closed_gate_are_plain(server, page):
    table = server.job.pipe("table.pipe")
    server.job.source(name="table", url="table.pipe").source(events(*[("a", n) for n in range(400_000)]))
    server.job.sql("create table t(name)")
    counting = "with recursive c(n) as (select 1 union all select n + 1 from c where n < 200000)"
    server.job.lookup(query=f"{counting} select ? || max(n) as name from c", capacity=1)
    server.job.operator("slow", function="customer", lookup="db").operator("op", function="picky", broadcast="table")
    server.put()
    sign_in(page, server, at="jobs/j")
    expect(page.get_by_role("link", name="op operator")).to_contain_text("waiting for broadcast")
    table.close()
    expect(page.get_by_role("link", name="slow operator")).to_contain_text("bottleneck")
    expect(page.get_by_role("link", name="in source")).to_contain_text("held back")
    shows(page, "It is waiting for its lookup")


def test_the_demo_runs_with_a_second_version_ready(job, page):
    server = Server(job).start("--demo")
    sign_in(page, server), follow(page, "penstock-demo", "screen operator", "Swap")
    page.get_by_label("Or one on the server").select_option("demo@2"), press(page, "Run in shadow")
    shows(page, "a burst of payments")
    server.stop()
    assert not list(job.folder.glob("demo-*"))


def test_a_node_shows_a_job_that_another_holds(new_cluster, page):
    cluster = new_cluster(2)
    cluster.job.source(url="http:").operator("op", function="number", key_by="k")
    cluster.put(), cluster.send(events(("a", 1)))
    holder, other = cluster.spread()
    sign_in(page, other)
    page.get_by_role("link", name="j", exact=True).click()
    shows(page, f"{holder.address}, {other.address}")
