//! A guest written without the SDK. Each of its functions breaks the contract in one way, or looks outside its sandbox.

use std::cell::RefCell;

use penstock::function::host;
use penstock::function::types::{Failure, Holds, Node, Output, Role, Shape, State, Timer};

wit_bindgen::generate!({
    path: "../../wit",
    world: "test:rogue/rogue",
    generate_all,
    inline: "
        package test:rogue;
        world rogue {
            include penstock:function/functions@0.1.0;
            import wasi:cli/environment@0.2.0;
            import wasi:filesystem/preopens@0.2.0;
            import wasi:clocks/monotonic-clock@0.2.0;
        }
        package wasi:cli@0.2.0 {
            interface environment { get-environment: func() -> list<tuple<string, string>>; }
        }
        package wasi:filesystem@0.2.0 {
            interface types { resource descriptor; }
            interface preopens { use types.{descriptor}; get-directories: func() -> list<tuple<descriptor, string>>; }
        }
        package wasi:io@0.2.0 {
            interface poll { resource pollable { block: func(); } }
        }
        package wasi:clocks@0.2.0 {
            interface monotonic-clock { use wasi:io/poll@0.2.0.{pollable}; subscribe-duration: func(when: u64) -> pollable; }
        }
    ",
});

const FUNCTIONS: [&str; 14] = [
    "looks-around",
    "sleeps",
    "handles-nothing",
    "handles-too-much",
    "names-no-event",
    "cuts-a-row-short",
    "emits-bad-text",
    "adds-an-output",
    "writes-no-slot",
    "times-no-event",
    "uses-no-state",
    "undoes-too-much",
    "fails-no-event",
    "writes-broadcast-state",
];

thread_local!(static OPENED: RefCell<String> = const { RefCell::new(String::new()) });

fn schema(shape: Shape) -> Vec<Node> {
    vec![Node { shape, name: String::new(), default: None, members: 0 }]
}

fn blob(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_le_bytes(), bytes].concat()
}

pub struct Rogue;

impl Guest for Rogue {
    fn describe() -> Vec<Function> {
        let table = || Holds::Broadcast((schema(Shape::String), schema(Shape::String)));
        let function = |name: &str| Function {
            name: name.to_owned(),
            role: Role::Process,
            input: schema(Shape::Json),
            second_input: None,
            broadcast_input: None,
            key: None,
            params: schema(Shape::Record),
            outputs: vec![Output { name: String::new(), value: Some(schema(Shape::String)), key: None, timed: false }],
            states: vec![State { name: "table".to_owned(), holds: table(), ttl_ms: None, migrations: vec![] }],
            counters: Vec::new(),
        };
        FUNCTIONS.map(function).into()
    }

    fn open(name: String, _: Vec<u8>, _: Subtask) -> Result<(), String> {
        OPENED.set(name);
        Ok(())
    }

    fn process(_: Batch) -> Effects {
        let mut effects = Effects {
            handled: 1,
            outputs: vec![vec![]],
            writes: vec![],
            timers: vec![],
            counts: vec![],
            visit: false,
            failures: vec![],
        };
        let record = |event: u32, row: &[u8]| [&event.to_le_bytes(), row].concat();
        match OPENED.with_borrow(String::clone).as_str() {
            "looks-around" => {
                let variables = wasi::cli::environment::get_environment().len();
                let folders = wasi::filesystem::preopens::get_directories().len();
                effects.outputs[0] = record(0, &blob(format!("{variables} variables, {folders} folders").as_bytes()));
            }
            "sleeps" => wasi::clocks::monotonic_clock::subscribe_duration(3600 * 1_000_000_000).block(),
            "handles-nothing" => effects.handled = 0,
            "handles-too-much" => effects.handled = u32::MAX,
            "names-no-event" => effects.outputs[0] = record(7, &blob(b"text")),
            "cuts-a-row-short" => effects.outputs[0] = record(0, &u32::MAX.to_le_bytes()),
            "emits-bad-text" => effects.outputs[0] = record(0, &blob(b"caf\xE9")),
            "adds-an-output" => effects.outputs.push(vec![]),
            "writes-no-slot" => effects.writes = vec![0; 12],
            "times-no-event" => effects.timers.push(Timer { event: 9, time: 0, processing_time: true, delete: false }),
            "uses-no-state" => host::list_append(5, 0, &[]),
            "undoes-too-much" => host::undo(1),
            "fails-no-event" => effects.failures.push(Failure { event: 9, message: String::new() }),
            _ => host::map_put(0, 0, &blob(b"key"), &blob(b"value")),
        }
        effects
    }

    fn migrate(_: u32, _: u32, _: Vec<u8>) -> Result<Vec<u8>, String> {
        unreachable!("it declares no migration")
    }
}

#[cfg(target_arch = "wasm32")]
export!(Rogue);
