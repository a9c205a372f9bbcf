//! Names each person with one database query.

use penstock_sdk::prelude::*;

#[derive(Record)]
struct Person {
    id: u64,
    age: i64,
}

#[derive(Record)]
struct Row {
    name: String,
}

#[derive(Record)]
struct Named {
    id: u64,
    age: i64,
    name: String,
}

#[derive(Function)]
struct Name;

impl AsyncFunction for Name {
    type Input = Person;
    type Query = i64;
    type Row = Row;
    type Output = Named;

    fn request(&self, person: Person) -> Result<Option<i64>> {
        Ok(Some(person.age))
    }

    fn complete(&self, person: Person, rows: Result<Vec<Row>, LookupError>, cx: &mut Context<Named>) -> Result<()> {
        let name = match rows {
            Err(LookupError::TimedOut) => "TIMEOUT".to_owned(),
            rows => rows?.pop().map_or("UNKNOWN".to_owned(), |row| row.name),
        };
        cx.emit(Named { id: person.id, age: person.age, name });
        Ok(())
    }
}

export!(Name);
