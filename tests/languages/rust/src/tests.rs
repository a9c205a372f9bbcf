//! The test kit.

use penstock_test::{Harness, Setup, Testable, Value, json};

use super::*;

fn event(k: &str, n: i64, op: &str) -> Event {
    Event { k: k.into(), n, op: op.into() }
}

fn ledger() -> Setup {
    Ledger::test().key_by("k").event_time("n")
}

fn started() -> Harness {
    ledger().dead_letters().start()
}

#[test]
fn state_of_every_kind_can_be_seen_and_outlives_a_restart() {
    let mut test = started();
    test.broadcast(event("a", 100, "")).push(event("a", 5, "wait")).restart().push(event("a", 5, ""));
    assert_eq!(test.state("a", "total"), 210);
    assert_eq!(test.state("a", "items"), json!([5, 5]));
    assert_eq!(test.state("a", "seen"), json!([{"key": 5, "value": 2}]));
    assert_eq!(test.broadcast_state("bonus"), json!([{"key": "a", "value": 100}]));
    assert_eq!(test.timers("a"), [json!({"clock": "event", "time": "1970-01-01T00:00:00.015Z"})]);
    assert_eq!((test.state("b", "total"), test.state("b", "items")), (Value::Null, json!([])));
    assert_eq!(test.broadcast_delete(event("a", 100, "")).broadcast_state("bonus"), json!([]));
}

#[test]
fn an_error_is_undone_and_becomes_a_dead_letter() {
    let mut test = started();
    test.push(event("a", 1, "")).push(event("a", 2, "fail")).end();
    assert_eq!(test.output_as::<Line>(), [("a".into(), "total".into(), 1)]);
    assert_eq!((test.counter("events"), test.state("a", "items")), (1, json!([1])));
    assert_eq!(test.side_output("errors")[0]["position"], "input, element 2");
}

#[test]
#[should_panic(expected = "failed: it was told to fail")]
fn without_dead_letters_an_error_fails_the_test() {
    ledger().start().push(event("a", 1, "fail"));
}

#[test]
#[should_panic(expected = "did you mean `scale`?")]
fn settings_are_checked() {
    ledger().param("scal", 2).start();
}

#[test]
fn the_watermark_follows_the_elements_only_with_a_disorder() {
    for (setup, records) in [(ledger(), 2), (ledger().disorder("5ms"), 3)] {
        assert_eq!(setup.start().push(event("a", 1, "wait")).push(event("b", 100, "")).output().len(), records);
    }
}

#[test]
fn state_expires_by_the_clock() {
    let mut test = Sum::test().key_by("k").set("ttl", json!({"sum": "1s"})).start();
    assert_eq!(test.push(event("a", 1, "")).advance_clock(999).state("a", "sum"), 1);
    assert_eq!(test.advance_clock(1000).push(event("a", 2, "")).output(), [1, 2]);
}

#[test]
fn lookups_wait_for_the_test_even_across_a_restart() {
    let mut test = Ask::test().start();
    test.push(event("a", 1, "")).push(event("b", 2, "")).restart();
    assert_eq!(test.queries(), [json!(["a", 1]), json!(["b", 2])]);
    test.fail(json!(["b", 2]), "no").time_out(json!(["a", 1]));
    assert_eq!(test.output(), ["the lookup timed out", "the lookup failed: no"]);
}

#[test]
fn windows_and_late_records_can_be_seen() {
    let mut test = Sessions::test().key_by("k").event_time("n").window(json!({"session": "10ms"})).start();
    assert_eq!(test.push(event("a", 1, "")).windows("a")[0]["value"], json!([1]));
    assert_eq!(test.advance_watermark(50).push(event("a", 2, "")).side_output("late").len(), 1);
}

#[test]
fn a_table_that_may_come_late_changes_the_result() {
    let report = ledger().in_every_order([event("a", 1, "")], [event("a", 100, "")]).unwrap_err().to_string();
    assert!(
        report.contains(r#"output: ["a","total",1]"#) && report.contains(r#"output: ["a","total",101]"#),
        "{report}"
    );
    assert_eq!(Sides::test().in_every_order([event("a", 1, "")], [event("a", 2, "")]).unwrap(), [1, -2]);
}
