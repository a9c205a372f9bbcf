//! The host's functions: imports in WebAssembly, and otherwise whatever the test kit has put in their place.

#[cfg(target_arch = "wasm32")]
pub use crate::bindings::penstock::function::host::*;
#[cfg(not(target_arch = "wasm32"))]
pub use native::*;

#[cfg(not(target_arch = "wasm32"))]
mod native {
    use std::cell::RefCell;
    use std::rc::Rc;

    pub use crate::bindings::penstock::function::host::Level;

    thread_local!(pub static HOST: RefCell<Option<Rc<dyn Host>>> = const { RefCell::new(None) });

    macro_rules! functions {
        ($(fn $name:ident($($argument:ident: $ty:ty),*) $(-> $answer:ty)?;)*) => {
            pub trait Host {
                $(fn $name(&self, $($argument: $ty),*) $(-> $answer)?;)*
            }

            $(pub fn $name($($argument: $ty),*) $(-> $answer)? {
                HOST.with_borrow(Option::clone).expect("the function must run in `penstock_test`").$name($($argument),*)
            })*
        };
    }

    functions! {
        fn list_append(state: u32, slot: u32, item: &[u8]);
        fn list_length(state: u32, slot: u32) -> u32;
        fn list_items(state: u32, slot: u32) -> Vec<u8>;
        fn map_get(state: u32, slot: u32, key: &[u8]) -> Option<Vec<u8>>;
        fn map_put(state: u32, slot: u32, key: &[u8], value: &[u8]);
        fn map_remove(state: u32, slot: u32, key: &[u8]);
        fn map_length(state: u32, slot: u32) -> u32;
        fn map_entries(state: u32, slot: u32) -> Vec<u8>;
        fn clear(state: u32, slot: u32);
        fn undo(writes: u32);
    }

    pub fn log(level: Level, message: &str) {
        eprintln!("{}: {message}", ["debug", "info", "warn", "error"][level as usize]);
    }

    pub fn report_panic(message: &str) {
        log(Level::Error, message);
    }
}
