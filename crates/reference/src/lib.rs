//! The interpreter that defines what every op means.
