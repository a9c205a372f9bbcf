//! The processes of one attempt, and which subtasks each runs.

use std::ops::Range;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use anyhow::Error;
use penstock_core::recovery::Lost;

/// One process's ends of the connections among all. The first process is the leader.
pub struct Crew {
    pub own: usize,
    /// Those of their nodes.
    pub names: Vec<String>,
    /// For timely: one to each other process, in order.
    pub peers: Vec<UnixStream>,
    /// The leader has one to each follower, and a follower one to the leader.
    pub lines: Vec<UnixStream>,
    /// For how long a follower may be silent.
    pub patience: Duration,
}

pub fn lost(node: &str) -> Error {
    Lost(node.to_owned()).into()
}

/// timely needs as many threads in each process, so one with fewer subtasks has a thread to spare.
#[derive(Clone, Copy)]
pub struct Seating {
    subtasks: usize,
    pub processes: usize,
    pub own: usize,
}

impl Seating {
    pub fn new(subtasks: usize, crew: Option<&Crew>) -> Seating {
        let (processes, own) = crew.map_or((1, 0), |crew| (crew.names.len(), crew.own));
        Seating { subtasks, processes, own }
    }

    pub fn subtasks_of(self, process: usize) -> Range<usize> {
        penstock_core::keys::share_of(self.subtasks, self.processes, process)
    }

    pub fn local(self) -> Range<usize> {
        self.subtasks_of(self.own)
    }

    pub fn threads(self) -> usize {
        self.subtasks.div_ceil(self.processes)
    }

    /// The index of the timely worker that runs a subtask.
    pub fn thread_of(self, subtask: usize) -> usize {
        let process = ((subtask + 1) * self.processes - 1) / self.subtasks;
        process * self.threads() + subtask - self.subtasks_of(process).start
    }

    /// The workers that input is read ahead for. More than this in one process would only take memory.
    pub fn appetite(self) -> usize {
        self.subtasks.min(8 * self.processes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_subtask_has_a_thread_of_its_own_in_its_process() {
        for (subtasks, processes) in (1..40).flat_map(|subtasks| (1..=subtasks).map(move |it| (subtasks, it))) {
            let seating = Seating { subtasks, processes, own: 0 };
            let seated = (0..processes).flat_map(|process| seating.subtasks_of(process).map(move |it| (process, it)));
            assert!(seated.clone().all(|(process, it)| seating.thread_of(it) / seating.threads() == process));
            assert!(seated.map(|(_, subtask)| subtask).eq(0..subtasks));
            assert!((0..subtasks).map(|it| seating.thread_of(it)).is_sorted_by(|a, b| a < b));
        }
    }
}
