//! The table of TensorRT's classes and their members, and calls into it.

mod signature;

use std::collections::HashMap;
use std::sync::LazyLock;

pub(crate) use signature::ADDRESS;
use signature::Signature;
pub use signature::{Parameter, Type};
use tensorkiln::{Error, Result};
use tk_ir::ensure;

use crate::network::LayerKind;
use crate::object::{Common, With};
use crate::value::ok;
use crate::{Object, Value, builder, layers, network, parser, plugins, refit, root, run};

pub(crate) type Action = fn(&Call) -> Result<Value>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Method,
    Getter,
    Setter,
}

/// One line of the table. [`signature`] explains its notation.
#[derive(Clone, Copy)]
pub(crate) struct Member {
    text: &'static str,
    is_method: bool,
    action: Action,
    setter: Option<Action>,
    /// The class that has it, if not the one that lists it. It then returns one of the latter.
    owner: Option<&'static str>,
    is_slow: bool,
    raises: bool,
    /// Only versions 7 and 8 have it, and programs tell versions apart by that.
    pub is_old: bool,
    pub is_refused: bool,
    /// For actions that several members share: a reason, a name or a role.
    pub note: &'static str,
    /// For a layer's member: the input that it stands for.
    pub input: Option<usize>,
}

pub(crate) const fn method(text: &'static str, action: Action) -> Member {
    Member {
        text,
        is_method: true,
        action,
        setter: None,
        owner: None,
        is_slow: false,
        raises: false,
        is_old: false,
        is_refused: false,
        note: "",
        input: None,
    }
}

pub(crate) const fn getter(text: &'static str, action: Action) -> Member {
    Member { is_method: false, ..method(text, action) }
}

/// A property that always has its default.
pub(crate) const fn constant(text: &'static str) -> Member {
    getter(text, |call| Ok(call.default()))
}

/// The setter's parameter is `value`.
pub(crate) const fn property(text: &'static str, get: Action, set: Action) -> Member {
    getter(text, get).set_by(set)
}

/// A property that is kept for whoever acts on it, or that asks for what always holds.
pub(crate) const fn setting(text: &'static str) -> Member {
    property(text, |call| Ok(call.stored()), |call| call.store())
}

/// A setting that means nothing here. Any value but its default draws a warning.
pub(crate) const fn idle(text: &'static str, why: &'static str) -> Member {
    setting(text).noting(why).set_by(|call| {
        if !call.arg("value").equals(&call.default()) {
            call.no_effect(call.note());
        }
        call.store()
    })
}

/// A method that means nothing here, and says so.
pub(crate) const fn idle_method(text: &'static str, why: &'static str) -> Member {
    let action: Action = |call| {
        call.no_effect(call.note());
        ok(matches!(call.function.result.ty, Type::Bool).then_some(true))
    };
    method(text, action).noting(why)
}

/// A method that fails by name.
pub(crate) const fn refused(text: &'static str, why: &'static str) -> Member {
    Member { is_refused: true, ..method(text, |call| Err(unsupported!("{}", call.note()))).noting(why) }
}

/// `set_`, `clear_` or `get_` for one bit, the parameter `flag`, of the setting `mask`.
pub(crate) const fn flag(text: &'static str, mask: &'static str) -> Member {
    let action: Action = |call| {
        let number = call.int("flag");
        ensure!((0..63).contains(&number), "{number} is not a flag");
        let mask = call.common().setting(call.note()).int();
        match call.function.name.split('_').next() {
            Some("get") => return ok(mask >> number & 1 == 1),
            Some("set") => call.common().set(call.note(), mask | 1 << number),
            _ => call.common().set(call.note(), mask & !(1 << number)),
        }
        ok(true)
    };
    method(text, action).noting(mask)
}

pub(crate) const ERROR_RECORDER: Member = setting("error_recorder: IErrorRecorder?");
pub(crate) const LOGGER: Member = getter("logger: ILogger", |call| Ok(call.common().logger.clone()));
pub(crate) const MAX_THREADS: Member = property(
    "max_threads: i32",
    |_| ok(std::thread::available_parallelism().map_or(1, usize::from)),
    |call| ok(call.no_effect("every core is used")),
);

impl Member {
    /// It may take long or wait, so other threads should be let run.
    pub const fn slow(self) -> Self {
        Self { is_slow: true, ..self }
    }

    /// In a language with exceptions, a failure is one.
    pub const fn raising(self) -> Self {
        Self { raises: true, ..self }
    }

    pub const fn old(self) -> Self {
        Self { is_old: true, ..self }
    }

