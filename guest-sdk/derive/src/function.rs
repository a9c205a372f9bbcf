use heck::ToKebabCase;
use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use syn::ext::IdentExt;
use syn::{Attribute, Data, DeriveInput, Error, Expr, Field, LitStr, Meta, Result};

use crate::record::{default_value, field_schema};

fn attribute<'a>(field: &'a Field, name: &str) -> Option<&'a Attribute> {
    field.attrs.iter().find(|attribute| attribute.path().is_ident(name))
}

fn param_default(param: &Attribute) -> Result<Option<TokenStream>> {
    let mut default = None;
    if !matches!(param.meta, Meta::Path(_)) {
        param.parse_nested_meta(|meta| {
            if !meta.path.is_ident("default") {
                return Err(meta.error("expected `default`"));
            }
            default = Some(default_value(&meta)?);
            Ok(())
        })?;
    }
    Ok(default)
}

/// What `#[state(...)]` says.
#[derive(Default)]
struct StateOptions {
    ttl_ms: Option<u64>,
    migrations: Vec<Expr>,
}

impl StateOptions {
    fn parse(attributes: &[Attribute]) -> Result<StateOptions> {
        let mut options = StateOptions::default();
        for attribute in attributes.iter().filter(|attribute| attribute.path().is_ident("state")) {
            attribute.parse_nested_meta(|meta| {
                if meta.path.is_ident("ttl") {
                    let text: LitStr = meta.value()?.parse()?;
                    let ttl = humantime::parse_duration(&text.value()).map_err(|it| Error::new_spanned(&text, it))?;
                    options.ttl_ms = Some(ttl.as_millis().try_into().unwrap_or(u64::MAX));
                } else if meta.path.is_ident("migrate") {
                    options.migrations.push(meta.value()?.parse()?);
                } else {
                    return Err(meta.error("expected `ttl` or `migrate`"));
                }
                Ok(())
            })?;
        }
        Ok(options)
    }

    fn declare_migrations(&self, handle: impl ToTokens) -> TokenStream {
        let migrations = &self.migrations;
        quote!(#(declared.migrate::<#handle, _>(#migrations);)*)
    }
}

pub fn derive(input: &DeriveInput) -> Result<TokenStream> {
    let Data::Struct(data) = &input.data else {
        return Err(Error::new_spanned(&input.ident, "a function is a struct"));
    };
    let own = StateOptions::parse(&input.attrs)?;
    if own.ttl_ms.is_some() {
        return Err(Error::new_spanned(&input.ident, "a `ttl` goes on a field"));
    }
    let accumulator = quote!(::penstock_sdk::ValueState<<Self as ::penstock_sdk::AggregateFunction>::Accumulator>);
    let (mut declarations, mut values) = (vec![own.declare_migrations(accumulator)], Vec::new());
    for field in &data.fields {
        let ident = field.ident.as_ref().ok_or_else(|| Error::new_spanned(field, "a function's fields need names"))?;
        let (name, ty) = (ident.unraw().to_string(), &field.ty);
        if let Some(param) = attribute(field, "param") {
            let schema = field_schema(&name, ty, param_default(param)?.as_ref());
            declarations.push(quote!(declared.params.push(#schema);));
            values.push(quote!(#ident: ::penstock_sdk::Record::read(params)));
        } else if attribute(field, "local").is_some() {
            values.push(quote!(#ident: ::core::default::Default::default()));
        } else {
            let options = StateOptions::parse(&field.attrs)?;
            let ttl = options.ttl_ms.map_or(quote!(None), |ms| quote!(Some(#ms)));
            let declare = quote!(<#ty as ::penstock_sdk::__private::Handle>::declare(declared, #name, #ttl));
            declarations.extend([quote!(#declare;), options.declare_migrations(ty)]);
            values.push(quote!(#ident: #declare));
        }
    }
    let ident = &input.ident;
    let name = ident.to_string().to_kebab_case();
    Ok(quote! {
        #[automatically_derived]
        impl ::penstock_sdk::Function for #ident {
            const NAME: &'static str = #name;

            fn declare(declared: &mut ::penstock_sdk::__private::Declared) { #(#declarations)* }

            fn create(
                declared: &mut ::penstock_sdk::__private::Declared,
                params: &mut ::penstock_sdk::__private::Row<'_>,
            ) -> Self {
                Self { #(#values),* }
            }
        }
    })
}
