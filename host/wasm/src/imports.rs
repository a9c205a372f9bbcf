//! All that a guest can call: Penstock's `host` interface, and WASI with nothing granted.

use std::time::Duration;

use penstock_core::function::{Level, StateAccess, StateRef};
use wasmtime::component::{HasSelf, Linker, Resource};
use wasmtime::{Error, Result, Trap, bail};
use wasmtime_wasi::clocks::WasiClocksView;
use wasmtime_wasi::p2::DynPollable;
use wasmtime_wasi::p2::bindings::clocks::monotonic_clock;

use crate::bindings::Functions;
use crate::bindings::penstock::function::{host, types};
use crate::sandbox::Sandbox;

/// What the host spends on keeping a log line or a write, beside its bytes.
const OVERHEAD: usize = 64;

pub fn link(linker: &mut Linker<Sandbox>) -> Result<()> {
    Functions::add_to_linker::<_, HasSelf<_>>(linker, |sandbox| sandbox)?;
    wasmtime_wasi::p2::add_to_linker_sync(linker)?;
    monotonic_clock::add_to_linker::<_, HasSelf<_>>(linker.allow_shadowing(true), |sandbox| sandbox)
}

impl Sandbox {
    fn with_state<T>(&self, act: impl FnOnce(&mut dyn StateAccess) -> Result<T, String>) -> Result<T> {
        let Some(state) = &self.state else { bail!("state can be used only while an event is handled") };
        act(&mut *state.lock()).map_err(Error::msg)
    }
}

impl types::Host for Sandbox {}

impl host::Host for Sandbox {
    fn log(&mut self, level: host::Level, message: String) -> Result<()> {
        self.spend(message.len() + OVERHEAD)?;
        self.logs.push(([Level::Debug, Level::Info, Level::Warn, Level::Error][level as usize], message));
        Ok(())
    }

    fn report_panic(&mut self, message: String) -> Result<()> {
        self.panic = Some(message);
        Ok(())
    }

    fn list_append(&mut self, state: u32, slot: u32, item: Vec<u8>) -> Result<()> {
        self.spend(item.len() + OVERHEAD)?;
        self.with_state(|held| held.list_append(StateRef { state, slot }, &item))
    }

    fn list_length(&mut self, state: u32, slot: u32) -> Result<u32> {
        self.with_state(|held| held.list_length(StateRef { state, slot }))
    }

    fn list_items(&mut self, state: u32, slot: u32) -> Result<Vec<u8>> {
        self.with_state(|held| held.list_items(StateRef { state, slot }))
    }

    fn map_get(&mut self, state: u32, slot: u32, key: Vec<u8>) -> Result<Option<Vec<u8>>> {
        self.with_state(|held| held.map_get(StateRef { state, slot }, &key))
    }

    fn map_put(&mut self, state: u32, slot: u32, key: Vec<u8>, value: Vec<u8>) -> Result<()> {
        self.spend(key.len() + value.len() + OVERHEAD)?;
        self.with_state(|held| held.map_set(StateRef { state, slot }, &key, Some(&value)))
    }

    fn map_remove(&mut self, state: u32, slot: u32, key: Vec<u8>) -> Result<()> {
        self.spend(key.len() + OVERHEAD)?;
        self.with_state(|held| held.map_set(StateRef { state, slot }, &key, None))
    }

    fn map_length(&mut self, state: u32, slot: u32) -> Result<u32> {
        self.with_state(|held| held.map_length(StateRef { state, slot }))
    }

    fn map_entries(&mut self, state: u32, slot: u32) -> Result<Vec<u8>> {
        self.with_state(|held| held.map_entries(StateRef { state, slot }))
    }

    fn clear(&mut self, state: u32, slot: u32) -> Result<()> {
        self.spend(OVERHEAD)?;
        self.with_state(|held| held.clear(StateRef { state, slot }))
    }

    fn undo(&mut self, writes: u32) -> Result<()> {
        self.with_state(|held| held.undo(writes as usize))
    }
}

/// Epochs cannot interrupt a guest that sleeps in the host, so a sleep past the time limit is refused.
impl monotonic_clock::Host for Sandbox {
    fn now(&mut self) -> Result<u64> {
        monotonic_clock::Host::now(&mut self.clocks())
    }

    fn resolution(&mut self) -> Result<u64> {
        monotonic_clock::Host::resolution(&mut self.clocks())
    }

    fn subscribe_instant(&mut self, when: u64) -> Result<Resource<DynPollable>> {
        let nanoseconds = when.saturating_sub(self.now()?);
        self.subscribe_duration(nanoseconds)
    }

    fn subscribe_duration(&mut self, nanoseconds: u64) -> Result<Resource<DynPollable>> {
        if self.started.elapsed() + Duration::from_nanos(nanoseconds) > self.limits.time_per_call {
            return Err(Trap::Interrupt.into());
        }
        self.clocks().subscribe_duration(nanoseconds)
    }
}
