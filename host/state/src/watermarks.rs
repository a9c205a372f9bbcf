//! How the progress of several inputs adds up to an operator's.

use penstock_row::wire::NO_TIME;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Progress {
    /// No more records at or before this time are expected.
    Watermark(i64),
    Idle,
    Active,
    /// The snapshot is complete.
    Loaded,
    Ended,
}

/// Progress that takes effect after all the records of a tick that have this `seq`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mark {
    pub seq: u32,
    pub progress: Progress,
}

#[derive(Clone, Copy)]
pub struct LaneRole {
    pub in_watermark: bool,
    pub broadcast: bool,
}

/// One stream of marks into an operator.
struct Lane {
    role: LaneRole,
    watermark: i64,
    idle: bool,
    loaded: bool,
    ended: bool,
}

pub struct Tracker {
    lanes: Vec<Lane>,
    watermark: i64,
    idle: bool,
    loaded: bool,
    ended: bool,
}

impl Tracker {
    pub fn new(roles: impl IntoIterator<Item = LaneRole>) -> Tracker {
        let lane = |role| Lane { role, watermark: NO_TIME, idle: false, loaded: false, ended: false };
        Tracker {
            lanes: roles.into_iter().map(lane).collect(),
            watermark: NO_TIME,
            idle: false,
            loaded: false,
            ended: false,
        }
    }

    /// The operator's watermark, and each lane's.
    pub fn watermarks(&self) -> (i64, Vec<i64>) {
        (self.watermark, self.lanes.iter().map(|lane| lane.watermark).collect())
    }

    /// Takes up where a checkpoint left off. Sources say again whether they are idle, loaded or ended.
    pub fn resume(&mut self, watermark: i64, lanes: impl IntoIterator<Item = i64>) {
        self.watermark = watermark;
        self.lanes.iter_mut().zip(lanes).for_each(|(lane, watermark)| lane.watermark = watermark);
    }

    pub fn broadcast_loaded(&self) -> bool {
        self.lanes.iter().all(|lane| lane.loaded || !lane.role.broadcast)
    }

    /// Takes one tick's marks, each with its lane, and returns the operator's own.
    pub fn combine(&mut self, mut marks: Vec<(usize, Mark)>) -> Vec<Mark> {
        marks.sort_by_key(|(_, mark)| mark.seq);
        let mut combined = Vec::new();
        for together in marks.chunk_by(|a, b| a.1.seq == b.1.seq) {
            for (lane, mark) in together {
                let lane = &mut self.lanes[*lane];
                match mark.progress {
                    Progress::Watermark(time) => lane.watermark = lane.watermark.max(time),
                    Progress::Idle => lane.idle = true,
                    Progress::Active => lane.idle = false,
                    Progress::Loaded => lane.loaded = true,
                    Progress::Ended => (lane.loaded, lane.ended) = (true, true),
                }
            }
            self.report(|progress| combined.push(Mark { seq: together[0].1.seq, progress }));
        }
        combined
    }

    fn report(&mut self, mut report: impl FnMut(Progress)) {
        let timed = || self.lanes.iter().filter(|lane| lane.role.in_watermark);
        let slowest = timed().filter(|lane| !lane.idle && !lane.ended).map(|lane| lane.watermark).min();
        // With every lane idle, the result must not depend on which fell silent last.
        let watermark = slowest.or_else(|| timed().map(|lane| lane.watermark).max()).unwrap_or(NO_TIME);
        if watermark > self.watermark {
            self.watermark = watermark;
            report(Progress::Watermark(watermark));
        }
        let has_time = timed().next().is_some();
        let counts = |lane: &&Lane| if has_time { lane.role.in_watermark } else { !lane.role.broadcast };
        let idle = self.lanes.iter().filter(counts).all(|lane| lane.idle || lane.ended);
        let loaded = self.lanes.iter().all(|lane| lane.loaded);
        let ended = self.lanes.iter().all(|lane| lane.ended);
        if ended && !self.ended {
            report(Progress::Ended);
        } else if !ended {
            if idle != self.idle {
                report(if idle { Progress::Idle } else { Progress::Active });
            }
            if loaded && !self.loaded {
                report(Progress::Loaded);
            }
        }
        (self.idle, self.loaded, self.ended) = (idle, loaded, ended);
    }
}

#[cfg(test)]
mod tests {
    use super::Progress::*;
    use super::*;

    const DATA: LaneRole = LaneRole { in_watermark: true, broadcast: false };
    const TABLE: LaneRole = LaneRole { in_watermark: false, broadcast: true };

    fn step(tracker: &mut Tracker, lane: usize, progress: Progress) -> Vec<Progress> {
        tracker.combine(vec![(lane, Mark { seq: 1, progress })]).iter().map(|mark| mark.progress).collect()
    }

    #[test]
    fn the_slowest_active_lane_decides_and_the_watermark_never_goes_back() {
        let tracker = &mut Tracker::new([DATA; 3]);
        assert_eq!(step(tracker, 0, Watermark(100)), []);
        assert_eq!(step(tracker, 1, Watermark(80)), []);
        assert_eq!(step(tracker, 2, Idle), [Watermark(80)]);
        assert_eq!(step(tracker, 2, Active), []);
        assert_eq!(step(tracker, 2, Watermark(10)), []);
        assert_eq!(step(tracker, 1, Ended), []);
        assert_eq!(step(tracker, 2, Watermark(500)), [Watermark(100)]);
    }

    #[test]
    fn with_all_lanes_idle_the_furthest_decides() {
        let tracker = &mut Tracker::new([DATA; 2]);
        step(tracker, 0, Watermark(100));
        step(tracker, 0, Idle);
        assert_eq!(step(tracker, 1, Idle), [Watermark(100), Idle]);
    }

    #[test]
    fn a_broadcast_lane_holds_the_gate_but_not_time() {
        let tracker = &mut Tracker::new([TABLE, DATA]);
        assert_eq!(step(tracker, 1, Watermark(5)), [Watermark(5)]);
        assert!(!tracker.broadcast_loaded());
        assert_eq!(step(tracker, 0, Ended), []);
        assert!(tracker.broadcast_loaded());
        assert_eq!(step(tracker, 1, Ended), [Ended]);
    }
}
