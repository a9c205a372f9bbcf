use std::sync::Arc;

use bytes::Bytes;
use penstock_core::batch::{Change, CsvDialect, Format, Meta, Origin, Payload, Span};
use penstock_core::credit::Credit;
use penstock_core::function::OutputInfo;
use penstock_core::layout::Layout;
use penstock_core::order::Order;
use penstock_core::plan::Port;
use penstock_formats::row_to_json;
use penstock_fuzz::fuzz;
use penstock_row::wire::EventKind;
use penstock_row::{Field, Type};

use crate::emit::Outlet;
use crate::lines::Orders;
use crate::parcel::{Decoded, Item};
use crate::pending::{Pending, restore, store};
use crate::step::{Details, Extra, Step};
use crate::{Element, Lines, PackedLines, PackedParcel, Parcel};

const ROW: &[u8] = b"\x03\0\0\0a\xC3\xA9\x01";
const KEY: &[u8] = b"\x01\0\0\0k";

fn ty() -> Type {
    Type::Record(vec![Field::new("name", Type::String), Field::new("on", Type::Bool)])
}

fn parcels() -> [Parcel; 3] {
    let dialect = CsvDialect { delimiter: b',', quoted: true };
    let csv = Format::Csv { dialect, columns: vec!["name".into(), "on".into()] };
    [(Format::Row(ty()), ROW), (Format::Json, br#"{"name":"a","on":true}"#), (csv, b"\"a\",true")].map(
        |(format, record)| {
            let (is_row, whole) = (record == ROW, |bytes: &[u8]| Span::new(0, bytes.len()));
            let bytes = Bytes::from_static(record);
            let (rows, keys) = if is_row { (bytes.clone(), &[][..]) } else { (Bytes::from_static(ROW), KEY) };
            let plain = |seq| Meta::of_source(seq, whole(record), seq);
            let odd = Meta { order: Order::of_trigger(900, 1, 2, 3), time: 4, change: Change::Delete, ..plain(5) };
            let items = [plain(1), plain(2), odd].map(|meta| Item { meta, row: whole(ROW), key: whole(keys), hash: 7 });
            let payload = Arc::new(Payload { origin: Arc::default(), encoding: Arc::new(format.into()), bytes });
            let decoded =
                Decoded { edge: 1, port: Port::First, payload, rows, keys: keys.into(), _credit: Credit::default() };
            Parcel { decoded: Arc::new(decoded), items: items.into() }
        },
    )
}

/// All that an operator can see of them.
fn contents(parcels: &[Parcel]) -> Vec<impl PartialEq + std::fmt::Debug + use<>> {
    let seen = Element::of(parcels, false).into_iter().map(|it| {
        let Meta { order, time, span, line, change } = it.item.meta;
        let bytes = [span.of(&it.decoded.payload.bytes), it.row(), it.key()].map(<[u8]>::to_vec);
        (order, time, line, change, it.item.hash, bytes)
    });
    seen.collect()
}

fn frames_give_sound_batches(info: OutputInfo, frame: &[u8]) {
    let (parcels, origin, outlet) = (parcels(), Arc::new(Origin::default()), Outlet::new(info.clone()));
    let elements = Element::of(&parcels, false).into_iter();
    let mut steps: Vec<_> = elements.map(|element| Step::plain(EventKind::First, None, 0, element)).collect();
    steps.push(Step::new(EventKind::EventTimer, None, 0, Details::of_trigger(Order::of_record(9), 0, Extra::None)));
    let sample = [0u32, 0, 1, 4, 8].map(|event| [&event.to_le_bytes(), frame].concat()).concat();
    fuzz(20_000, &[sample], |input| {
        let Ok(batches) = outlet.read(input.to_vec(), &steps, &origin, 1000) else { return false };
        let sound = |row: &[u8], ty: &Type| {
            Layout::new([ty]).check_whole(row).unwrap();
            row_to_json(row, ty).unwrap();
        };
        for batch in &batches {
            assert_eq!(
                batch.keys.as_ref().map(|keys| keys.spans.len()),
                info.key.as_ref().map(|_| batch.records.len())
            );
            for keys in batch.keys.iter() {
                keys.spans.iter().for_each(|span| sound(span.of(&keys.bytes), &Type::String));
            }
            for record in batch.records.iter().map(|meta| meta.span.of(&batch.payload.bytes)) {
                match &info.value {
                    Some(ty) => sound(record, ty),
                    None => assert!(parcels.iter().any(|parcel| parcel.decoded.payload.bytes == record)),
                }
            }
        }
        true
    });
}

#[test]
fn fuzz_frames_of_new_rows() {
    let info = OutputInfo { value: Some(ty()), key: Some(Type::String), timed: true, ..OutputInfo::default() };
    frames_give_sound_batches(info, &[&5i64.to_le_bytes(), KEY, ROW].concat());
}

#[test]
fn fuzz_frames_of_unchanged_records() {
    frames_give_sound_batches(OutputInfo { key: Some(Type::String), ..OutputInfo::default() }, KEY);
}

#[test]
fn fuzz_pending_lookups_are_stored_again_as_restored() {
    let stored = |parcels: &[Parcel]| {
        let each = Element::of(parcels, false).into_iter();
        let each =
            each.map(|it| Pending { item: *it.item, decoded: it.decoded.clone(), answer: None, tick: 1, watermark: 2 });
        store(each.collect::<Vec<_>>().iter()).unwrap()
    };
    let (ty, samples) = (ty(), parcels().map(|parcel| stored(&[parcel])));
    let restored = |bytes: &[u8]| restore(bytes, (0, &ty), 3, &Credit::default(), |_, _| true);
    fuzz(5_000, &samples, |input| {
        let Ok(first) = restored(input) else { return false };
        assert!(first.marks.is_sorted_by_key(|mark| mark.seq));
        assert_eq!(contents(&first.parcels), contents(&restored(&stored(&first.parcels)).unwrap().parcels));
        true
    });
}

#[test]
fn fuzz_packed_parcels_unpack_to_the_same() {
    let pack = |parcel: &Parcel| postcard::to_vec(&parcel.pack()).unwrap();
    let unpack = |bytes: &[u8]| postcard::from_bytes::<PackedParcel>(bytes).ok()?.unpack(&Credit::default()).ok();
    let same = |parcel: Parcel| {
        // Rows that lie in the payload's own buffer are not packed, so they get one of their own.
        let Decoded { edge, port, payload, rows, keys, .. } = &*parcel.decoded;
        let (payload, rows, keys) = (payload.clone(), Bytes::copy_from_slice(rows), keys.clone());
        let decoded = Arc::new(Decoded { edge: *edge, port: *port, payload, rows, keys, _credit: Credit::default() });
        let again = unpack(&pack(&Parcel { decoded, items: parcel.items.clone() })).unwrap();
        assert_eq!(contents(&[again]), contents(&[parcel]));
    };
    let samples = parcels().map(|parcel| {
        let packed = pack(&parcel);
        assert_eq!(contents(&[unpack(&packed).unwrap()]), contents(&[parcel]));
        packed
    });
    fuzz(20_000, &samples, |input| unpack(input).map(same).is_some());
}

#[test]
fn fuzz_packed_lines_unpack_to_the_same() {
    let pack = |lines: Lines| postcard::to_vec(&lines.pack()).unwrap();
    let unpack = |bytes: &[u8]| postcard::from_bytes::<PackedLines>(bytes).ok()?.unpack(&Credit::default()).ok();
    let contents = |lines: &Lines| lines.iter().map(|(order, line)| (*order, line.to_vec())).collect::<Vec<_>>();
    let orders = Orders::Own(vec![Order::of_record(1), Order::of_record(2).child(1), Order::of_trigger(900, 1, 2, 3)]);
    let sample = pack(Lines::new(orders, b"one\ntwo\nthree\n".into(), vec![4, 8, 14], &Credit::default()));
    fuzz(20_000, &[sample], |input| {
        let Some(lines) = unpack(input) else { return false };
        let expected = contents(&lines);
        assert_eq!(contents(&unpack(&pack(lines)).unwrap()), expected);
        true
    });
}
