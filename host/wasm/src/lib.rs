//! Loads components and runs their functions in a sandbox. This is the only crate that knows wasmtime.

mod describe;
mod effects;
mod imports;
mod instance;
mod runtime;
mod sandbox;

pub use runtime::Runtime;

mod bindings {
    wasmtime::component::bindgen!({ path: "../../wit", world: "functions", imports: { default: trappable } });
}
