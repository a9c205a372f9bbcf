//! Sums each domain's traffic in event-time windows, then looks up the domain's user in a broadcast table.

use std::time::UNIX_EPOCH;

use penstock_sdk::prelude::*;

#[derive(Record)]
struct Line {
    level: String,
    time: String,
    domain: String,
    traffic: u64,
}

#[derive(Record)]
struct Hit {
    domain: String,
    traffic: u64,
}

#[derive(Record)]
struct Total {
    window_start: i64,
    domain: String,
    userid: Option<i64>,
    traffic: u64,
}

#[derive(Record)]
struct User {
    domain: String,
    userid: i64,
}

#[derive(Function)]
struct Parse;

impl FlatMapFunction for Parse {
    type Input = Line;
    type Output = Timed<Hit>;

    fn flat_map(&self, line: Line, cx: &mut Context<Timed<Hit>>) -> Result<()> {
        if let ("E", Ok(time)) = (line.level.as_str(), humantime::parse_rfc3339_weak(&line.time)) {
            let time = time.duration_since(UNIX_EPOCH)?.as_millis() as i64;
            cx.emit(Timed { time, value: Hit { domain: line.domain, traffic: line.traffic } });
        }
        Ok(())
    }
}

#[derive(Function)]
struct Sum;

impl AggregateFunction for Sum {
    type Key = String;
    type Input = Hit;
    type Accumulator = u64;
    type Output = Total;

    fn add(&self, sum: &mut u64, hit: Hit) -> Result<()> {
        self.merge(sum, hit.traffic)
    }

    fn merge(&self, sum: &mut u64, other: u64) -> Result<()> {
        *sum += other;
        Ok(())
    }

    fn result(&self, window: Window<String>, traffic: u64, cx: &mut Context<Total>) -> Result<()> {
        cx.emit(Total { window_start: window.start, domain: window.key, userid: None, traffic });
        Ok(())
    }
}

#[derive(Function)]
struct Bill {
    users: BroadcastState<String, User>,
}

impl BroadcastProcessFunction for Bill {
    type Input = Total;
    type Broadcast = User;
    type Output = Total;

    fn process_element(&self, total: Total, cx: &mut Context<Total>) -> Result<()> {
        let userid = self.users.get(cx, &total.domain).map(|user| user.userid);
        cx.emit(Total { userid, ..total });
        Ok(())
    }

    fn process_broadcast_element(&self, change: Change<User>, cx: &mut BroadcastContext<Total>) -> Result<()> {
        self.users.apply(cx, change, |user| user.domain.clone());
        Ok(())
    }
}

export!(Parse, Sum, Bill);
