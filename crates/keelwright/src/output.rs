//! Results go to stdout; progress and questions go to stderr.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};

use anyhow::{Context, Result, bail};
use serde::Serialize;

/// Prints a result, and a line break after it.
pub(crate) fn print(text: impl Display) -> Result<()> {
    match writeln!(io::stdout(), "{}", text.to_string().trim_end_matches('\n')) {
        // The reader, such as `head`, has all that it wants.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write to standard output"),
    }
}

/// Prints one YAML document for each item.
pub(crate) fn print_documents(items: &[impl Serialize]) -> Result<()> {
    print(documents(items)?)
}

pub(crate) fn documents(items: &[impl Serialize]) -> Result<String> {
    Ok(items.iter().map(keelwright_manifest::yaml::to_string).collect::<Result<Vec<_>, _>>()?.join("---\n"))
}

/// Prints progress. A closed stderr is no reason to stop working.
pub(crate) fn note(text: impl Display) {
    let _ = keelwright_downloads::bars().suspend(|| writeln!(io::stderr(), "{text}"));
}

/// The first few items, and how many more there are.
pub(crate) fn some_of(items: impl IntoIterator<Item: Display>) -> String {
    let mut items = items.into_iter();
    let shown = items.by_ref().take(10).map(|item| item.to_string()).collect::<Vec<_>>().join(", ");
    match items.count() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

/// False if the user has asked all programs to do without.
pub(crate) fn colour_is_allowed() -> bool {
    std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

/// Quotes a word, where needed, for a command that the user will paste into a shell.
pub(crate) fn shell_word(word: impl Display) -> String {
    let word = word.to_string();
    let is_plain = !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "/._-+:@".contains(c));
    if is_plain { word } else { format!("'{}'", word.replace('\'', r"'\''")) }
}

/// The `-o` flag of a command that prints a report.
#[derive(clap::Args)]
pub(crate) struct Report {
    /// How to print the report
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    #[value(alias = "short")]
    Text,
    Json,
    Yaml,
}

impl Report {
    pub(crate) fn print(&self, text: impl Display, data: &impl Serialize) -> Result<()> {
        match self.output {
            Format::Text => print(text),
            Format::Json => print(serde_json::to_string_pretty(data)?),
            Format::Yaml => print_documents(&[data]),
        }
    }
}

/// The `--yes` flag of a command that destroys something.
#[derive(clap::Args)]
pub(crate) struct Consent {
    /// Do not ask first
    #[arg(short, long)]
    yes: bool,
}

impl Consent {
    /// Succeeds only if the user agrees to `action`, such as "delete cluster east".
    pub(crate) async fn obtain(&self, action: &str) -> Result<()> {
        if self.yes {
            return Ok(());
        }
        if !io::stdin().is_terminal() {
            bail!("this would {action}, and there is no terminal to ask on; add --yes to go ahead");
        }
        let _ = write!(io::stderr(), "This will {action}. Continue? [y/N] ");
        let answer = tokio::task::spawn_blocking(|| io::stdin().lines().next().transpose()).await??;
        match answer.unwrap_or_default().trim().to_lowercase().as_str() {
            "y" | "yes" => Ok(()),
            _ => bail!("cancelled; nothing was changed"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_word_is_quoted_only_where_a_shell_would_change_it() {
        assert_eq!(shell_word("/home/zoë/a-1.kubeconfig"), "/home/zoë/a-1.kubeconfig");
        assert_eq!(shell_word("/it's $HOME"), r"'/it'\''s $HOME'");
    }
}
