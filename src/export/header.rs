//! The C header of an object file.
//!
//! Invariant: a user's text appears only as an identifier that was checked or prefixed, or escaped in a string.

use std::fmt::Write;

use wengert_codegen::{Import, Object};
use wengert_ir::error::report;
use wengert_ir::{DType, ErrorKind, Function, Result, Type, names};

/// The words of C and C++, and the macros that gcc defines, which cannot name a function.
const RESERVED: &str = "alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t \
    char32_t class co_await co_return co_yield compl concept const const_cast consteval constexpr constinit continue \
    decltype default delete do double dynamic_cast else enum explicit export extern false float for friend goto if \
    inline int int32_t int64_t linux long main mutable namespace new noexcept not not_eq nullptr operator or or_eq \
    private protected public register reinterpret_cast requires restrict return short signed sizeof static \
    static_assert static_cast std struct switch template this thread_local throw true try typedef typeid typename \
    typeof typeof_unqual union unix unsigned using virtual void volatile wchar_t while xor xor_eq";

pub(super) fn check_name(name: &str) -> Result<()> {
    if names::is_identifier(name) && !name.starts_with('_') && !RESERVED.split(' ').any(|word| word == name) {
        return Ok(());
    }
    let fault = report(ErrorKind::Attribute, format!("{name:?} cannot name a C function"));
    Err(fault.help("use an ASCII identifier that starts with a letter and is no keyword").into())
}

/// Checks the name of a foreign function in an object file that exports `export`.
pub(super) fn check_import(name: &str, export: &str) -> Result<()> {
    if name.strip_prefix(export).is_some_and(|rest| matches!(rest, "" | "_message")) {
        let message = format!("the foreign function `{name}` has a name that the export `{export}` needs");
        return Err(report(ErrorKind::Attribute, message).help("export it under another name").into());
    }
    check_name(name)
}

/// C99 and C++ share no complex or half type. A complex number is two floats, and a half is its bits.
fn c_type(dtype: DType) -> &'static str {
    match dtype {
        DType::F32 | DType::C64 => "float",
        DType::F64 | DType::C128 => "double",
        DType::F16 | DType::BF16 => "uint16_t",
        DType::U8 => "uint8_t",
        DType::I32 => "int32_t",
        DType::I64 => "int64_t",
        DType::Bool => "bool",
    }
}

/// `?` is escaped too, since two can begin a trigraph.
fn c_string(text: &str) -> String {
    let escape = |byte: u8| match byte {
        b' '..=b'~' if !b"\"\\?".contains(&byte) => char::from(byte).to_string(),
        _ => format!("\\{byte:03o}"),
    };
    format!("\"{}\"", text.bytes().map(escape).collect::<String>())
}

/// The prototype of a foreign function, for the program to define.
fn declaration(import: &Import) -> String {
    let (mut params, mut table) = (String::new(), String::new());
    let inputs = import.operands.iter().enumerate().map(|leaf| ("const ", "in", leaf));
    let outputs = import.results.iter().enumerate().map(|leaf| ("", "out", leaf));
    for (qualifier, side, (k, ty)) in inputs.chain(outputs) {
        let _ = write!(params, "{qualifier}{} *{side}_{k}, ", c_type(ty.dtype));
        let _ = writeln!(table, " *   {side}_{k}: {ty}");
    }
    format!(
        "/* A foreign function, which your program defines. It returns 0, or anything else if it fails.
 *
{table} *
 * Those are the types in its first call. `lengths` has the length of each axis of each array, in that order, for
 * the call at hand. It must write every element of each output.
 */
int {}({params}const int64_t *lengths);

",
        import.name
    )
}

/// The header for `function`, which was traced as `origin`, and has these argument and result names.
pub(super) fn write(
    name: &str,
    origin: &str,
    function: &Function,
    names: &[Vec<String>; 2],
    object: &Object,
) -> String {
    let (mut params, mut table, mut counts) = (String::new(), String::new(), String::new());
    let inputs = names[0].iter().zip(function.param_types()).map(|leaf| ("const ", "in", leaf));
    let outputs = names[1].iter().zip(function.result_types()).map(|leaf| ("", "out", leaf));
    for (qualifier, side, (leaf, ty)) in inputs.chain(outputs) {
        let _ = write!(params, "{qualifier}{} *{side}_{leaf}, ", c_type(ty.dtype));
        let _ = writeln!(table, " *   {side}_{leaf}: {ty}");
        let _ = writeln!(
            counts,
            "#define {name}_{side}_{leaf}_COUNT {}",
            Type::count(ty) * (ty.dtype.size() / ty.dtype.real().size())
        );
    }
    let cases = object
        .checks
        .iter()
        .zip(1..)
        .map(|(check, k)| format!("    case {k}: return {};\n", c_string(check)));
    let imports: String = object.imports.iter().map(declaration).collect();
    let (cases, workspace) = (cases.collect::<String>(), object.workspace);
    format!(
        r#"/* Compiled by wengert from {origin}. */
#ifndef WENGERT_{name}_H
#define WENGERT_{name}_H

#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {{
#endif

/* The elements in each array, and the bytes in the workspace. */
{counts}#define {name}_WORKSPACE_BYTES {workspace}

/* Returns 0, or the number of the check that failed, which leaves the outputs undefined.
 *
{table} *
 * Arrays are row-major. An output must not overlap any other array. The workspace needs no alignment and
 * no initial contents, and serves one call at a time.
 */
int {name}({params}void *workspace);

{imports}/* What a status means. */
static inline const char *{name}_message(int status) {{
  switch (status) {{
    case 0: return "no error";
{cases}    default: return "unknown status";
  }}
}}

#ifdef __cplusplus
}}
#endif

#endif
"#
    )
}
