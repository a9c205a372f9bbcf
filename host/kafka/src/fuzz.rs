use std::mem::{self, ManuallyDrop};
use std::ptr::NonNull;

use foldhash::HashMap;
use penstock_core::batch::{Change, Format};
use penstock_core::cells::Cell;
use penstock_core::connector::SourceSpec;
use penstock_fuzz::fuzz;
use rdkafka::bindings::rd_kafka_message_t;
use serde_json::value::RawValue;

use crate::fetched::Message;
use crate::messages::{Gathered, Shaper};

/// Messages end with `|`. The first byte of each is its key, or `-` for none.
const SAMPLES: [&str; 3] = [
    r#"a{"op":"c","after":{"id":1}}|a{"op":"u","before":{"id":1},"after":{"id":1,"é":[2]}}|a{"op":"d"}|a"#,
    "b{\"schema\":{},\n\"payload\":{\"op\":\"r\",\"before\":null,\"after\":{\r\n}}}|-{\"op\":\"t\"}",
    r#"-{"op":"d","before":{"id":"\n"}}|c{"op":"c","after":7}|c"#,
];

/// librdkafka keeps a message's time and headers after its public fields. Zeros there say that it has no headers.
#[repr(C)]
struct Native(rd_kafka_message_t, [u64; 128]);

#[allow(unsafe_code)]
fn add(shaper: &mut Shaper, offset: i64, key: &[u8], value: &[u8], out: &mut Gathered) {
    // SAFETY: it has only numbers, raw pointers and an error code, for which zero is "no error".
    let mut native: Native = unsafe { mem::zeroed() };
    (native.0.offset, native.0.payload, native.0.len) = (offset, value.as_ptr().cast_mut().cast(), value.len());
    if key != b"-" {
        (native.0.key, native.0.key_len) = (key.as_ptr().cast_mut().cast(), key.len());
    }
    shaper.add(&ManuallyDrop::new(Message(NonNull::from(&mut native).cast())), out);
}

#[test]
fn fuzz_debezium_changes_are_lines_of_json_and_are_remembered() {
    fuzz(5_000, &SAMPLES, |input| {
        let is_accepted = [None, Some("kafka".to_owned())].map(|metadata| {
            let spec = SourceSpec { is_debezium: true, metadata, ..SourceSpec::default() };
            let (mut shaper, mut out) =
                (Shaper::new(&spec, Some(Format::Json), Some(HashMap::default())), Gathered::default());
            let messages = input.split(|byte| *byte == b'|').filter_map(|message| message.split_at_checked(1));
            (0..).zip(messages).for_each(|(offset, (key, value))| add(&mut shaper, offset, key, value, &mut out));

            let (good, bad) = (&out.records.good, &out.records.bad);
            assert_eq!(out.bytes.iter().filter(|byte| **byte == b'\n').count(), good.len() + bad.len());
            for (index, meta) in good.iter().enumerate() {
                serde_json::from_slice::<&RawValue>(meta.span.of(&out.bytes)).unwrap();
                let is_before_update = good.get(index + 1).is_some_and(|next| next.change == Change::Update);
                assert_eq!(meta.change == Change::Retract, is_before_update);
            }
            let mut remembered = HashMap::<Vec<u8>, Box<[u8]>>::default();
            for cell in Cell::all(&out.remember).map(Result::unwrap) {
                match cell.value {
                    Some(row) => remembered.insert(cell.key.to_vec(), row.into()),
                    None => remembered.remove(cell.key),
                };
            }
            assert_eq!(Some(remembered), shaper.rows);
            bad.is_empty()
        });
        is_accepted == [true; 2]
    });
}
