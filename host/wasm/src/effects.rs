//! What a call returned, in the host's terms. The test kit compiles this and `describe.rs` against its own bindings.

use penstock_core::function::{Effects, TimerChange};

use crate::bindings::penstock::function::types;

pub fn effects(effects: types::Effects, strain: f32) -> Effects {
    let timer = |types::Timer { event, time, processing_time, delete }| TimerChange {
        event: event as usize,
        time,
        processing_time,
        delete,
    };
    Effects {
        handled: effects.handled as usize,
        outputs: effects.outputs,
        writes: effects.writes,
        timers: effects.timers.into_iter().map(timer).collect(),
        counts: effects.counts,
        visit: effects.visit,
        errors: effects.failures.into_iter().map(|failure| (failure.event as usize, failure.message)).collect(),
        strain,
    }
}
