//! Where NVIDIA's libraries may be installed.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::{env, fs};

static PYTHON_PATH: OnceLock<Vec<PathBuf>> = OnceLock::new();

/// Tells where the Python that loaded us imports from. A virtual environment that is not activated shows nowhere else.
pub fn set_python_path(folders: Vec<PathBuf>) {
    PYTHON_PATH.get_or_init(|| folders);
}

pub fn children(folder: &Path, wanted: impl Fn(&str) -> bool) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut found: Vec<PathBuf> =
        entries.filter(|entry| wanted(&entry.file_name().to_string_lossy())).map(|entry| entry.path()).collect();
    found.sort();
    found
}

/// Each of `names` on the loader's own path, then in toolkits, then in the wheels of the Python
/// environments in reach. Wheels for CUDA 12 each have a `package` folder of their own.
pub fn places(names: [&str; 2], package: &str) -> Vec<PathBuf> {
    let variable = |name: &str| env::var_os(name).map(PathBuf::from);
    let toolkits =
        ["CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"].into_iter().filter_map(variable).chain(["/usr/local/cuda".into()]);
    let mut folders = vec![PathBuf::new()];
    folders.extend(toolkits.flat_map(|root| {
        ["lib64", "lib", "bin/x64", "bin", "Library/bin/x64", "Library/bin"].map(|folder| root.join(folder))
    }));
    let programs = env::current_exe().ok().and_then(|exe| Some(exe.parent()?.to_path_buf()));
    let programs =
        programs.into_iter().chain(env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect::<Vec<_>>());
    let mut sites = PYTHON_PATH.get().cloned().unwrap_or_default();
    for prefix in
        variable("VIRTUAL_ENV").into_iter().chain(programs.filter_map(|bin| Some(bin.parent()?.to_path_buf())))
    {
        let pythons =
            children(&prefix.join("lib"), |name| name.starts_with("python3")).into_iter().chain([prefix.join("Lib")]);
        sites.extend(pythons.flat_map(|python| ["site-packages", "dist-packages"].map(|name| python.join(name))));
    }
    let in_wheels = [("cu13", "lib"), (package, "lib"), ("cu13", "bin/x86_64"), (package, "bin")];
    for site in sites {
        folders.extend(in_wheels.map(|(wheel, folder)| site.join("nvidia").join(wheel).join(folder)));
    }
    folders.iter().flat_map(|folder| names.map(|name| folder.join(name))).collect()
}
