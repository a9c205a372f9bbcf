//! Counts each page's views and bytes. The job file says over which windows.

use penstock_sdk::prelude::*;

#[derive(Record)]
struct View {
    bytes: i64,
}

#[derive(Record, Default)]
struct Totals {
    views: i64,
    bytes: i64,
}

#[derive(Record)]
struct Report {
    page: String,
    minute: Timestamp,
    views: i64,
    bytes: i64,
}

#[derive(Function)]
struct CountViews;

impl AggregateFunction for CountViews {
    type Key = String;
    type Input = View;
    type Accumulator = Totals;
    type Output = Report;

    fn add(&self, totals: &mut Totals, view: View) -> Result<()> {
        self.merge(totals, Totals { views: 1, bytes: view.bytes })
    }

    fn merge(&self, totals: &mut Totals, other: Totals) -> Result<()> {
        totals.views += other.views;
        totals.bytes += other.bytes;
        Ok(())
    }

    fn result(&self, window: Window<String>, totals: Totals, cx: &mut Context<Report>) -> Result<()> {
        cx.emit(Report { page: window.key, minute: Timestamp(window.start), views: totals.views, bytes: totals.bytes });
        Ok(())
    }
}

export!(CountViews);

#[cfg(test)]
mod tests {
    use penstock_test::{Testable, json};

    use super::*;

    #[test]
    fn reports_when_the_watermark_passes() {
        let mut test = CountViews::test().key_by("page").event_time("time").window(json!({"tumbling": "1m"})).start();
        test.push(json!({"page": "/", "time": 5_000, "bytes": 100}));
        assert!(test.advance_watermark(30_000).output().is_empty());
        assert_eq!(test.advance_watermark(60_000).output()[0]["bytes"], 100);
    }
}