    pub const fn of(self, owner: &'static str) -> Self {
        Self { owner: Some(owner), ..self }
    }

    pub const fn noting(self, note: &'static str) -> Self {
        Self { note, ..self }
    }

    pub const fn at_input(self, input: usize) -> Self {
        Self { input: Some(input), ..self }
    }

    pub const fn got_by(self, action: Action) -> Self {
        Self { action, ..self }
    }

    pub const fn set_by(self, setter: Action) -> Self {
        Self { setter: Some(setter), ..self }
    }

    pub const fn read_only(self) -> Self {
        Self { setter: None, ..self }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Class {
    /// The name in Python and, after a bar, in C++ if that differs. A dash there leaves it to hand-written code.
    names: &'static str,
    pub base: Option<&'static str>,
    members: &'static [Member],
    /// Members that other classes have too.
    shared: &'static [&'static [Member]],
    pub layer: Option<LayerKind>,
}

pub(crate) const fn class(names: &'static str, members: &'static [Member]) -> Class {
    Class { names, base: None, members, shared: &[], layer: None }
}

impl Class {
    pub const fn under(self, base: &'static str) -> Self {
        Self { base: Some(base), ..self }
    }

    pub const fn sharing(self, shared: &'static [&'static [Member]]) -> Self {
        Self { shared, ..self }
    }

    pub const fn as_layer(self, kind: LayerKind) -> Self {
        Self { layer: Some(kind), ..self }
    }

    pub fn name(&self) -> &'static str {
        self.names.split('|').next().unwrap_or_default()
    }

    pub fn cpp_name(&self) -> &'static str {
        self.names.rsplit('|').next().unwrap_or_default()
    }
}

/// A base comes before the classes under it.
pub(crate) fn classes() -> impl Iterator<Item = &'static Class> {
    let others = [root::CLASSES, builder::CLASSES, run::CLASSES, refit::CLASSES, parser::CLASSES, plugins::CLASSES];
    [network::CLASSES].into_iter().chain(layers::GROUPS.iter().copied()).chain(others).flatten()
}

/// A method, or one direction of a property.
pub struct Function {
    /// `Class.name`, with `=` after it for a setter. Compiled programs hold these, so none ever changes.
    pub key: String,
    pub role: Role,
    /// Those that a front passes come first.
    pub parameters: Vec<Parameter>,
    pub result: Parameter,
    pub(crate) name: &'static str,
    pub(crate) owner: &'static str,
    pub(crate) python_names: Vec<&'static str>,
    pub(crate) cpp_names: Vec<String>,
    pub(crate) member: &'static Member,
    /// The class whose list has it.
    pub(crate) listed_in: &'static Class,
    /// A property's.
    default: Value,
    action: Action,
}

fn functions_of(listed_in: &'static Class, member: &'static Member) -> impl Iterator<Item = Function> {
    let getter = if member.is_method { Role::Method } else { Role::Getter };
    let roles = [Some((getter, member.action)), member.setter.map(|setter| (Role::Setter, setter))];
    roles.into_iter().flatten().map(move |(role, action)| {
        let Signature { name, python_names, mut cpp_names, mut parameters, mut result } =
            Signature::parse(member.text, member.is_method);
        let owner = member.owner.unwrap_or(listed_in.name());
        let default = result.default.take().unwrap_or_default();
        if member.owner.is_some() && matches!(result.ty, Type::Unit) {
            result.ty = Type::Object(listed_in.name());
        }
        if role == Role::Setter {
            parameters.push(std::mem::replace(&mut result, Parameter::typed("value", "bool")));
        }
        // C++ names that are given in full start with a small letter.
        for name in cpp_names.iter_mut().filter(|name| name.starts_with(char::is_uppercase)) {
            name.insert_str(0, if role == Role::Setter { "set" } else { "get" });
        }
        let key = format!("{owner}.{name}{}", if role == Role::Setter { "=" } else { "" });
        Function {
            key,
            role,
            parameters,
            result,
            name,
            owner,
            python_names,
            cpp_names,
            member,
            listed_in,
            default,
            action,
        }
    })
}

pub(crate) static FUNCTIONS: LazyLock<Vec<Function>> = LazyLock::new(|| {
    let members = |class: &'static Class| class.shared.iter().copied().flatten().chain(class.members);
    classes().flat_map(|class| members(class).flat_map(move |member| functions_of(class, member))).collect()
});

pub fn find(key: &str) -> Result<&'static Function> {
    static BY_KEY: LazyLock<HashMap<&str, &Function>> =
        LazyLock::new(|| FUNCTIONS.iter().map(|function| (function.key.as_str(), function)).collect());
    BY_KEY.get(key).copied().ok_or_else(|| unsupported!("{key}: this library is older than the program's headers"))
}

