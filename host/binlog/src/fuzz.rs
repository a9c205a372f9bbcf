use mysql_async::Value;
use mysql_async::binlog::value::BinlogValue;
use penstock_core::function::is_json;
use penstock_fuzz::fuzz;

use crate::{Column, write_object};

/// Each is a column's type, its character set and a logged value.
const SAMPLES: [&str; 17] = [
    "mediumint(8) unsigned||12345678",
    "bigint||12345678",
    "year||2024",
    "bit(9)||\x01\x7F",
    "decimal(10,2)||-12.5",
    "binary(16)||ab",
    "enum('a','it''s')|utf8mb4|\x02",
    "set('a','b,c')|utf8mb4|\x03",
    "date||\x68\x07\x01\x02",
    "datetime(6)||\x68\x07\x01\x02\x03\x04\x05\x06",
    "timestamp(3)||1598954400.123000",
    "time(4)||\x01\x02\x03\x04\x05\x06",
    "uuid||0123456789abcdef",
    "inet6||0123456789abcdef",
    "double||12345678",
    "varchar(9)|utf8mb4|é\"\n",
    "text|utf16|\0a\0b",
];

/// The bytes as each kind of value, since after an `ALTER` the log and the column may disagree.
fn values(bytes: &[u8]) -> [Value; 7] {
    let word: [u8; 8] = std::array::from_fn(|index| bytes.get(index).copied().unwrap_or(0));
    let ([a, b, c, d, e, f, g, h], number) = (word, u64::from_le_bytes(word));
    let micros = u32::from_le_bytes([h, g, f, e]);
    [
        Value::Bytes(bytes.to_vec()),
        Value::Int(number.cast_signed()),
        Value::UInt(number),
        Value::Float(f32::from_bits(number as u32)),
        Value::Double(f64::from_bits(number)),
        Value::Date(u16::from_le_bytes([a, b]), c, d, e, f, g, micros),
        Value::Time(a & 1 == 1, b.into(), c, d, e, micros),
    ]
}

#[test]
fn fuzz_logged_values_are_written_as_json() {
    fuzz(10_000, &SAMPLES, |input| {
        let [ty, charset, bytes] = input.splitn(3, |byte| *byte == b'|').collect::<Vec<_>>()[..] else { return false };
        let [ty, charset] = [ty, charset].map(String::from_utf8_lossy);
        let Ok(column) = Column::new("c".into(), &ty, Some(&*charset).filter(|it| !it.is_empty())) else {
            return false;
        };
        let written = values(bytes).map(BinlogValue::Value).map(|value| {
            let mut line = Vec::new();
            let is_written = write_object([("c", column.read(&value))].into_iter(), &mut line).is_ok();
            let is_line = line.iter().filter(|byte| **byte == b'\n').count() == 1;
            assert!(!is_written || (is_json(&line) && is_line), "{}", line.escape_ascii());
            is_written
        });
        written.contains(&true)
    });
}
