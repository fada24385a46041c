//! Finds libtutti with pkg-config.
use std::process::Command;

fn main() {
    println!("cargo:rerun-if-env-changed=PKG_CONFIG_PATH");
    let found = Command::new("pkg-config").args(["--variable=libdir", "tutti"]).output().expect("install pkg-config");
    assert!(found.status.success(), "pkg-config cannot find tutti; add the folder of tutti.pc to PKG_CONFIG_PATH");
    let libdir = String::from_utf8_lossy(&found.stdout);
    println!("cargo:rustc-link-search=native={}", libdir.trim());
    println!("cargo:rustc-link-lib=dylib=tutti");
    // Reaches only this crate's own tests and examples.
    println!("cargo:rustc-link-arg=-Wl,-rpath,{}", libdir.trim());
}
