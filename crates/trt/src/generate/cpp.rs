//! The C++ enumerations and classes.

use super::{NOTICE, defines, functions_of, shown};
use crate::enums::{ENUMS, Enum};
use crate::table::{self, Class, Function, Parameter, Type};

/// A name's namespace, and the rest of it.
fn place(name: &str) -> (&str, &str) {
    name.rsplit_once("::").unwrap_or(("nvinfer1", name))
}

/// Definitions, each in its namespace.
fn in_namespaces(items: impl Iterator<Item = (&'static str, String)>) -> String {
    let items: Vec<_> = items.collect();
    let group = |namespace: &str| {
        let text: String =
            items.iter().filter(|item| place(item.0).0 == namespace).map(|item| item.1.as_str()).collect();
        format!("\nnamespace {namespace} {{\n{text}\n}}  // namespace {namespace}\n")
    };
    group("nvinfer1") + &group("nvonnxparser")
}

fn enumeration(choices: &Enum) -> String {
    let name = place(choices.cpp_name()).1;
    let members: String = choices.members().map(|(member, number)| format!("    k{member} = {number},\n")).collect();
    let count = choices.members().map(|member| member.1 + 1).max().unwrap_or_default();
    format!(
        "\nenum class {name} : int32_t {{\n{members}}};\ntemplate <>\nconstexpr int32_t EnumMax<{name}>() noexcept {{ return {count}; }}\n"
    )
}

pub fn cpp_enums() -> String {
    let own = ENUMS.iter().filter(|choices| choices.cpp_name() != "-");
    let template = "\ntemplate <class Enum>\nconstexpr int32_t EnumMax() noexcept;\n";
    let templates = ["nvinfer1::", "nvonnxparser::"].map(|namespace| (namespace, template.to_owned()));
    let enums =
        in_namespaces(templates.into_iter().chain(own.map(|choices| (choices.cpp_name(), enumeration(choices)))));
    format!("// {NOTICE}\n#pragma once\n\n#include <cstdint>\n{enums}")
}

fn qualified(name: &str) -> String {
    let (namespace, name) = place(name);
    format!("{namespace}::{name}")
}

fn class_name(name: &'static str) -> String {
    qualified(table::classes().find(|class| class.name() == name).map_or(name, Class::cpp_name))
}

/// The type of a value that is passed whole.
fn type_name(ty: Type) -> String {
    match ty {
        Type::Unit => "void".into(),
        Type::Bool => "bool".into(),
        Type::Int(name) | Type::Float(name) => name.into(),
        Type::Number => "double".into(),
        Type::Text => "char const*".into(),
        Type::Enum(choices) => qualified(choices.cpp_name()),
        Type::Dims => "Dims".into(),
        Type::Permutation => "Permutation".into(),
        Type::Weights => "Weights".into(),
        Type::Bytes => "IHostMemory*".into(),
        Type::Callback("Opaque") => "void*".into(),
        Type::Object(name) | Type::Callback(name) => class_name(name) + "*",
        Type::Ints | Type::Floats | Type::Texts | Type::Tensors | Type::List => panic!("C++ has no type for a list"),
    }
}

/// A parameter's declaration, and the argument that passes it on. `integers` is the type of a list of those.
fn parameter(parameter: &Parameter, integers: &str) -> (String, String) {
    let name = parameter.name;
    let array = |element: &str, count: &str| {
        (format!("{element} const* {name}, {count} {name}_count"), format!("{{{name}, {name}_count}}"))
    };
    let declaration = match parameter.ty {
        Type::Bytes => return array("void", "size_t"),
        Type::Floats => return array("float", "int32_t"),
        Type::Texts => return array("char const*", "int32_t"),
        Type::Tensors => return array("ITensor*", "int32_t"),
        Type::Ints => return array(integers, "int64_t"),
        Type::Object(class) if parameter.is_nullable && parameter.default.is_none() => class_name(class) + " const*",
        Type::Object(class) => return (format!("{} const& {name}", class_name(class)), format!("&{name}")),
        Type::Int("void*") => "void const*".into(),
        Type::Dims | Type::Permutation | Type::Weights => type_name(parameter.ty) + " const&",
        other => type_name(other),
    };
    (format!("{declaration} {name}"), name.into())
}

/// One overload, which takes the first `count` parameters.
fn method(function: &Function, name: &str, count: usize) -> String {
    let integers = if name == "setShapeValues" { "int32_t" } else { "int64_t" };
    let (mut declarations, arguments): (Vec<_>, Vec<_>) =
        shown(function)[..count].iter().map(|own| parameter(own, integers)).unzip();
    let call = format!("call({:?}, {{{}}})", function.key, arguments.join(", "));
    let result = &function.result;
    let has_other_form = function.cpp_names.contains(&format!("{name}Nd"));
    let (returned, body) = match result.ty {
        Type::Unit => ("void".into(), format!("{call};")),
        Type::Texts | Type::Floats => {
            let element = if matches!(result.ty, Type::Texts) { "char const*" } else { "float" };
            declarations.push(format!("int32_t room, {element}* values"));
            ("int32_t".into(), format!("return {call}.list(room, values);"))
        }
        Type::Dims if has_other_form => ("DimsHW".into(), format!("return {call}.as<DimsHW>();")),
        Type::Dims if result.is_reference => {
            let key = arguments.first().map_or("0", String::as_str);
            ("Dims const&".into(), format!("return keep({key}, {call}.as<Dims>());"))
        }
        Type::Object(class) | Type::Callback(class) if result.is_reference => {
            (class_name(class) + "&", format!("return *{call}.as<{}>();", type_name(result.ty)))
        }
        ty => (type_name(ty), format!("return {call}.as<{}>();", type_name(ty))),
    };
    let mark = if function.member.is_refused { "  // Fails by name." } else { "" };
    format!("    {returned} {name}({}) const {{ {body} }}{mark}\n", declarations.join(", "))
}

fn class(class: &Class, hand_written: &str) -> String {
    let name = place(class.cpp_name()).1;
    let extras = format!("{name}Extras");
    let base = match class.base {
        _ if defines(hand_written, &extras) => format!("nvinfer1::detail::{extras}"),
        Some(base) => base.into(),
        None => "nvinfer1::detail::Handle".into(),
    };
    let mut text = format!("\nclass {name} : public {base} {{\npublic:\n");
    for function in functions_of(class.name()) {
        let parameters = shown(function);
        let needed = parameters.iter().rposition(|parameter| parameter.default.is_none()).map_or(0, |last| last + 1);
        for name in &function.cpp_names {
            text.extend((needed..=parameters.len()).map(|count| method(function, name, count)));
        }
    }
    let text = text + "};\n";
    if place(class.cpp_name()).0 == "nvinfer1" { text.replace("nvinfer1::", "") } else { text }
}

fn classes() -> impl Iterator<Item = &'static Class> {
    table::classes().filter(|class| class.cpp_name() != "-")
}

/// The classes' declarations, and their definitions.
pub fn cpp_classes(hand_written: &str) -> [String; 2] {
    let declarations =
        in_namespaces(classes().map(|own| (own.cpp_name(), format!("\nclass {};", place(own.cpp_name()).1))));
    let definitions = in_namespaces(classes().map(|own| (own.cpp_name(), class(own, hand_written))));
    let maker = |own: &Class| format!("    if (name == {:?}) return new {};\n", own.name(), qualified(own.cpp_name()));
    let makers: String = classes().map(maker).collect();
    let factory = format!(
        "inline nvinfer1::detail::Handle* nvinfer1::detail::makeHandle(std::string const& name) {{\n{makers}    return new Handle;\n}}\n"
    );
    [
        format!("// {NOTICE}\n#pragma once\n{declarations}"),
        format!("// {NOTICE}\n#pragma once\n{definitions}\n{factory}"),
    ]
}
