//! The notation of the table's members.
//!
//! A method is `names(parameter: type = default, ...) -> type`, and a property is `names: type = default`.
//!
//! `names` are those in Python, separated by commas, and then after a bar those in C++. Without a bar C++ has the same
//! in camel case, and a dash stands for none. C++ puts `get` and `set` before the name of a property that can be
//! written. A name that starts with an underscore is for the fronts' hand-written code.

use crate::Value;
use crate::enums::{self, Enum};

#[derive(Clone, Copy)]
pub enum Type {
    Unit,
    Bool,
    /// With its name in C++. Addresses, streams and events are integers too.
    Int(&'static str),
    Float(&'static str),
    /// A float or an integer, which stays one.
    Number,
    Text,
    Enum(&'static Enum),
    Dims,
    Permutation,
    Ints,
    Floats,
    Texts,
    Tensors,
    /// Values of any kinds, as a result.
    List,
    Weights,
    /// The caller's memory as an argument, and an `IHostMemory` as a result.
    Bytes,
    Object(&'static str),
    Callback(&'static str),
}

/// The classes that users derive from.
const CALLBACKS: &str = "IAlgorithmSelector IDebugListener IErrorRecorder IGpuAllocator IInt8Calibrator ILogger \
                         IOutputAllocator IPluginResource IPluginV2 IPluginV3 IProfiler IProgressMonitor Opaque";

pub(crate) const ADDRESS: Type = Type::Int("void*");

impl Type {
    fn parse(name: &'static str) -> Self {
        match name {
            "" => Self::Unit,
            "bool" => Self::Bool,
            "i32" => Self::Int("int32_t"),
            "u32" => Self::Int("uint32_t"),
            "i64" => Self::Int("int64_t"),
            "size" => Self::Int("size_t"),
            "address" => ADDRESS,
            "stream" => Self::Int("cudaStream_t"),
            "event" => Self::Int("cudaEvent_t"),
            "f32" => Self::Float("float"),
            "number" => Self::Number,
            "text" => Self::Text,
            "dims" => Self::Dims,
            "permutation" => Self::Permutation,
            "ints" => Self::Ints,
            "floats" => Self::Floats,
            "texts" => Self::Texts,
            "tensors" => Self::Tensors,
            "list" => Self::List,
            "weights" => Self::Weights,
            "bytes" => Self::Bytes,
            _ if CALLBACKS.split_whitespace().any(|callback| callback == name) => Self::Callback(name),
            _ => enums::find(name).map_or(Self::Object(name), Self::Enum),
        }
    }

    fn literal(self, text: &str) -> Value {
        match (self, text) {
            (_, "none") => Value::None,
            (Self::Bool, _) => Value::Bool(text == "true"),
            (Self::Int(_), _) => Value::Int(text.parse().expect("a default is an integer")),
            (Self::Float(_) | Self::Number, _) => Value::Float(text.parse().expect("a default is a number")),
            (Self::Enum(choices), _) => Value::Enum(choices, choices.number(text)),
            (Self::Text, _) => text.trim_matches('\'').into(),
            (Self::Dims, "()") => Value::Ints(Vec::new()),
            (Self::Texts, "()") => Value::List(Vec::new()),
            _ => panic!("{text} is not a default"),
        }
    }

    /// What a function that fails returns.
    pub fn failure(self) -> Value {
        match self {
            Self::Bool => Value::Bool(false),
            Self::Int("int32_t" | "int64_t") => Value::Int(-1),
            Self::Int(_) => Value::Int(0),
            _ => Value::None,
        }
    }

    /// The value in this type's own form.
    pub(super) fn adopt(self, value: Value) -> Value {
        match (self, value) {
            (Self::Enum(choices), Value::Int(number) | Value::Enum(_, number)) => Value::Enum(choices, number),
            (Self::Bool, Value::Int(number)) => Value::Bool(number != 0),
            (_, value) => value,
        }
    }
}

/// A parameter, or a result.
#[derive(Clone)]
pub struct Parameter {
    /// One that starts with an underscore always has its default.
    pub name: &'static str,
    /// The layer's setting that it gives, which is written after an `@` if it has another name.
    pub(crate) setting: &'static str,
    pub ty: Type,
    /// Written `type?`. In C++ such an object is a pointer, and not a reference.
    pub is_nullable: bool,
    /// Written `type&`, for a result that C++ gives by reference.
    pub(crate) is_reference: bool,
    pub(crate) default: Option<Value>,
}

fn split(text: &'static str, mark: &str) -> (&'static str, Option<&'static str>) {
    text.split_once(mark).map_or((text.trim(), None), |(front, back)| (front.trim(), Some(back.trim())))
}

impl Parameter {
    pub(super) fn typed(name: &'static str, text: &'static str) -> Self {
        let (name, setting) = split(name, "@");
        let (ty_text, default) = split(text, "=");
        let ty = Type::parse(ty_text.trim_end_matches(['?', '&']));
        Self {
            name,
            setting: setting.unwrap_or(name),
            ty,
            is_nullable: ty_text.ends_with('?') || default == Some("none"),
            is_reference: ty_text.ends_with('&'),
            default: default.map(|text| ty.literal(text)),
        }
    }

    pub fn may_be_none(&self) -> bool {
        self.is_nullable || self.default.is_some() || matches!(self.ty, Type::Weights)
    }

    pub(crate) fn is_hidden(&self) -> bool {
        self.name.starts_with('_')
    }
}

pub(super) struct Signature {
    /// The first in Python, or else in C++.
    pub name: &'static str,
    pub python_names: Vec<&'static str>,
    pub cpp_names: Vec<String>,
    pub parameters: Vec<Parameter>,
    pub result: Parameter,
}

fn camel_case(name: &str, starts_upper: bool) -> String {
    let capitalized = |(position, word): (usize, &str)| match position > 0 || starts_upper {
        true => word[..1].to_uppercase() + &word[1..],
        false => word.into(),
    };
    name.split('_').enumerate().map(capitalized).collect()
}

impl Signature {
    pub fn parse(text: &'static str, is_method: bool) -> Self {
        let (names, rest) = split(text, if is_method { "(" } else { ": " });
        let rest = rest.unwrap_or_else(|| panic!("{text} lacks a type"));
        let (parameters, result) = if is_method { rest.rsplit_once(')').unwrap_or_default() } else { ("", rest) };
        let parameter = |text: &'static str| {
            let (name, ty) = split(text, ":");
            Parameter::typed(name, ty.unwrap_or_else(|| panic!("{text} lacks a type")))
        };
        let (python, cpp) = split(names, "|");
        let listed = |names: &'static str| names.split(',').filter(|name| *name != "-" && !name.starts_with('_'));
        Self {
            name: python
                .split(',')
                .chain(cpp.unwrap_or_default().split(','))
                .find(|name| *name != "-")
                .unwrap_or_default(),
            python_names: listed(python).collect(),
            cpp_names: match cpp {
                Some(names) => listed(names).map(String::from).collect(),
                None => listed(python).map(|name| camel_case(name, !is_method)).collect(),
            },
            parameters: parameters.split(',').filter(|text| !text.trim().is_empty()).map(parameter).collect(),
            result: Parameter::typed("value", result.trim().trim_start_matches("->")),
        }
    }
}
