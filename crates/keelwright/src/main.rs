//! The command line: parsing, wiring and presentation.

mod apply;
mod commands;
mod connection;
mod deletion;
mod files;
mod management;
mod output;
mod progress;
mod saved_kubeconfigs;
mod takeover;
mod transfer;
mod tree;

use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Parser;

use crate::commands::Command;

/// Reconciles make and drop many small values. The C library's allocator takes longer over those, and more memory.
#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

fn main() -> ExitCode {
    match run(Command::parse()) {
        Ok(status) => status,
        Err(error) => {
            output::note(format_args!("error: {error:#}"));
            ExitCode::FAILURE
        }
    }
}

fn run(command: Command) -> Result<ExitCode> {
    // This fails only if a provider is installed already.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let runtime = tokio::runtime::Runtime::new().context("cannot start the runtime")?;
    let result = runtime.block_on(command.run());
    // After Ctrl-C a thread may still be unpacking, or reading an answer. Neither is worth waiting for.
    runtime.shutdown_background();
    result
}
