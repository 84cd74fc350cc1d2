use anyhow::Result;
use clap::CommandFactory;
use clap_complete::Shell;

use super::Command;
use crate::output;

#[derive(clap::Args)]
pub(crate) struct Args {
    shell: Shell,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    // The generator panics if it cannot write, so it never gets the real stdout.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Command::command(), env!("CARGO_PKG_NAME"), &mut script);
    output::print(String::from_utf8(script)?)
}
