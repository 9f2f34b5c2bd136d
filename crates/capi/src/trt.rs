//! The calls of TensorRT's API, for the C++ headers. `tk_trt` has the table that gives each its meaning.

use std::any::Any;
use std::collections::BTreeMap;
use std::ffi::{c_char, c_void};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use api::Result;
use api::plugin::PluginOp;
use api::plugin::foreign::{ForeignPlugin, c_text};
use tk_trt::table::{self, Type};
use tk_trt::{Callback, Front, Host, Object, Value, Weights};

use crate::{Array, Text, boxed, guarded, invalid, lend};

/// An argument or a result, of a type that both sides know. Integers, booleans and enumerators are in `number`, and
/// floats in `real`. Text, lists and weights are `count` elements at `data`, and the weights' type is in `number`. One
/// of the program's objects is `data` with its `relay`, and one of the library's is `object`.
#[repr(C)]
#[derive(Clone, Copy)]
struct TrtValue {
    is_none: bool,
    number: i64,
    real: f64,
    data: *const c_void,
    count: usize,
    object: *mut Object,
    /// Calls one of the object's methods. It returns false if that threw.
    relay: Option<
        extern "C" fn(
            user: *mut c_void,
            method: *const c_char,
            arguments: *const TrtValue,
            result: *mut TrtValue,
        ) -> bool,
    >,
}

const NONE: TrtValue = TrtValue {
    is_none: true,
    number: 0,
    real: 0.0,
    data: std::ptr::null(),
    count: 0,
    object: std::ptr::null_mut(),
    relay: None,
};

/// What the pointers of a result point to.
#[derive(Default)]
struct TrtStorage(Vec<Box<dyn Any>>);

impl TrtStorage {
    fn keep<T: 'static>(&mut self, values: Vec<T>) -> TrtValue {
        let value = TrtValue { is_none: false, data: values.as_ptr().cast(), count: values.len(), ..NONE };
        self.0.push(Box::new(values));
        value
    }

    /// An object that the program has met is its wrapper, in `data`. Any other is the program's to wrap.
    fn encode(&mut self, value: Value) -> TrtValue {
        let some = TrtValue { is_none: false, number: value.int(), real: value.float(), ..NONE };
        match value {
            Value::None => NONE,
            Value::Bool(_) | Value::Int(_) | Value::Float(_) | Value::Enum(..) => some,
            Value::Text(text) => self.keep(c_text(&text).into_bytes_with_nul()),
            Value::Ints(values) => self.keep(values),
            Value::List(values) => {
                let values = values.into_iter().map(|value| self.encode(value)).collect();
                self.keep::<TrtValue>(values)
            }
            Value::Weights(weights) => {
                TrtValue { number: weights.data_type(), data: weights.address() as _, count: weights.count(), ..some }
            }
            Value::Bytes(bytes) => {
                let value = TrtValue { data: bytes.as_ptr().cast(), count: bytes.len(), ..some };
                self.0.push(Box::new(bytes));
                value
            }
            Value::Object(object) => match wrappers().get(&object.identity()) {
                Some(wrapper) => TrtValue { data: wrapper.address as _, ..some },
                None => TrtValue { object: Box::into_raw(object.into()), ..some },
            },
            Value::Callback(callback) => {
                let own = (&*callback as &dyn Any).downcast_ref::<UsersObject>();
                TrtValue { data: own.map_or(0, |own| own.address) as _, ..some }
            }
        }
    }
}

impl TrtValue {
    fn items<T>(&self) -> Result<&[T]> {
        if self.count == 0 {
            return Ok(&[]);
        }
        tk_ir::ensure!(
            !self.data.is_null() && self.count <= isize::MAX as usize / size_of::<T>(),
            "an array is null, or its length negative"
        );
        // SAFETY: the header requires this many elements of the parameter's type.
        Ok(unsafe { std::slice::from_raw_parts(self.data.cast(), self.count) })
    }

    fn decode(&self, ty: Type) -> Result<Value> {
        let text = |text: *const c_char| Text(text).optional().map(Value::from);
        // SAFETY: the header requires an object that has not been freed.
        let object = |object: *mut Object| unsafe { object.as_ref() }.cloned().into();
        Ok(match ty {
            _ if self.is_none => Value::None,
            Type::Unit | Type::List => Value::None,
            Type::Bool | Type::Int(_) | Type::Enum(_) => Value::Int(self.number),
            Type::Float(_) | Type::Number => Value::Float(self.real),
            Type::Text => text(self.data.cast())?,
            Type::Dims | Type::Permutation | Type::Ints => Value::Ints(self.items()?.into()),
            Type::Floats => Value::List(self.items::<f32>()?.iter().map(|&value| f64::from(value).into()).collect()),
            Type::Texts => Value::List(self.items()?.iter().copied().map(text).collect::<Result<_>>()?),
            Type::Tensors => Value::List(self.items::<i64>()?.iter().map(|&address| object(address as _)).collect()),
            // SAFETY: the header passes on TensorRT's rules for the program's arrays.
            Type::Weights => unsafe { Weights::borrowed(self.number, self.data as usize, self.count, None) }?.into(),
            // SAFETY: as above.
            Type::Bytes => unsafe { Weights::buffer(self.data as usize, self.count, None) }.into(),
            Type::Object(_) => object(self.object),
            Type::Callback(_) if self.data.is_null() => Value::None,
            Type::Callback(_) => {
                let own = UsersObject { address: self.data as usize, relay: self.relay };
                own.call("_retain", &[], Type::Unit)?;
                Value::Callback(Arc::new(own))
            }
        })
    }
}

