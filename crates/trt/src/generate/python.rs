//! The Python enumerations and classes.

use super::{NOTICE, defines, functions_of, shown};
use crate::Value;
use crate::enums::{ENUMS, Enum};
use crate::table::{self, Class, Function, Parameter, Role, Type};

fn exports<'a>(names: impl Iterator<Item = &'a str>) -> String {
    format!("__all__ = [\n{}]\n", names.map(|name| format!("    {name:?},\n")).collect::<String>())
}

pub fn python_enums() -> String {
    let enumeration = |choices: &Enum| {
        let members: String = choices.members().map(|(member, number)| format!("    {member} = {number}\n")).collect();
        let base = if choices.name() == "DataType" { "SizedEnum" } else { "Enum" };
        format!("\n\nclass {}({base}):\n{members}", choices.name())
    };
    let enums: String = ENUMS.iter().map(enumeration).collect();
    let exports = exports(ENUMS.iter().map(Enum::name));
    format!("\"\"\"{NOTICE}\"\"\"\n\nfrom .._enum_bases import Enum, SizedEnum\n\n{exports}{enums}")
}

fn annotation(parameter: &Parameter, is_result: bool) -> String {
    let name = match parameter.ty {
        Type::Unit => return "None".into(),
        Type::Bool => return "bool".into(),
        Type::Int("cudaStream_t" | "cudaEvent_t" | "void*") if !is_result => return "Any".into(),
        Type::Int(_) if parameter.name == "binding" => return "int | str".into(),
        Type::Int(_) if is_result => return "int".into(),
        Type::Int(_) => "int".into(),
        Type::Float(_) | Type::Number => "float".into(),
        Type::Text if is_result => "str".into(),
        Type::Enum(choices) => format!("enums.{}", choices.name()),
        Type::Dims if is_result => "Dims".into(),
        Type::Object(class) => class.into(),
        _ => return "Any".into(),
    };
    // A result is `None` only after a failure, so it may be used without a test.
    if is_result {
        format!("{name} | Any")
    } else if parameter.is_nullable {
        format!("{name} | None")
    } else {
        name
    }
}

fn literal(value: &Value) -> String {
    match value {
        Value::Bool(value) => if *value { "True" } else { "False" }.into(),
        Value::Int(value) => value.to_string(),
        Value::Enum(choices, _) => format!("enums.{}.{}", choices.name(), value.choice()),
        _ => "None".into(),
    }
}

fn function(function: &Function, name: &str) -> String {
    let parameters = shown(function);
    let declare = |parameter: &&Parameter| {
        let default = parameter.default.as_ref().map(|value| format!(" = {}", literal(value))).unwrap_or_default();
        format!(", {}: {}{default}", parameter.name, annotation(parameter, false))
    };
    let pass = |parameter: &&Parameter| match parameter.name {
        "binding" => ", self._binding(binding)".into(),
        name => format!(", {name}"),
    };
    let declarations: String = parameters.iter().map(declare).collect();
    let call = format!("call(self._handle, {:?}{})", function.key, parameters.iter().map(pass).collect::<String>());
    let result = annotation(&function.result, true);
    let mark = if function.member.is_refused { "        \"\"\"Fails by name.\"\"\"\n" } else { "" };
    match function.role {
        Role::Method => format!("\n    def {name}(self{declarations}) -> {result}:\n{mark}        return {call}\n"),
        Role::Getter => format!("\n    @property\n    def {name}(self) -> {result}:\n        return {call}\n"),
        Role::Setter => format!("\n    @{name}.setter\n    def {name}(self{declarations}) -> None:\n        {call}\n"),
    }
}

fn class(class: &Class, hand_written: &str) -> String {
    let name = class.name();
    let base =
        if defines(hand_written, name) { format!("_extras.{name}") } else { class.base.unwrap_or("Handle").into() };
    let mut body = String::new();
    let old = functions_of(name).filter(|own| own.member.is_old).flat_map(|own| &own.python_names);
    let old: String = old.map(|name| format!("        {name:?},\n")).collect();
    if !old.is_empty() {
        body = format!("\n    _OLD_NAMES = (\n{old}    )\n");
    }
    // A property's setter follows its getter.
    let functions: Vec<_> = functions_of(name).collect();
    for group in functions.chunk_by(|_, next| next.role == Role::Setter) {
        for name in &group[0].python_names {
            body.extend(group.iter().map(|own| function(own, name)));
        }
    }
    format!("\n\nclass {name}({base}):{}", if body.is_empty() { "\n    pass\n" } else { &body })
}

pub fn python_classes(hand_written: &str) -> String {
    let classes = || table::classes().filter(|class| class.name() != "tensorrt");
    let definitions: String = classes().map(|own| class(own, hand_written)).collect();
    let exports = exports(classes().map(Class::name).filter(|name| *name != "PluginInstance"));
    format!(
        "\"\"\"{NOTICE}\"\"\"\n\n# mypy: disable-error-code=\"no-any-return\"\n\nfrom __future__ import annotations\n\n\
         from typing import Any\n\nfrom .. import _extras\nfrom .._basics import Dims\nfrom .._forward import Handle, call\n\
         from . import enums\n\n{exports}{definitions}"
    )
}
