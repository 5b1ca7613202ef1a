//! `#[derive(Tree)]`. The code that it writes names only the `wengert` crate.
#![forbid(unsafe_code)]

use proc_macro2::TokenStream;
use quote::{format_ident, quote};
use syn::{Data, DeriveInput, Error, Field, Fields, Result, Token, parse_macro_input, parse_quote};

/// Makes a struct or an enum a tree, whose leaves are those of its fields, in order.
///
/// A field marked `#[tree(static)]` is part of the structure instead. It can be of any type that is
/// `Clone + PartialEq + Send + Sync + 'static`, and `jit` traces again when it changes.
#[proc_macro_derive(Tree, attributes(tree))]
pub fn derive_tree(input: proc_macro::TokenStream) -> proc_macro::TokenStream {
    expand(parse_macro_input!(input)).unwrap_or_else(Error::into_compile_error).into()
}

fn expand(mut input: DeriveInput) -> Result<TokenStream> {
    let (paths, fields): (Vec<TokenStream>, Vec<&Fields>) = match &input.data {
        Data::Struct(data) => (vec![quote!(Self)], vec![&data.fields]),
        Data::Enum(data) if !data.variants.is_empty() => {
            let path = |name| quote!(Self::#name);
            data.variants.iter().map(|variant| (path(&variant.ident), &variant.fields)).unzip()
        }
        _ => return Err(Error::new_spanned(&input.ident, "a tree is a struct, or an enum with a variant")),
    };
    let has_choice = paths.len() > 1;
    let (mut visits, mut builds, mut outlines) = (Vec::new(), Vec::new(), Vec::new());
    for (k, (path, fields)) in paths.iter().zip(fields).enumerate() {
        let members: Vec<_> = fields.members().collect();
        let names: Vec<_> = (0..members.len()).map(|k| format_ident!("field{k}")).collect();
        let (mut visit, mut build, mut outline) = (Vec::new(), Vec::new(), Vec::new());
        visit.extend(has_choice.then(|| quote!(visitor.count(#k))));
        for ((field, name), member) in fields.iter().zip(&names).zip(&members) {
            let (ty, label) = (&field.ty, quote!(#member).to_string().replace("r#", ""));
            if is_static(field)? {
                visit.push(quote!(visitor.fixed(#name)));
                build.push(quote!(parts.fixed()));
                outline.push(
                    quote!(outline.within(&#label, <::wengert::Static<#ty> as ::wengert::Tree>::outline)),
                );
            } else {
                visit.push(quote!(<#ty as ::wengert::Tree>::visit(#name, visitor)));
                build.push(quote!(<#ty as ::wengert::Tree>::build(parts)));
                outline.push(quote!(outline.within(&#label, <#ty as ::wengert::Tree>::outline)));
            }
        }
        visits.push(quote!(#path { #(#members: #names),* } => { #(#visit;)* }));
        let pattern = if k + 1 == paths.len() { quote!(_) } else { quote!(#k) };
        builds.push(quote!(#pattern => #path { #(#members: #build),* }));
        outlines.push(quote!(#pattern => { #(#outline?;)* }));
    }
    let choice = if has_choice { quote!(parts.count()) } else { quote!(()) };
    let last = paths.len() - 1;
    let outlined_choice = if has_choice { quote!(outline.count(#last)?) } else { quote!(()) };

    input.generics.type_params_mut().for_each(|param| param.bounds.push(parse_quote!(::wengert::Tree)));
    let (name, (parameters, arguments, conditions)) = (&input.ident, input.generics.split_for_impl());
    Ok(quote! {
        #[automatically_derived]
        impl #parameters ::wengert::Tree for #name #arguments #conditions {
            fn visit<'tree>(&'tree self, visitor: &mut impl ::wengert::__derive::Visitor<'tree>) {
                match self { #(#visits)* }
            }

            fn build(parts: &mut ::wengert::__derive::Parts<'_>) -> Self {
                match #choice { #(#builds,)* }
            }

            fn outline(outline: &mut ::wengert::__derive::Outline<'_>) -> ::wengert::Result<()> {
                match #outlined_choice { #(#outlines)* }
                ::std::result::Result::Ok(())
            }
        }

        #[automatically_derived]
        impl #parameters ::wengert::Arg<Self> for #name #arguments #conditions {
            fn visit_arg<'tree>(&'tree self, visitor: &mut impl ::wengert::__derive::Visitor<'tree>) {
                ::wengert::Tree::visit(self, visitor);
            }
        }

        #[automatically_derived]
        impl #parameters ::wengert::Nested for #name #arguments #conditions {
            type Of<Block: ::wengert::Tree> = ::std::vec::Vec<Block>;

            fn nest<Block: ::wengert::Tree>(&self, blocks: &mut dyn FnMut() -> Block) -> Self::Of<Block> {
                ::wengert::Tree::leaves(self).into_iter().map(|_| blocks()).collect()
            }
        }
    })
}

fn is_static(field: &Field) -> Result<bool> {
    let marks = field.attrs.iter().filter(|attribute| attribute.path().is_ident("tree"));
    marks.map(|mark| mark.parse_args::<Token![static]>()).try_fold(false, |_, mark| mark.map(|_| true))
}
