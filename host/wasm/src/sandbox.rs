//! What one instance may use, and how much of it the current call has used.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use penstock_core::function::{Level, Limits, StateAccess};
use penstock_core::text::size;
use wasmtime::component::ResourceTable;
use wasmtime::{Engine, ResourceLimiter, Result, Store, Trap, bail};
use wasmtime_wasi::{WasiCtx, WasiCtxView, WasiView};

/// How often a running guest is checked against its time limit.
pub const EPOCH: Duration = Duration::from_millis(20);

pub struct Sandbox {
    pub limits: Limits,
    pub state: Option<Arc<Mutex<dyn StateAccess>>>,
    pub logs: Vec<(Level, String)>,
    pub panic: Option<String>,
    pub started: Instant,
    memory_used: usize,
    output_used: usize,
    wasi: WasiCtx,
    resources: ResourceTable,
}

impl Sandbox {
    pub fn store(engine: &Engine, limits: Limits) -> Store<Sandbox> {
        let wasi = WasiCtx::builder().allow_tcp(false).allow_udp(false).allow_ip_name_lookup(false).build();
        let sandbox = Sandbox {
            limits,
            state: None,
            logs: Vec::new(),
            panic: None,
            started: Instant::now(),
            memory_used: 0,
            output_used: 0,
            wasi,
            resources: ResourceTable::new(),
        };
        let mut store = Store::new(engine, sandbox);
        store.limiter(|sandbox| sandbox);
        // Above the output limit, so that `spend` is what a guest meets, with its clearer message.
        store.set_hostcall_fuel(limits.memory_bytes.saturating_add(limits.output_bytes));
        Sandbox::begin_call(&mut store);
        store
    }

    pub fn begin_call(store: &mut Store<Sandbox>) {
        let sandbox = store.data_mut();
        (sandbox.started, sandbox.output_used) = (Instant::now(), 0);
        let epochs = sandbox.limits.time_per_call.div_duration_f64(EPOCH).ceil() as u32;
        store.set_epoch_deadline(u64::from(epochs) + 1);
    }

    pub fn spend(&mut self, bytes: usize) -> Result<()> {
        self.output_used += bytes;
        if self.output_used > self.limits.output_bytes {
            bail!("it went over its output limit of {} (`limits.output`)", size(self.limits.output_bytes));
        }
        Ok(())
    }

    /// The largest share of the time or output limit that this call has used.
    pub fn strain(&self) -> f32 {
        let time = self.started.elapsed().div_duration_f32(self.limits.time_per_call);
        time.max(self.output_used as f32 / self.limits.output_bytes as f32)
    }

    /// Why a call trapped, for the function's author.
    pub fn explain(&mut self, error: &wasmtime::Error) -> String {
        match (self.panic.take(), error.downcast_ref::<Trap>()) {
            (_, Some(Trap::Interrupt)) => {
                format!("it went over its time limit of {:?} (`limits.time`)", self.limits.time_per_call)
            }
            (_, Some(Trap::StackOverflow)) => "it overflowed its stack, perhaps by endless recursion".to_owned(),
            (Some(message), _) => format!("it panicked: {message}"),
            (None, Some(trap @ Trap::MemoryOutOfBounds)) => format!("{trap}, perhaps because it overflowed its stack"),
            (None, _) => error.root_cause().to_string(),
        }
    }

    fn grow(&mut self, bytes: usize) -> Result<bool> {
        self.memory_used = self.memory_used.saturating_add(bytes);
        if self.memory_used > self.limits.memory_bytes {
            bail!("it went over its memory limit of {} (`limits.memory`)", size(self.limits.memory_bytes));
        }
        Ok(true)
    }
}

/// All of a component's memories and tables count towards one limit.
impl ResourceLimiter for Sandbox {
    fn memory_growing(&mut self, current: usize, desired: usize, _: Option<usize>) -> Result<bool> {
        self.grow(desired - current)
    }

    fn table_growing(&mut self, current: usize, desired: usize, _: Option<usize>) -> Result<bool> {
        self.grow((desired - current).saturating_mul(size_of::<usize>()))
    }

    fn memories(&self) -> usize {
        16
    }
}

impl WasiView for Sandbox {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        WasiCtxView { ctx: &mut self.wasi, table: &mut self.resources }
    }
}
