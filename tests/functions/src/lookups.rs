use penstock_sdk::prelude::*;

use crate::transforms::Event;

#[derive(Record)]
pub struct Row {
    name: String,
}

#[derive(Record)]
pub struct Outcome {
    k: String,
    n: i64,
    found: String,
}

/// Asks for `k`, unless it is empty.
#[derive(Function)]
pub struct Customer;

impl AsyncFunction for Customer {
    type Input = Event;
    type Query = String;
    type Row = Row;
    type Output = Outcome;

    fn request(&self, event: Event) -> Result<Option<String>> {
        ensure!(event.n != -1, "it cannot ask");
        Ok(Some(event.k).filter(|key| !key.is_empty()))
    }

    fn complete(
        &self,
        Event { k, n }: Event,
        rows: Result<Vec<Row>, LookupError>,
        cx: &mut Context<Outcome>,
    ) -> Result<()> {
        ensure!(n != -2, "it cannot use the answer");
        let names = rows.map(|rows| rows.into_iter().map(|row| row.name).collect::<Vec<_>>().join("+"));
        cx.emit(Outcome { k, n, found: names.unwrap_or_else(|error| error.to_string()) });
        Ok(())
    }
}
