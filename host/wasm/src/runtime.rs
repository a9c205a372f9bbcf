//! Compiles components, through a cache on disk.

use std::io::Read;
use std::path::Path;
use std::sync::Arc;
use std::{env, fs, thread};

use anyhow::{Context, Result, anyhow, bail, ensure};
use penstock_core::function::Component;
use penstock_core::limits::COMPONENT_BYTES;
use penstock_core::text::{quoted_list, size};
use sha2::{Digest, Sha256};
use wasmtime::component::Linker;
use wasmtime::{Cache, CacheConfig, Config, Engine, ProfilingStrategy};

use crate::bindings::FunctionsPre;
use crate::imports;
use crate::instance::Compiled;
use crate::sandbox::{EPOCH, Sandbox};

pub struct Runtime {
    linker: Linker<Sandbox>,
}

impl Runtime {
    /// Compiled code is kept in `cache`, unless that folder cannot be used.
    pub fn new(cache: Option<&Path>) -> Result<Runtime> {
        let cache = cache.and_then(|folder| {
            let mut config = CacheConfig::new();
            // Compressing a much-used entry harder would take more memory than most jobs do.
            config.with_directory(folder).with_optimized_compression_usage_counter_threshold(u64::MAX);
            Cache::new(config).ok()
        });
        let profiler = env::var_os("PENSTOCK_PERF_MAP").map_or(ProfilingStrategy::None, |_| ProfilingStrategy::PerfMap);
        let engine = Engine::new(Config::new().epoch_interruption(true).cache(cache).profiler(profiler))?;
        let clock = engine.weak();
        thread::Builder::new().name("epoch".to_owned()).spawn(move || {
            while clock.upgrade().map(|engine| engine.increment_epoch()).is_some() {
                thread::sleep(EPOCH);
            }
        })?;
        let mut linker = Linker::new(&engine);
        imports::link(&mut linker)?;
        Ok(Runtime { linker })
    }

    pub fn load(&self, path: &Path) -> Result<Arc<dyn Component>> {
        let mut bytes = Vec::new();
        let read = fs::File::open(path).and_then(|file| file.take(COMPONENT_BYTES + 1).read_to_end(&mut bytes));
        read.with_context(|| format!("cannot read {}", path.display()))?;
        self.compile(&bytes).with_context(|| format!("cannot load {}", path.display()))
    }

    pub fn compile(&self, bytes: &[u8]) -> Result<Arc<dyn Component>> {
        ensure!(bytes.len() as u64 <= COMPONENT_BYTES, "it is over the limit of {}", size(COMPONENT_BYTES as usize));
        match bytes {
            [0, b'a', b's', b'm', 1, 0, 0, 0, ..] => {
                bail!("it is a core module, where a component is needed; `penstock build` makes one")
            }
            [0, b'a', b's', b'm', ..] => {}
            [] => bail!("it is empty, where a WebAssembly component is needed"),
            _ => bail!(
                "it is not WebAssembly: expected the bytes `\\0asm`, found `{}`",
                bytes[..bytes.len().min(16)].escape_ascii()
            ),
        }
        let component = wasmtime::component::Component::new(self.linker.engine(), bytes);
        let component = component.map_err(|error| anyhow!("it is not a valid component: {error:#}"))?;
        let linked = self.linker.instantiate_pre(&component);
        let linked =
            linked.map_err(|error| anyhow!("it imports something that the sandbox does not offer: {error:#}; expected only `penstock:function@0.1.0`, and WASI 0.2 without HTTP"))?;
        let typed = FunctionsPre::new(linked);
        let typed = typed.map_err(|error| {
            let (ty, engine) = (component.component_type(), self.linker.engine());
            let found = quoted_list(ty.exports(engine).map(|(name, _)| name));
            anyhow!(
                "it is not of the world `penstock:function/functions`: expected the exports `describe`, `open`, \
                 `process` and `migrate`, found {} ({error:#})",
                if found.is_empty() { "none" } else { &found }
            )
        })?;
        Ok(Arc::new(Compiled::new(typed, format!("sha256:{}", hex::encode(Sha256::digest(bytes))))?))
    }
}
