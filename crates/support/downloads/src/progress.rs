//! Progress on stderr: a bar on a terminal, plain lines elsewhere.

use std::io::{self, Write};
use std::sync::LazyLock;

use indicatif::{HumanBytes, MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};

use crate::pins::Package;

const BAR: &str = "{msg:38} {wide_bar} {bytes:>10} of {total_bytes}, {eta:>3} left";

/// The bars of the whole process. Whatever else writes to stderr goes through it, or they garble each other.
pub fn bars() -> &'static MultiProgress {
    static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);
    &BARS
}

#[derive(Clone, Debug)]
pub(crate) struct Progress(MultiProgress);

impl Default for Progress {
    fn default() -> Self {
        Self(bars().clone())
    }
}

impl Progress {
    pub(crate) fn line(&self, text: &str) {
        // A closed stderr is no reason to fail a download.
        let _ = self.0.suspend(|| writeln!(io::stderr(), "{text}"));
    }

    /// A bar that counts bytes, and disappears when it is dropped.
    pub(crate) fn download(&self, package: &Package) -> ProgressBar {
        if self.0.is_hidden() {
            let size = package.size.map(|size| format!(" ({})", HumanBytes(size))).unwrap_or_default();
            self.line(&format!("Downloading {package}{size}"));
        }
        let bar = package
            .size
            .map_or_else(ProgressBar::no_length, ProgressBar::new)
            .with_style(ProgressStyle::with_template(BAR).unwrap_or_else(|_| ProgressStyle::default_bar()))
            .with_finish(ProgressFinish::AndClear);
        let bar = self.0.add(bar);
        bar.set_message(format!("Downloading {package}"));
        bar
    }
}
