//! The derive macros that `penstock-sdk` re-exports and documents.

mod function;
mod record;

use proc_macro::TokenStream;
use syn::{DeriveInput, Error, parse_macro_input};

#[proc_macro_derive(Record, attributes(record))]
pub fn derive_record(input: TokenStream) -> TokenStream {
    record::derive(&parse_macro_input!(input as DeriveInput)).unwrap_or_else(Error::into_compile_error).into()
}

#[proc_macro_derive(Function, attributes(param, local, state))]
pub fn derive_function(input: TokenStream) -> TokenStream {
    function::derive(&parse_macro_input!(input as DeriveInput)).unwrap_or_else(Error::into_compile_error).into()
}
