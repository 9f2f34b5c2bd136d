//! Compiles generated sources in parallel, through a cache in the user's cache folder.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use rayon::prelude::*;
use tk_engine::{CacheEntry, Observer, Result, Severity};

use crate::arch::Arch;
use crate::nvrtc::{Compiled, Nvrtc};

macro_rules! templates {
    ($($name:literal),*) => { &[$((concat!($name, ".cuh"), include_str!(concat!("../kernels/", $name, ".cuh")))),*] };
}
pub const TEMPLATES: &[(&str, &str)] = templates!(
    "attention",
    "attention_projected",
    "attention_wgmma",
    "weighted_values",
    "few_queries",
    "online_softmax",
    "block_scan",
    "chain",
    "common",
    "cumulate",
    "device_counts",
    "direct",
    "nonzero",
    "norm_after",
    "recurrent",
    "scatter",
    "suppress",
    "top_k",
    "fragments",
    "hopper",
    "mailbox",
    "map",
    "mma",
    "rows",
    "scalar",
    "service",
    "separable",
    "skinny",
    "skinny_operands",
    "skinny_tile",
    "routed",
    "routes",
    "group_rows",
    "split_rows",
    "staged",
    "summaries",
    "stem",
    "taps",
    "tiled",
    "tiled_chain",
    "tiled_loads",
    "tma_mma",
    "wgmma",
    "wgmma_tiles",
    "window"
);

/// The text of the template with this file name.
pub fn template(name: &str) -> Option<&'static str> {
    TEMPLATES.iter().find(|template| template.0 == name).map(|template| template.1)
}

/// Machine code by [`key`].
pub type Images = BTreeMap<String, Vec<u8>>;

/// A hash of the text and of every template that it includes, directly or not. `included` gives a template's hash.
fn hash_with_includes(text: &str, included: &dyn Fn(usize) -> blake3::Hash) -> blake3::Hash {
    let mut hasher = blake3::Hasher::new();
    hasher.update(text.as_bytes());
    for name in text.lines().filter_map(|line| line.strip_prefix("#include \"")?.strip_suffix('"')) {
        let template = TEMPLATES.iter().position(|template| template.0 == name).expect("only templates are included");
        hasher.update(included(template).as_bytes());
    }
    hasher.finalize()
}

/// Names a source together with the templates that it includes, so that a change to one family spares the others.
pub fn key(source: &str) -> String {
    fn of_template(position: usize) -> blake3::Hash {
        hash_with_includes(TEMPLATES[position].1, &of_template)
    }
    static HASHES: LazyLock<Vec<blake3::Hash>> = LazyLock::new(|| (0..TEMPLATES.len()).map(of_template).collect());
    hash_with_includes(source, &|position| HASHES[position]).to_hex()[..32].to_string()
}

/// A kernel in the cache folder. The compiler's remarks are kept beside it, so that they come again with it.
struct CachedKernel {
    image: CacheEntry,
    remarks: CacheEntry,
}

impl CachedKernel {
    fn locate(nvrtc: &Nvrtc, arch: Arch, key: &str) -> Option<Self> {
        let path = tk_engine::cache_dir()?.join(format!("kernels/{}-nvrtc{}/{key}", arch.name(), nvrtc.version));
        Some(Self { remarks: CacheEntry(path.with_extension("remarks")), image: CacheEntry(path) })
    }

    fn read(&self) -> Option<Compiled> {
        let image = self.image.read()?;
        Some(Compiled { image, remarks: String::from_utf8_lossy(&self.remarks.read().unwrap_or_default()).into() })
    }

    fn write(&self, compiled: &Compiled) -> std::io::Result<()> {
        if !compiled.remarks.is_empty() {
            self.remarks.write(compiled.remarks.as_bytes())?;
        }
        self.image.write(&compiled.image)
    }
}

pub fn compile_one(arch: Arch, key: &str, source: &str, observer: &dyn Observer) -> Result<Compiled> {
    let nvrtc = Nvrtc::for_target(arch)?;
    let cached = CachedKernel::locate(nvrtc, arch, key);
    let compiled = match cached.as_ref().and_then(CachedKernel::read) {
        Some(compiled) => compiled,
        None => {
            let compiled = nvrtc.compile(source, TEMPLATES, &arch.compiler_name());
            let compiled = compiled.inspect_err(|_| observer.log(Severity::Verbose, source))?;
            if let Some(cached) = cached
                && let Err(error) = cached.write(&compiled)
            {
                observer.log(Severity::Verbose, &format!("{} was not cached: {error}", cached.image.0.display()));
            }
            compiled
        }
    };
    let remarks = compiled.remarks_but_spills();
    if !remarks.is_empty() {
        observer.log(Severity::Verbose, &format!("NVRTC: {remarks}"));
    }
    Ok(compiled)
}

pub fn compile<'a>(
    arch: Arch,
    sources: impl IntoIterator<Item = &'a str>,
    phase: &str,
    observer: &dyn Observer,
) -> Result<Images> {
    let compiled = compile_with_remarks(arch, sources, phase, observer)?;
    Ok(compiled.into_iter().map(|(key, compiled)| (key, compiled.image)).collect())
}

/// The result is by [`key`].
pub fn compile_with_remarks<'a>(
    arch: Arch,
    sources: impl IntoIterator<Item = &'a str>,
    phase: &str,
    observer: &dyn Observer,
) -> Result<BTreeMap<String, Compiled>> {
    let distinct: BTreeMap<String, &str> = sources.into_iter().map(|source| (key(source), source)).collect();
    // Long sources are slow to compile, and one that started last would leave the other cores idle.
    let mut distinct: Vec<(String, &str)> = distinct.into_iter().collect();
    distinct.sort_by_key(|(_, source)| Reverse(source.len()));
    let done = AtomicUsize::new(0);
    let compiled = distinct.iter().par_bridge().map(|(key, source)| {
        let compiled = compile_one(arch, key, source, observer)?;
        observer.progress(phase, done.fetch_add(1, Ordering::Relaxed) + 1, distinct.len())?;
        Ok((key.clone(), compiled))
    });
    // A worker that waited for another pool would start more of its own pool's jobs meanwhile, each deeper in its stack.
    if rayon::current_thread_index().is_some() {
        return compiled.collect();
    }
    tk_engine::thread_pool()?.install(|| compiled.collect())
}
