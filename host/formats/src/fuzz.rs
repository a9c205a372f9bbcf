use penstock_core::batch::{Encoding, Format, TimeFormat};
use penstock_core::function::is_json;
use penstock_core::layout::Layout;
use penstock_fuzz::fuzz;
use penstock_row::{Field, Int, Reader, Type};

use crate::digits::{put_signed, put_unsigned, read_unsigned};
use crate::json::lines::LineWriter;
use crate::json::read::read;
use crate::json::template::JsonDecoder;
use crate::{Decoder, find_header, row_to_json, split_records, utf8, whole_records};

const TIMES: &TimeFormat = &TimeFormat::Standard;
const FLAT: [&str; 3] = [
    r#"{"id":-1234567890123,"name":"plain","small":7,"big":18446744073709551615,"note":null}"#,
    r#"{"name": "é\n\u00e9", "skip": "text", "big": 12345678, "n": 10, "small": 255, "note": "x", "id": 0} "#,
    r#"{"id":1.0,"name":"over the thirty-two bytes of a block","small":"1","x":[{}],"big":1e3,"note":""}"#,
];
const NESTED: [&str; 2] = [
    r#"{"on":true,"f":1.5,"d":-2e300,"raw":"AAEC","at":"2020-09-01T10:00:00Z","any":{"a":[1,"é"]},
        "list":[[1,"a"],[-2,"é"]],"map":{"k":null,"l":"v"},"case":{"some":{"n":-128}}}"#,
    r#"{"case":"none","on":"no","f":"NaN","d":0,"raw":"","at":1598954400000,"any":null,"list":[],"map":{}}"#,
];

fn fields<const N: usize>(fields: [(&str, Type); N]) -> Vec<Field> {
    fields.map(|(name, ty)| Field::new(name, ty)).into()
}

fn int(signed: bool, bits: u8) -> Type {
    Type::Int(Int { signed, bits })
}

fn flat() -> Type {
    let (id, note) = (int(true, 64), Type::Option(Type::String.into()));
    let (small, big) = (int(false, 8), int(false, 64));
    Type::Record(fields([("id", id), ("name", Type::String), ("small", small), ("big", big), ("note", note)]))
}

fn nested() -> Type {
    let cases = fields([("none", Type::UNIT), ("some", Type::Record(fields([("n", int(true, 8))])))]);
    Type::Record(fields([
        ("on", Type::Bool),
        ("f", Type::F32),
        ("d", Type::F64),
        ("raw", Type::Bytes),
        ("at", Type::Timestamp),
        ("any", Type::Json),
        ("list", Type::List(Type::Tuple(vec![int(true, 32), Type::String]).into())),
        ("map", Type::Map(Type::Option(Type::String.into()).into())),
        ("case", Type::Variant(cases)),
    ]))
}

fn row_of(text: &[u8], ty: &Type) -> Option<Vec<u8>> {
    let mut row = Vec::new();
    read(text, ty, TIMES, &mut row).ok().map(|()| row)
}

fn checked_rows_are_written(ty: &Type, texts: &[&str]) {
    let (layout, writer) = (Layout::new([ty]), LineWriter::new(ty).unwrap());
    let rows: Vec<_> = texts.iter().map(|text| row_of(text.as_bytes(), ty).unwrap()).collect();
    fuzz(20_000, &rows, |input| {
        let (mut checked, mut skipped) = (Reader(input), Reader(input));
        let row = layout.check(&mut checked).ok().map(|()| &input[..input.len() - checked.0.len()]);
        assert_eq!(row, Reader(input).checked_value(ty, is_json).ok());
        let was_skipped = layout.skip(&mut skipped).is_ok();
        let Some(row) = row else { return false };
        assert!(was_skipped && skipped.0 == checked.0);
        let json = row_to_json(row, ty).unwrap();
        assert!(is_json(json.as_bytes()) && !json.contains('\n'), "{json}");
        // The fast path needs bytes after the row.
        for bytes in [row, &[input, &[b'x'; 32]].concat()] {
            let mut line = Vec::new();
            writer.write(bytes, &mut line).unwrap();
            assert_eq!(String::from_utf8(line).unwrap(), format!("{json}\n"));
        }
        true
    });
}

