use std::fmt;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum DType {
    /// One byte, 0 or 1.
    Bool,
    I8,
    I16,
    I32,
    I64,
    U8,
    U16,
    U32,
    U64,
    F16,
    BF16,
    F32,
    F64,
    /// One byte that holds the bits of a number. Treat it as `U8`: it is only moved, and cast to and from that.
    /// [`crate::fp8::E4M3`] is also converted to and from `F32`.
    Coded(Code),
}

/// The number formats of a byte or less, which have no arithmetic of their own.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Code {
    F8E4M3,
    F8E4M3Fnuz,
    F8E5M2,
    F8E5M2Fnuz,
    F8E8M0,
    F6E2M3,
    F6E3M2,
    F4E2M1,
    I4,
    U4,
    I2,
    U2,
}

impl Code {
    /// How many of the byte's low bits are used; the others are zero.
    pub fn bits(self) -> usize {
        match self {
            Self::F8E4M3 | Self::F8E4M3Fnuz | Self::F8E5M2 | Self::F8E5M2Fnuz | Self::F8E8M0 => 8,
            Self::F6E2M3 | Self::F6E3M2 => 6,
            Self::F4E2M1 | Self::I4 | Self::U4 => 4,
            Self::I2 | Self::U2 => 2,
        }
    }
}

/// Each type with its number in ONNX's `TensorProto.DataType`.
const ONNX_NUMBERS: [(DType, i32); 25] = [
    (DType::F32, 1),
    (DType::U8, 2),
    (DType::I8, 3),
    (DType::U16, 4),
    (DType::I16, 5),
    (DType::I32, 6),
    (DType::I64, 7),
    (DType::Bool, 9),
    (DType::F16, 10),
    (DType::F64, 11),
    (DType::U32, 12),
    (DType::U64, 13),
    (DType::BF16, 16),
    (DType::Coded(Code::F8E4M3), 17),
    (DType::Coded(Code::F8E4M3Fnuz), 18),
    (DType::Coded(Code::F8E5M2), 19),
    (DType::Coded(Code::F8E5M2Fnuz), 20),
    (DType::Coded(Code::U4), 21),
    (DType::Coded(Code::I4), 22),
    (DType::Coded(Code::F4E2M1), 23),
    (DType::Coded(Code::F8E8M0), 24),
    (DType::Coded(Code::U2), 25),
    (DType::Coded(Code::I2), 26),
    (DType::Coded(Code::F6E2M3), 27),
    (DType::Coded(Code::F6E3M2), 28),
];

impl DType {
    /// Bytes per element.
    pub fn size(self) -> usize {
        match self {
            Self::Bool | Self::I8 | Self::U8 | Self::Coded(_) => 1,
            Self::I16 | Self::U16 | Self::F16 | Self::BF16 => 2,
            Self::I32 | Self::U32 | Self::F32 => 4,
            Self::I64 | Self::U64 | Self::F64 => 8,
        }
    }

    /// The number of this type in ONNX's `TensorProto.DataType`, which engine files use too.
    pub fn number(self) -> i32 {
        ONNX_NUMBERS.iter().find(|entry| entry.0 == self).map_or(0, |entry| entry.1)
    }

    pub fn from_number(number: i32) -> Option<Self> {
        ONNX_NUMBERS.iter().find(|entry| entry.1 == number).map(|entry| entry.0)
    }

    pub fn is_coded(self) -> bool {
        matches!(self, Self::Coded(_))
    }

    pub fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::BF16 | Self::F32 | Self::F64)
    }

    pub fn is_signed_integer(self) -> bool {
        matches!(self, Self::I8 | Self::I16 | Self::I32 | Self::I64)
    }

    pub fn is_integer(self) -> bool {
        self.is_signed_integer() || matches!(self, Self::U8 | Self::U16 | Self::U32 | Self::U64)
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = if let Self::Coded(code) = self { format!("{code:?}") } else { format!("{self:?}") };
        f.write_str(&name.to_lowercase())
    }
}
