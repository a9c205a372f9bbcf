//! How many events to put in one call.

pub struct Pace {
    limit: usize,
    /// After a trap: how many events still go one at a time, to find the one that caused it.
    suspects: usize,
}

impl Pace {
    pub const MOST: usize = 2048;

    /// Starts low, since nothing is known yet of what an event costs.
    pub fn new() -> Pace {
        Pace { limit: 8, suspects: 0 }
    }

    pub fn limit(&self) -> usize {
        if self.suspects > 0 { 1 } else { self.limit }
    }

    pub fn succeeded(&mut self, handled: usize, offered: usize, strain: f32) {
        self.suspects = self.suspects.saturating_sub(handled);
        let within_limits = (handled as f32 / (strain * 8.0)) as usize;
        let grown = if handled < offered { handled * 2 } else { self.limit.max(handled * 4) };
        // A small call's strain is mostly noise, which must not shrink the large ones.
        self.limit =
            if handled >= self.limit || strain > 0.125 { grown.min(within_limits) } else { grown }.clamp(1, Pace::MOST);
    }

    /// The event that trapped has been found, so the rest need not go one at a time.
    pub fn found(&mut self) {
        (self.suspects, self.limit) = (0, 8);
    }

    pub fn trapped(&mut self, events: usize) {
        (self.suspects, self.limit) = (events, 1);
    }
}
