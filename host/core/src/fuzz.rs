use penstock_fuzz::fuzz;
use penstock_row::Reader;
use penstock_row::wire::{Event, EventKind};

use crate::cells::Cell;

#[test]
fn fuzz_cells_read_back_as_written() {
    let full = Cell { item: b"item", form: 2, expiry: 7, is_new: true, ..Cell::new(9, b"key", 1, Some(b"value")) };
    let write = |cells: &[Cell<'_>]| {
        let mut bytes = Vec::new();
        cells.iter().for_each(|cell| cell.write(&mut bytes));
        bytes
    };
    fuzz(20_000, &[write(&[full]), write(&[Cell::named(b"gone", None), full, Cell::named(b"", Some(b""))])], |input| {
        let Ok(cells) = Cell::all(input).collect::<Result<Vec<_>, _>>() else { return false };
        assert_eq!(Cell::all(&write(&cells)).collect::<Result<Vec<_>, _>>(), Ok(cells));
        true
    });
}

#[test]
fn fuzz_events_read_back_as_written() {
    let mut sample = Vec::new();
    Event { kind: EventKind::Answer, slot: 1, time: 2, watermark: 3, row: b"a row", extra: b"more" }.write(&mut sample);
    fuzz(20_000, &[sample], |input| {
        let (mut rest, mut again) = (Reader(input), Vec::new());
        let Ok(event) = Event::read(&mut rest) else { return false };
        event.write(&mut again);
        assert_eq!([&again, rest.0].concat(), input);
        true
    });
}
