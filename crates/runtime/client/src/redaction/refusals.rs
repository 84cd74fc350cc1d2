//! An API server's refusals quote the values that they refuse, and those may be secrets.

/// What Kubernetes puts before a value. The cause, if there is one, follows the value after a colon.
const LABELS: [&str; 3] = ["Invalid value", "Unsupported value", "Duplicate value"];
/// How our own webhooks begin to quote a value that they cannot read, and what to say instead.
const UNREADABLE: [(&str, &str); 3] = [
    ("invalid type: ", "invalid type"),
    ("invalid value: ", "invalid value"),
    ("unknown variant ", "unknown variant"),
];

/// A server's refusal without the values that it quotes. A message may pass through here again and lose nothing more.
pub fn without_values(message: &str) -> String {
    without_unreadable_values(without_labelled_values(&without_mistyped_values(message)))
}

/// Faults of type come one to a line, as `.field: expected TYPE, got VALUE`. The value may span lines.
fn without_mistyped_values(message: &str) -> String {
    let begins_a_fault = |line: &str| {
        let fault = line.strip_prefix("  .").and_then(|rest| rest.split_once(": "));
        fault.is_some_and(|(_, cause)| {
            cause.starts_with("expected ") || cause == "field not declared in schema"
        })
    };
    let mut kept = Vec::new();
    let mut is_in_value = false;
    for line in message.split('\n') {
        if !is_in_value || begins_a_fault(line) {
            let cut = line.split_once(", got ");
            is_in_value = cut.is_some();
            kept.push(cut.map_or(line, |(expectation, _)| expectation));
        }
    }
    kept.join("\n")
}

fn without_labelled_values(message: &str) -> String {
    let mut kept = String::new();
    let mut rest = message;
    let mut last_value = "";
    loop {
        let mut ends = rest.match_indices(" value: ").map(|(at, _)| at + " value".len());
        let label_end = ends.find(|end| LABELS.iter().any(|label| rest[..*end].ends_with(label)));
        let (head, tail) = rest.split_at(label_end.unwrap_or(rest.len()));
        // The cause of a wrong format ends with the value once more.
        let echo = format!(": {last_value}");
        kept.push_str(&if last_value.starts_with('"') {
            head.replacen(&echo, "", 1)
        } else {
            head.to_owned()
        });
        let Some(text) = tail.strip_prefix(": ") else { return kept };
        (last_value, rest) = match value_length(text, head.ends_with(LABELS[0])) {
            Some(length) => text.split_at(length),
            None => ("", tail),
        };
    }
}

/// The length of the value with which `text` begins, in JSON or in Go's notation. `None` if it begins with the cause,
/// as it does where a server leaves the value out.
fn value_length(text: &str, has_cause: bool) -> Option<usize> {
    let mut depth = 0_usize;
    let mut is_quoted = false;
    let mut is_escaped = false;
    for (at, character) in text.char_indices() {
        let ends_a_word = text[at + character.len_utf8()..].chars().next().is_none_or(char::is_whitespace);
        match character {
            _ if is_escaped => is_escaped = false,
            '\\' if is_quoted => is_escaped = true,
            '"' => is_quoted = !is_quoted,
            _ if is_quoted => {}
            '{' | '[' | '(' => depth += 1,
            '}' | ']' | ')' if depth > 0 => depth -= 1,
            _ if depth > 0 => {}
            ':' if ends_a_word => return Some(at),
            ' ' if text[at..].starts_with(" {}") => {}
            ',' | ']' if ends_a_word => return (!(has_cause && is_word(&text[..at]))).then_some(at),
            ' ' | '\n' => return text[..at].ends_with(['"', '}', ']']).then_some(at),
            _ => {}
        }
    }
    (!(has_cause && is_word(text))).then_some(text.len())
}

fn is_word(text: &str) -> bool {
    text.chars().all(char::is_alphabetic)
}

fn without_unreadable_values(mut message: String) -> String {
    for (opening, replacement) in UNREADABLE {
        if let Some((head, tail)) = message.split_once(&format!("cannot be read: {opening}")) {
            let expectation = tail.rfind(", expected ").map_or("", |at| &tail[at..]);
            message = format!("{head}cannot be read: {replacement}{expectation}");
        }
    }
    message
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_loses_each_value_and_keeps_its_causes_however_often_it_is_passed_on() {
        for (refusal, expected) in [
            (
                r#"[a: Invalid value: "hunter2: \"x\"": too odd, b: Required value: set it, c: Duplicate value: {"d":"hunter2"}]"#,
                "[a: Invalid value: too odd, b: Required value: set it, c: Duplicate value]",
            ),
            (
                r#"spec: Invalid value: "object": replicas must be odd"#,
                "spec: Invalid value: replicas must be odd",
            ),
            (r#"a: Invalid value: "hunter2\x00": immutable"#, "a: Invalid value: immutable"),
            (r#"a: Invalid value: "hunter2" is taken"#, "a: Invalid value is taken"),
            ("a: Invalid value: hunter2: must be longer", "a: Invalid value: must be longer"),
            ("a: Invalid value: -1: must be: positive", "a: Invalid value: must be: positive"),
            ("a: Duplicate value: hunter", "a: Duplicate value"),
            (r#"a: Invalid value: "hunter2, cut off"#, "a: Invalid value"),
            (
                r#"a: Unsupported value: "hunter2": supported values: "b", "c""#,
                r#"a: Unsupported value: supported values: "b", "c""#,
            ),
            (
                r#"a: Invalid value: "hunter2": a in body must be of type byte: "hunter2""#,
                "a: Invalid value: a in body must be of type byte",
            ),
            (r#"a: Duplicate value: map[string]interface {}{"a":"hunter2"}"#, "a: Duplicate value"),
            (
                r#"[a: Invalid value: map[string]string{"a":"hunter2}: x"}: must be empty, b: Invalid value: []string{"hunter2"}: too short]"#,
                "[a: Invalid value: must be empty, b: Invalid value: too short]",
            ),
            (".a: expected string, got &value.valueUnstructured{Value:hunter2}", ".a: expected string"),
            (
                "errors:\n  .a: expected map, got &{hunter2\n  .hunter2: x}\n  .b: field not declared in schema",
                "errors:\n  .a: expected map\n  .b: field not declared in schema",
            ),
            (
                "spec: cannot be read: unknown variant `hunter2`, expected `a` or `b`",
                "spec: cannot be read: unknown variant, expected `a` or `b`",
            ),
            (
                r#"spec: cannot be read: invalid type: string "hunter2", expected i32"#,
                "spec: cannot be read: invalid type, expected i32",
            ),
        ] {
            assert_eq!(without_values(refusal), expected);
            assert_eq!(without_values(expected), expected);
        }
    }
}