/// The getter of a class's property.
pub(crate) fn property_of(class: &'static str, name: &'static str) -> Option<&'static Function> {
    static GETTERS: LazyLock<HashMap<(&str, &str), &Function>> = LazyLock::new(|| {
        let getters = FUNCTIONS.iter().filter(|function| function.role == Role::Getter);
        getters.map(|function| ((function.owner, function.name), function)).collect()
    });
    GETTERS.get(&(class, name)).copied()
}

pub(crate) fn default_of(class: &'static str, name: &'static str) -> Value {
    property_of(class, name).map_or(Value::None, |getter| getter.default.clone())
}

impl Function {
    pub fn is_slow(&self) -> bool {
        self.member.is_slow
    }

    pub fn raises(&self) -> bool {
        self.member.raises
    }

    /// Takes arguments of the parameters' types, of which those with defaults may be left out.
    pub fn call(&'static self, this: &Object, mut arguments: Vec<Value>) -> Result<Value> {
        ensure!(arguments.len() <= self.parameters.len(), "it takes {} arguments", self.parameters.len());
        arguments.resize(self.parameters.len(), Value::None);
        for (argument, parameter) in arguments.iter_mut().zip(&self.parameters) {
            let given = std::mem::take(argument);
            *argument =
                if given.is_none() { parameter.default.clone().unwrap_or_default() } else { parameter.ty.adopt(given) };
            ensure!(parameter.may_be_none() || !argument.is_none(), "its argument {:?} is null", parameter.name);
        }
        let result = (self.action)(&Call { function: self, this, arguments })?;
        Ok(if self.role == Role::Setter { Value::Bool(true) } else { self.result.ty.adopt(result) })
    }

    /// Fails in TensorRT's way: it logs the cause, and gives the value that stands for a failure.
    pub fn fail(&self, this: &Object, error: &Error) -> Value {
        // A function that makes a first object has only the logger that it was given, and tells that itself.
        if !this.common().logger.is_none() || self.owner != "tensorrt" {
            this.common().report(&format!("{}.{}", self.owner, self.name.trim_start_matches('_')), error);
        }
        self.result.ty.failure()
    }
}

pub(crate) struct Call<'a> {
    pub function: &'static Function,
    pub this: &'a Object,
    arguments: Vec<Value>,
}

impl Call<'_> {
    pub fn arguments(&self) -> impl Iterator<Item = (&'static Parameter, &Value)> {
        self.function.parameters.iter().zip(&self.arguments)
    }

    pub fn find(&self, name: &str) -> Option<&Value> {
        self.arguments().find(|(parameter, _)| parameter.name == name).map(|(_, value)| value)
    }

    /// # Panics
    /// If there is no such parameter, which is a mistake in the table.
    pub fn arg(&self, name: &str) -> &Value {
        self.find(name).unwrap_or_else(|| panic!("{} has no parameter {name}", self.function.key))
    }

    pub fn int(&self, name: &str) -> i64 {
        self.arg(name).int()
    }

    /// A negative one is past the end of any list.
    pub fn index(&self, name: &str) -> usize {
        self.int(name) as usize
    }

    pub fn text(&self, name: &str) -> &str {
        self.arg(name).text()
    }

    pub fn object(&self, name: &str) -> Result<&Object> {
        self.arg(name).object()
    }

    pub fn state<T: 'static>(&self) -> Result<&With<T>> {
        self.this.state()
    }

    pub fn common(&self) -> &Common {
        self.this.common()
    }

    pub fn note(&self) -> &'static str {
        self.function.member.note
    }

    pub fn default(&self) -> Value {
        self.function.default.clone()
    }

    /// The present value of this property.
    pub fn stored(&self) -> Value {
        self.common().stored(self.this.part, self.function.name).unwrap_or_else(|| self.default())
    }

    pub fn store(&self) -> Result<Value> {
        ok(self.common().store(self.this.part, self.function.name, self.arg("value").clone()))
    }

    pub fn no_effect(&self, why: &str) {
        self.common().no_effect(self.function.key.trim_end_matches('='), why);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_are_unique_and_types_exist() {
        for function in FUNCTIONS.iter() {
            assert!(std::ptr::eq(find(&function.key).unwrap(), function), "{} is listed twice", function.key);
            for parameter in function.parameters.iter().chain([&function.result]) {
                if let Type::Object(name) = parameter.ty {
                    assert!(classes().any(|class| class.name() == name), "{}: what is {name}?", function.key);
                }
            }
        }
    }
}
