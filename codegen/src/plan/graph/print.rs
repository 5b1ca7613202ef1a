//! A graph as text, with a line for each node that is not dead.

use std::fmt::Write;

use super::{Id, Kind, Region, View};

pub(crate) fn describe(region: &Region) -> String {
    let mut text = String::new();
    write_region(region, "", &mut text);
    text
}

/// The position that a view reads, where `i0`, `i1`, … is the position in the result.
pub(crate) fn view_text(view: &View) -> String {
    let positions: Vec<String> =
        view.iter().map(|position| position.to_text(|axis| format!("i{axis}"))).collect();
    format!("[{}]", positions.join(", "))
}

fn list(ids: &[Id]) -> String {
    ids.iter().map(|id| format!("n{}", id.0)).collect::<Vec<_>>().join(", ")
}

fn write_region(region: &Region, indent: &str, text: &mut String) {
    for id in region.ids() {
        let (node, operands) = (&region[id], list(&region[id].operands));
        let definition = match &node.kind {
            Kind::Dead => continue,
            Kind::Param(position) => format!("param {position}"),
            Kind::Scalar(value) => value.to_string(),
            Kind::Result(position) => format!("{operands}.{position}"),
            Kind::View(view) => format!("{operands}{}", view_text(view)),
            _ => format!("{}({operands})", node.name()),
        };
        let ty = if node.is_action() { String::new() } else { format!(": {}", node.type_text()) };
        let _ = writeln!(text, "{indent}n{}{ty} = {definition}", id.0);
        for (label, inner) in node.regions() {
            let _ = writeln!(text, "{indent}  {label}");
            write_region(inner, &format!("{indent}    "), text);
        }
    }
    let _ = writeln!(text, "{indent}return {}", list(&region.results));
}