/// It is told when the library starts and stops holding it.
struct UsersObject {
    address: usize,
    relay: Option<extern "C" fn(*mut c_void, *const c_char, *const TrtValue, *mut TrtValue) -> bool>,
}

impl Callback for UsersObject {
    fn call(&self, method: &str, arguments: &[Value], ty: Type) -> Result<Value> {
        let Some(relay) = self.relay else { return Ok(Value::None) };
        let mut storage = TrtStorage::default();
        let arguments: Vec<TrtValue> = arguments.iter().map(|argument| storage.encode(argument.clone())).collect();
        let mut result = NONE;
        if !relay(self.address as _, c_text(method).as_ptr(), arguments.as_ptr(), &mut result) {
            return Err(invalid(format!("the program's {method} threw an exception")));
        }
        result.decode(ty)
    }
}

impl Drop for UsersObject {
    fn drop(&mut self) {
        let _ = self.call("_release", &[], Type::Unit);
    }
}

/// The program's stand-in for one of the library's objects.
struct Wrapper {
    address: usize,
    destroy: extern "C" fn(wrapper: *mut c_void),
}

fn wrappers() -> MutexGuard<'static, BTreeMap<(usize, &'static str, usize), Wrapper>> {
    static WRAPPERS: Mutex<BTreeMap<(usize, &str, usize), Wrapper>> = Mutex::new(BTreeMap::new());
    WRAPPERS.lock().unwrap_or_else(PoisonError::into_inner)
}

struct Cpp;

impl Host for Cpp {}

/// The object whose methods make the first others, for a program that is told this version of TensorRT.
#[unsafe(no_mangle)]
extern "C" fn tk_trt_root(major_version: u32, is_version_chosen: bool) -> Option<Box<Object>> {
    guarded(|| boxed(tk_trt::root(Front { major_version, is_version_chosen, host: &Cpp })))
}

/// Calls a function of the table, such as "ITensor.name=". A failure is logged, and gives the result that stands for
/// one. What the result points to lasts until `tk_trt_release` is given the return value, which may be NULL.
#[unsafe(no_mangle)]
extern "C" fn tk_trt_call(
    object: &Object,
    key: Text,
    arguments: *const TrtValue,
    count: usize,
    result: &mut TrtValue,
) -> Option<Box<TrtStorage>> {
    *result = NONE;
    guarded(|| {
        let function = table::find(key.get()?).inspect_err(|error| eprintln!("tensorkiln: {error}"))?;
        let arguments = Array(arguments);
        let decoded = arguments
            .get(count)?
            .iter()
            .zip(&function.parameters)
            .map(|(argument, parameter)| argument.decode(parameter.ty));
        let value = decoded.collect::<Result<_>>().and_then(|arguments| function.call(object, arguments));
        let mut storage = TrtStorage::default();
        *result = storage.encode(value.unwrap_or_else(|error| function.fail(object, &error)));
        Ok((!storage.0.is_empty()).then(|| storage.into()))
    })
}

#[unsafe(no_mangle)]
extern "C" fn tk_trt_release(storage: Option<Box<TrtStorage>>) {
    guarded(|| crate::free(storage))
}

/// The name of the object's class in the table.
#[unsafe(no_mangle)]
extern "C" fn tk_trt_class(object: &Object) -> *const c_char {
    guarded(|| Ok(lend(object.class())))
}

/// Later results give `wrapper` for this object. If the object is a part of another, such as a network's layer, the
/// wrapper is destroyed when that whole is freed.
#[unsafe(no_mangle)]
extern "C" fn tk_trt_wrap(object: &Object, wrapper: *mut c_void, destroy: extern "C" fn(wrapper: *mut c_void)) {
    wrappers().insert(object.identity(), Wrapper { address: wrapper as usize, destroy });
}

#[unsafe(no_mangle)]
extern "C" fn tk_trt_free(object: Option<Box<Object>>) {
    guarded(|| {
        let Some(object) = object else { return Ok(()) };
        let (whole, ..) = object.identity();
        wrappers().remove(&object.identity());
        if object.is_whole() {
            let parts: Vec<_> = wrappers()
                .range((whole, "", 0)..(whole + 1, "", 0))
                .map(|(_, part)| (part.destroy, part.address))
                .collect();
            parts.into_iter().for_each(|(destroy, address)| destroy(address as _));
        }
        Ok(())
    })
}

/// Takes the plugin over, and gives what a network adds it by.
#[unsafe(no_mangle)]
extern "C" fn tk_trt_plugin(root: &Object, name: Text, version: Text, plugin: ForeignPlugin) -> Option<Box<Object>> {
    guarded(|| {
        let is_per_item = plugin.per_item;
        let op = PluginOp::new(name.get()?, version.get()?, plugin.output_count, Box::new(plugin));
        boxed(tk_trt::plugin_instance(root, op, is_per_item))
    })
}
