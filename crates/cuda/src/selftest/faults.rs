//! Kernels that are broken on purpose, which show that the self-test can fail.

use tk_ir::{Result, ensure};

/// The rows of the softmax that the faults are put into.
pub const ROWS: usize = 2000;

#[derive(Clone, Copy)]
pub enum Fault {
    WritesNothing,
    MissesLastRow,
    ScalesResults,
}

impl Fault {
    pub const ALL: [Self; 3] = [Self::WritesNothing, Self::MissesLastRow, Self::ScalesResults];

    pub fn description(self) -> &'static str {
        match self {
            Self::WritesNothing => "writes nothing",
            Self::MissesLastRow => "misses the last row",
            Self::ScalesResults => "scales a softmax by 1.1",
        }
    }

    /// The generated source with the fault in it.
    pub fn inject(self, source: &str) -> Result<String> {
        let (sound, broken) = match self {
            Self::WritesNothing => ("p.count, values)", "0, values)".into()),
            Self::MissesLastRow => ("p.count, values)", format!("p.at[0] == {} ? 0 : p.count, values)", ROWS - 1)),
            Self::ScalesResults => ("values[l] = ", "values[l] = 1.1f * ".into()),
        };
        ensure!(source.contains(sound), "internal error: the kernel has no place for the fault");
        Ok(source.replace(sound, &broken))
    }
}
