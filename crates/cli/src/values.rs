//! The grammars inside flag values: numbers, sizes, shapes and `NAME:VALUE` lists.

use std::str::FromStr;

use tensorkiln::{DType, Error, IoTensor, Result, Tensor, TensorFormat};
use tk_ir::ensure;

const QUOTES: [char; 6] = ['\'', '"', '‘', '’', '“', '”'];

/// Without the pair of quotes that encloses all of it, if there is one.
pub fn unquote(text: &str) -> &str {
    let inner = text.strip_prefix(QUOTES).and_then(|text| text.strip_suffix(QUOTES));
    inner.filter(|inner| !inner.contains(QUOTES)).unwrap_or(text)
}

pub fn number<T: FromStr>(text: &str) -> Result<T> {
    let kind = if "0.5".parse::<T>().is_ok() { "a number" } else { "a whole number in range, from 0 up" };
    text.trim().parse().map_err(|_| Error::Invalid(format!("{text:?} is not {kind}")))
}

/// Bytes, from MiB or from a number with a binary unit: `512`, `1.5G`, `2GiB`, `64MB`.
pub fn size(text: &str) -> Result<u64> {
    let (amount, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let shift = match unit.trim().to_lowercase().as_str() {
        "b" => Some(0),
        "k" | "kb" | "kib" => Some(10),
        "" | "m" | "mb" | "mib" => Some(20),
        "g" | "gb" | "gib" => Some(30),
        _ => None,
    };
    match (amount.trim().parse::<f64>(), shift) {
        (Ok(amount), Some(shift)) if amount >= 0.0 => Ok((amount * f64::from(1 << shift)) as u64),
        _ => Err(Error::Invalid(format!("{text:?} is not a size, such as 512 (MiB), 512M or 2GiB"))),
    }
}

/// The items of a list, split at the commas outside quotes.
pub fn items(text: &str) -> impl Iterator<Item = &str> {
    let mut quoted = false;
    let separates = move |c: char| {
        quoted ^= QUOTES.contains(&c);
        !quoted && matches!(c, ',' | '，')
    };
    unquote(text).split(separates).map(str::trim).filter(|item| !item.is_empty())
}

/// `NAME:VALUE`, where the name is in quotes or ends at the last colon, a Windows drive's aside.
pub fn pair(item: &str) -> Result<(&str, &str)> {
    const COLONS: [char; 2] = [':', '：'];
    let item = unquote(item);
    let split = match item.strip_prefix(QUOTES) {
        Some(rest) => rest.split_once(QUOTES).and_then(|(name, rest)| Some((name, rest.strip_prefix(COLONS)?))),
        None => {
            let drive = item
                .as_bytes()
                .windows(4)
                .position(|w| matches!(w, [b':', b'A'..=b'Z' | b'a'..=b'z', b':', b'\\' | b'/']));
            drive.map(|at| (&item[..at], &item[at + 1..])).or_else(|| item.rsplit_once(COLONS))
        }
    };
    let (name, value) = split.ok_or_else(|| Error::Invalid(format!("{item:?} is not NAME:VALUE")))?;
    Ok((name.trim(), value.trim()))
}

/// `NAME:1x3x224x224[,NAME:...]`.
pub fn shapes(text: &str) -> Result<Vec<(String, Vec<usize>)>> {
    let example = |why: String| Error::Invalid(format!("{why}; shapes look like input:1x3x224x224"));
    let one = |item| {
        let (name, shape) = pair(item).map_err(|why| example(why.to_string()))?;
        let sizes = shape.split(['x', 'X', '×', '*']).filter(|_| !matches!(shape, "" | "scalar"));
        let size = |size: &str| {
            number::<u32>(size).map(|size| size as usize).map_err(|why| example(format!("in {item:?}, {why}")))
        };
        Ok((name.to_owned(), sizes.map(size).collect::<Result<_>>()?))
    };
    items(text).map(one).collect()
}

/// Whether the name fits a pattern, in which one `*` stands for any text.
pub fn matches(pattern: &str, name: &str) -> bool {
    let fits = |(start, end): (&str, &str)| name.strip_prefix(start).is_some_and(|rest| rest.ends_with(end));
    pattern == name || pattern.split_once('*').is_some_and(fits)
}

/// The value for a name: that of the name itself, or else of the last pattern that fits.
pub fn lookup<'a, T>(entries: &'a [(String, T)], name: &str) -> Option<&'a T> {
    let exact = entries.iter().rfind(|(pattern, _)| pattern == name);
    exact.or_else(|| entries.iter().rfind(|(pattern, _)| matches(pattern, name))).map(|(_, value)| value)
}