#[test]
fn fuzz_checked_flat_rows_are_written_as_json() {
    checked_rows_are_written(&flat(), &FLAT);
}

#[test]
fn fuzz_checked_nested_rows_are_written_as_json() {
    checked_rows_are_written(&nested(), &NESTED);
}

fn templates_agree(ty: &Type, texts: &[&str]) {
    let layout = Layout::new([ty]);
    fuzz(10_000, texts, |input| {
        // A source turns other text away before it is read.
        if utf8(input).is_err() {
            return false;
        }
        let expected = row_of(input, ty);
        expected.iter().for_each(|row| layout.check_whole(row).unwrap());
        for text in texts.iter().map(|text| text.as_bytes()) {
            for (first, second, expected) in [(text, input, &expected), (input, text, &row_of(text, ty))] {
                let (mut decoder, mut row) = (JsonDecoder::new(ty), Vec::new());
                _ = decoder.read(first, TIMES, &mut Vec::new());
                assert_eq!(&decoder.read(second, TIMES, &mut row).ok().map(|()| row), expected);
            }
        }
        expected.is_some()
    });
}

#[test]
fn fuzz_flat_templates_agree_with_the_full_reader() {
    templates_agree(&flat(), &FLAT);
}

#[test]
fn fuzz_nested_templates_agree_with_the_full_reader() {
    templates_agree(&nested(), &NESTED);
}

#[test]
fn fuzz_digits_agree_with_the_standard_library() {
    fuzz(10_000, &["0,12345678,123456789012345", "99999999/100000000:7"], |input| {
        let input = &input[..input.len().min(64)];
        for at in 0..=input.len() {
            let end = at + input[at..].iter().take_while(|byte| byte.is_ascii_digit()).count();
            let number = str::from_utf8(&input[at..end]).unwrap().parse().ok();
            let expected = number.filter(|_| input.len() >= 8 && end - at <= 15).map(|number| (number, end));
            assert_eq!(read_unsigned(input, at), expected);
        }
        for (index, word) in input.as_chunks().0.iter().enumerate() {
            let (number, mut text) = (i64::from_le_bytes(*word) >> (8 * index), Vec::new());
            put_signed(number, &mut text);
            put_unsigned(number.cast_unsigned(), &mut text);
            assert_eq!(text, format!("{number}{}", number.cast_unsigned()).as_bytes());
        }
        true
    });
}

#[test]
fn fuzz_csv_gives_sound_rows() {
    let samples = [
        "id,name,small,big,note\n-1,plain,7,18446744073709551615,\n2,\"a \"\"b\"\",\nc\",255,0,é\n",
        "A title\r\n\r\nName;ID;small;big\r\né;1.0; 2 ;3;;\r\n;;;\r\n",
        "on\tf\td\traw\tat\tany\tlist\tmap\tcase\ny\t1.5\t2\tAAEC\t2020/09/01 10:00\tx\t[[1,\"a\"]]\t{}\tnone\n",
    ];
    let types = [flat(), nested(), Type::Json, Type::Map(Type::String.into())].map(|ty| (Layout::new([&ty]), ty));
    let wanted = ["id", "on"].map(String::from);
    // Each separator that is tried builds a parser, which is slow.
    fuzz(500, &samples, |input| {
        let mut has_rows = false;
        for quoted in [true, false] {
            let Some(header) = find_header(input, b",;\t", quoted, None, &wanted) else { continue };
            let encoding = Encoding::from(Format::Csv { dialect: header.dialect, columns: header.columns });
            let data = &input[header.length..];
            let data = &data[..whole_records(data, &encoding.format)];
            let records = split_records(data, &encoding.format);
            assert!(records.is_sorted_by(|a, b| a.span.end < b.span.start && a.line < b.line));
            for (layout, ty) in &types {
                let Ok(mut decoder) = Decoder::new(&encoding, ty) else { continue };
                for record in records.iter().map(|meta| meta.span.of(data)).filter(|record| utf8(record).is_ok()) {
                    let mut row = Vec::new();
                    if decoder.decode(record, &mut row).is_ok() {
                        layout.check_whole(&row).unwrap();
                        has_rows = true;
                    }
                }
            }
        }
        has_rows
    });
}
