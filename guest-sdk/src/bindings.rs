//! The generated side of `wit/function.wit`.
#![allow(missing_docs, unsafe_code, clippy::undocumented_unsafe_blocks)]

wit_bindgen::generate!({
    path: "../wit",
    world: "functions",
    pub_export_macro: true,
    export_macro_name: "export_world",
    default_bindings_module: "penstock_sdk::__private::bindings",
});
