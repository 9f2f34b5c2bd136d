//! Adds the generated source of each layer to the dump that [`tk_passes::dump`] writes.

use tk_engine::Result;
use tk_passes::{Kernel, dump};

use crate::compiler::{TEMPLATES, key};
use crate::families::Tactic;
use crate::launch::Launch;

const SUBFOLDER: &str = "kernels";

/// `position` is the kernel's number in the dump of the `lower` pass.
pub fn write_sources(position: usize, kernel: &Kernel, tactic: &Tactic, launch: Option<&Launch>) -> Result<()> {
    if !dump::is_wanted() {
        return Ok(());
    }
    // With the templates beside them, the sources compile as they are.
    TEMPLATES.iter().filter(|_| position == 0).try_for_each(|(name, text)| dump::write(SUBFOLDER, name, text))?;
    for source in launch.into_iter().flat_map(Launch::stages).filter_map(Launch::own_source) {
        let name = format!("{position:03}-{}-{}.cu", kernel.op.kind(), &key(source)[..8]);
        dump::write(SUBFOLDER, &name, &format!("// Layer {:?}\n// Tactic {tactic}\n{source}", kernel.name))?;
    }
    Ok(())
}
