//! What a process has one of.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use anyhow::Result;
use parking_lot::Mutex;
use penstock_build::Fast;
use penstock_checkpoint::Place;
use penstock_core::function::Component;
use penstock_core::memory::StateMemory;
use sysinfo::{MemoryRefreshKind, System};
use tokio::runtime::Handle;

pub struct Host {
    pub fast: Fast,
    pub cache: Option<PathBuf>,
    wasm: penstock_wasm::Runtime,
    runtime: Handle,
    /// Those that a plan still uses.
    loaded: Mutex<HashMap<PathBuf, Weak<dyn Component>>>,
}

/// Or the container's.
pub fn machine_memory() -> usize {
    let mut system = System::new().expect("sysinfo supports Linux");
    system.refresh_memory_specifics(MemoryRefreshKind::nothing().with_ram());
    system.cgroup_limits().map_or(system.total_memory(), |limits| limits.total_memory) as usize
}

impl Host {
    pub fn new(cache: Option<PathBuf>, runtime: Handle) -> Result<Host> {
        let wasm = penstock_wasm::Runtime::new(cache.as_ref().map(|cache| cache.join("compiled")).as_deref())?;
        Ok(Host { fast: Fast::Code, cache, wasm, runtime, loaded: Mutex::default() })
    }

    pub fn with_fast(self, fast: Fast) -> Host {
        Host { fast, ..self }
    }

    pub fn runtime(&self) -> &Handle {
        &self.runtime
    }

    /// The component that a project builds, or else the path itself.
    pub fn locate(&self, path: &Path, trust_stamp: bool) -> Result<PathBuf> {
        if path.is_file() || path.extension().is_some_and(|extension| extension == "wasm") {
            return Ok(path.to_owned());
        }
        penstock_build::build(path, self.cache.as_deref(), self.fast, trust_stamp)
    }

    pub fn load(&self, path: &Path) -> Result<Arc<dyn Component>> {
        self.wasm.load(path)
    }

    pub fn compile(&self, bytes: &[u8]) -> Result<Arc<dyn Component>> {
        self.wasm.compile(bytes)
    }

    /// For a file that never changes.
    pub(crate) fn load_stored(&self, path: &Path) -> Result<Arc<dyn Component>> {
        let mut loaded = self.loaded.lock();
        loaded.retain(|_, component| component.strong_count() > 0);
        let component = loaded.get(path).and_then(Weak::upgrade).map_or_else(|| self.load(path), Ok)?;
        loaded.insert(path.to_owned(), Arc::downgrade(&component));
        Ok(component)
    }

    /// What does not fit spills beside the checkpoints, or else into the cache.
    pub fn state_memory(&self, limit: usize, state: Option<&Place>) -> StateMemory {
        let folder = state.and_then(Place::folder).or(self.cache.as_deref());
        let folder = folder.map_or_else(std::env::temp_dir, Path::to_owned);
        let open_spill = move || {
            // Once memory is short, the allocator must not keep what is freed in the hope of using it again.
            mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, 0);
            penstock_spill::open(&folder)
        };
        StateMemory::new(limit, Arc::new(open_spill))
    }
}
