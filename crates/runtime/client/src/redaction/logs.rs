//! Quoting a program's output in a condition.

use std::sync::LazyLock;

use regex::Regex;

const TAIL_LINES: usize = 15;
const LINE_CHARACTERS: usize = 400;

/// In order: a PEM block, also one cut short at its start; a bootstrap token; a JSON web token;
/// a long run of base64 or hex digits, such as a certificate key.
static SECRET: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(
        r"(?x) -----BEGIN[\s\S]*?(-----END[A-Z\ ]*-----|\z) | ([A-Za-z0-9+/=]+\s+)+-----END[A-Z\ ]*-----
        | [a-z0-9]{6}\.[a-z0-9]{16}(?-u:\b) | eyJ[A-Za-z0-9_.-]{20,} | [A-Za-z0-9+/]{60,}=*",
    )
    .expect("the pattern is constant")
});

/// The last lines of a program's output, without tokens and keys.
pub fn log_tail(log: &str) -> String {
    let log = SECRET.replace_all(log, "[redacted]");
    let clean =
        |line: &str| line.chars().filter(|c| !c.is_control()).take(LINE_CHARACTERS).collect::<String>();
    let mut lines: Vec<_> =
        log.lines().rev().map(clean).filter(|line| !line.trim().is_empty()).take(TAIL_LINES).collect();
    lines.reverse();
    lines.join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn output_loses_its_tokens_and_keys() {
        let log = format!(
            "c2VjcmV0\n-----END PRIVATE KEY-----\njoin: --token abc123.0123456789abcdef --certificate-key {}\n\
         -----BEGIN RSA PRIVATE KEY-----\nc2VjcmV0\n-----END RSA PRIVATE KEY-----\n\
         Bearer eyJhbGciOiJSUzI1NiJ9.c2VjcmV0.c2ln\nerror: /etc/kubernetes/admin.conf",
            "0f".repeat(32)
        );
        let expected = "[redacted]\njoin: --token [redacted] --certificate-key [redacted]\n[redacted]\n\
                    Bearer [redacted]\nerror: /etc/kubernetes/admin.conf";
        assert_eq!(log_tail(&log), expected);
    }
}
