use heck::{ToKebabCase, ToLowerCamelCase, ToShoutySnakeCase, ToSnakeCase, ToUpperCamelCase};
use proc_macro2::TokenStream;
use quote::{format_ident, quote};
use syn::ext::IdentExt;
use syn::meta::ParseNestedMeta;
use syn::{Attribute, Data, DeriveInput, Error, Expr, Fields, Ident, LitStr, Result, Token, Type};

type Rename = fn(&str) -> String;

/// What `#[record(...)]` says of a type, field or case.
#[derive(Default)]
struct Options {
    rename: Option<String>,
    rename_all: Option<Rename>,
    default: Option<TokenStream>,
}

impl Options {
    fn parse(attributes: &[Attribute]) -> Result<Options> {
        let mut options = Options::default();
        for attribute in attributes.iter().filter(|attribute| attribute.path().is_ident("record")) {
            attribute.parse_nested_meta(|meta| {
                if meta.path.is_ident("rename") {
                    options.rename = Some(meta.value()?.parse::<LitStr>()?.value());
                } else if meta.path.is_ident("rename_all") {
                    options.rename_all = Some(style(&meta.value()?.parse()?)?);
                } else if meta.path.is_ident("default") {
                    options.default = Some(default_value(&meta)?);
                } else {
                    return Err(meta.error("expected `rename`, `rename_all` or `default`"));
                }
                Ok(())
            })?;
        }
        Ok(options)
    }

    fn name(&self, ident: &Ident, outer: &Options) -> String {
        let plain = ident.unraw().to_string();
        self.rename.clone().unwrap_or_else(|| outer.rename_all.unwrap_or(str::to_owned)(&plain))
    }
}

fn style(name: &LitStr) -> Result<Rename> {
    Ok(match name.value().as_str() {
        "lowercase" => str::to_lowercase,
        "UPPERCASE" => str::to_uppercase,
        "camelCase" => str::to_lower_camel_case,
        "PascalCase" => str::to_upper_camel_case,
        "snake_case" => str::to_snake_case,
        "SCREAMING_SNAKE_CASE" => str::to_shouty_snake_case,
        "kebab-case" => str::to_kebab_case,
        _ => {
            let known = "lowercase, UPPERCASE, camelCase, PascalCase, snake_case, SCREAMING_SNAKE_CASE or kebab-case";
            return Err(Error::new_spanned(name, format!("expected {known}")));
        }
    })
}

/// The value of `default` or `default = EXPRESSION`.
pub fn default_value(meta: &ParseNestedMeta) -> Result<TokenStream> {
    if !meta.input.peek(Token![=]) {
        return Ok(quote!(::core::default::Default::default()));
    }
    Ok(match meta.value()?.parse()? {
        text @ Expr::Lit(syn::ExprLit { lit: syn::Lit::Str(_), .. }) => quote!(::core::convert::From::from(#text)),
        value => quote!(#value),
    })
}

/// An expression for a named field's description.
pub fn field_schema(name: &str, ty: &Type, default: Option<&TokenStream>) -> TokenStream {
    let default = default.map_or(quote!(None), |value| quote!(Some(#value)));
    quote!(::penstock_sdk::__private::field::<#ty>(#name, #default))
}

/// The code for one struct, or one case of an enum.
struct Shape {
    schema: TokenStream,
    pattern: TokenStream,
    write: TokenStream,
    read: TokenStream,
}

fn shape(path: &TokenStream, fields: &Fields, outer: &Options) -> Result<Shape> {
    let members: Vec<_> = fields.members().collect();
    let bindings: Vec<_> = (0..members.len()).map(|index| format_ident!("member{index}")).collect();
    let types: Vec<_> = fields.iter().map(|field| &field.ty).collect();
    let schema = match (fields, types.as_slice()) {
        (Fields::Named(_), _) => {
            let mut described = Vec::new();
            for (field, ident) in fields.iter().filter_map(|field| Some((field, field.ident.as_ref()?))) {
                let options = Options::parse(&field.attrs)?;
                described.push(field_schema(&options.name(ident, outer), &field.ty, options.default.as_ref()));
            }
            quote!(::penstock_sdk::__private::Type::Record(vec![#(#described),*]))
        }
        (_, [only]) => quote!(<#only as ::penstock_sdk::Record>::schema()),
        _ => quote!(::penstock_sdk::__private::Type::Tuple(vec![#(<#types as ::penstock_sdk::Record>::schema()),*])),
    };
    Ok(Shape {
        schema,
        pattern: quote!(#path { #(#members: #bindings),* }),
        write: quote!(#(::penstock_sdk::Record::write(#bindings, out);)*),
        read: quote!(#path { #(#members: ::penstock_sdk::Record::read(row)),* }),
    })
}

pub fn derive(input: &DeriveInput) -> Result<TokenStream> {
    let outer = Options::parse(&input.attrs)?;
    let (schema, write, read) = match &input.data {
        Data::Struct(data) => {
            let Shape { schema, pattern, write, read } = shape(&quote!(Self), &data.fields, &outer)?;
            (schema, quote!(let #pattern = self; #write), read)
        }
        Data::Enum(data) => {
            let (mut cases, mut writes, mut reads) = (Vec::new(), Vec::new(), Vec::new());
            for (index, case) in (0u32..).zip(&data.variants) {
                let (ident, options) = (&case.ident, Options::parse(&case.attrs)?);
                let name = options.name(ident, &outer);
                let Shape { schema, pattern, write, read } = shape(&quote!(Self::#ident), &case.fields, &options)?;
                cases.push(quote!(::penstock_sdk::__private::Field::new(#name, #schema)));
                writes.push(quote!(#pattern => { ::penstock_sdk::__private::Write::put_u32(out, #index); #write }));
                reads.push(quote!(#index => #read,));
            }
            (
                quote!(::penstock_sdk::__private::Type::Variant(vec![#(#cases),*])),
                quote!(match self { #(#writes)* }),
                quote!(match row.case() { #(#reads)* _ => unreachable!("the host checks every case") }),
            )
        }
        Data::Union(_) => return Err(Error::new_spanned(&input.ident, "a union cannot be a record")),
    };
    let name = &input.ident;
    let (impl_generics, type_generics, bounds) = input.generics.split_for_impl();
    Ok(quote! {
        #[automatically_derived]
        impl #impl_generics ::penstock_sdk::Record for #name #type_generics #bounds {
            fn schema() -> ::penstock_sdk::__private::Type {
                ::penstock_sdk::__private::nested::<Self>(|| #schema)
            }

            #[inline]
            fn write(&self, out: &mut Vec<u8>) { #write }

            #[inline]
            fn read(row: &mut ::penstock_sdk::__private::Row<'_>) -> Self { #read }
        }
    })
}