/// Fails on a pattern that fits none of the inputs.
pub fn require_known<T>(entries: &[(String, T)], inputs: &[IoTensor]) -> Result<()> {
    let names: Vec<_> = inputs.iter().map(|input| &input.name).collect();
    for (pattern, _) in entries {
        let known = names.iter().any(|name| matches(pattern, name));
        ensure!(known, "Cannot find input tensor with name {pattern:?}; the inputs are {names:?}");
    }
    Ok(())
}

/// The numbers of a shape flag as an input's contents, if it is a short list of integers and they are not its shape.
pub fn contents(input: &IoTensor, numbers: &[usize]) -> Option<Tensor> {
    let shape: Vec<usize> = input.shape.iter().copied().collect::<Option<_>>()?;
    let fits = shape.len() < 2 && shape != numbers && shape.iter().product::<usize>() == numbers.len();
    match input.dtype {
        DType::I32 if fits => Some(Tensor::new(shape, numbers.iter().map(|&number| number as i32).collect())),
        DType::I64 if fits => Some(Tensor::new(shape, numbers.iter().map(|&number| number as i64).collect())),
        _ => None,
    }
}

/// In the order of their numbers.
const FORMATS: &str = "chw chw2 hwc8 chw4 chw16 chw32 dhwc8 cdhw32 hwc dla_linear dla_hwc4 hwc16 dhwc";

/// The best of `FORMAT[+FORMAT]`.
pub fn format(text: &str) -> Result<TensorFormat> {
    let bit = |name: &str| {
        let number = FORMATS.split(' ').position(|known| known.eq_ignore_ascii_case(name.trim()));
        number.ok_or_else(|| {
            Error::Invalid(format!("{name:?} is not a layout; an entry looks like fp16:chw or fp16:hwc8"))
        })
    };
    TensorFormat::best_of(text.split('+').try_fold(0, |mask, name| bit(name).map(|bit| mask | 1 << bit))?)
}

const TYPES: [(&str, DType); 13] = [
    ("fp32", DType::F32),
    ("fp16", DType::F16),
    ("bf16", DType::BF16),
    ("fp64", DType::F64),
    ("bool", DType::Bool),
    ("int8", DType::I8),
    ("int16", DType::I16),
    ("int32", DType::I32),
    ("int64", DType::I64),
    ("uint8", DType::U8),
    ("uint16", DType::U16),
    ("uint32", DType::U32),
    ("uint64", DType::U64),
];

pub fn type_name(dtype: DType) -> &'static str {
    TYPES.iter().find(|entry| entry.1 == dtype).map_or("", |entry| entry.0)
}

pub fn dtype(name: &str) -> Result<DType> {
    match TYPES.iter().find(|entry| entry.0.eq_ignore_ascii_case(name)) {
        Some(entry) => Ok(entry.1),
        None if matches!(name, "fp8" | "int4") => Err(Error::Unsupported(format!("the type {name}"))),
        None => Err(Error::Invalid(format!("{name:?} is not a type, such as fp32, fp16 or int32"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shapes_take_every_spelling_of_a_name() {
        for text in ["a:0:2x3,b:", "'a:0':2x3,'b':scalar", "‘a:0’：2×3， b:scalar,", "\"a:0:2X3,b:\""] {
            assert_eq!(shapes(text).unwrap(), [("a:0".into(), vec![2, 3]), ("b".into(), vec![])], "{text}");
        }
        for text in ["x:-1x3", "x:1,3,224", "1x3x224", "x:1xx3", "'x:1x3"] {
            assert!(shapes(text).unwrap_err().to_string().contains("input:1x3x224x224"), "{text}");
        }
    }

    #[test]
    fn sizes_mean_what_people_mean() {
        for text in ["2048", "2G", "2GiB", "2 gb", "2048MiB", "2147483648B", "2.0G"] {
            assert_eq!(size(text).unwrap(), 2 << 30, "{text}");
        }
        assert!(["-1", "2,5G", "1<<30", "G"].iter().all(|text| size(text).is_err()));
    }

    #[test]
    fn a_drive_letter_stays_with_its_path() {
        assert_eq!(pair(r"in:0:C:\data\x.bin").unwrap(), ("in:0", r"C:\data\x.bin"));
    }

    #[test]
    fn an_exact_name_beats_a_pattern() {
        let entries = [("head/conv".into(), 1), ("*".into(), 2), ("head/*".into(), 3)];
        assert_eq!(["head/conv", "stem", "head/fc"].map(|name| *lookup(&entries, name).unwrap()), [1, 2, 3]);
    }
}
