use heck::ToKebabCase;
use proc_macro2::TokenStream;
use quote::quote;
use syn::ext::IdentExt;
use syn::{Attribute, Data, DeriveInput, Error, Field, LitStr, Meta, Result};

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

fn ttl_ms(state: &Attribute) -> Result<u64> {
    let mut ttl = 0;
    state.parse_nested_meta(|meta| {
        if !meta.path.is_ident("ttl") {
            return Err(meta.error("expected `ttl`"));
        }
        let text: LitStr = meta.value()?.parse()?;
        let duration = humantime::parse_duration(&text.value()).map_err(|error| Error::new_spanned(&text, error))?;
        ttl = duration.as_millis().try_into().unwrap_or(u64::MAX);
        Ok(())
    })?;
    Ok(ttl)
}

pub fn derive(input: &DeriveInput) -> Result<TokenStream> {
    let Data::Struct(data) = &input.data else {
        return Err(Error::new_spanned(&input.ident, "a function is a struct"));
    };
    let (mut declarations, mut values) = (Vec::new(), Vec::new());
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
            let ttl = attribute(field, "state").map(ttl_ms).transpose()?.map_or(quote!(None), |ms| quote!(Some(#ms)));
            let declare = quote!(<#ty as ::penstock_sdk::__private::Handle>::declare(declared, #name, #ttl));
            declarations.push(quote!(#declare;));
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
