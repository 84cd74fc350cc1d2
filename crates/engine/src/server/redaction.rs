//! An API server's refusals quote the values that they refuse, and those may be secrets.

use serde::de::IgnoredAny;

/// A server's refusal without the values that it quotes.
pub fn without_values(message: &str) -> String {
    const LABEL: &str = " value: ";
    let message = message.split_once(", got ").map_or(message, |(expectation, _)| expectation);
    let (mut kept, mut rest) = (String::new(), message);
    while let Some((head, tail)) = rest.split_once(LABEL) {
        kept.push_str(head);
        if !["Invalid", "Unsupported", "Duplicate"].iter().any(|label| head.ends_with(label)) {
            kept.push_str(LABEL);
            rest = tail;
            continue;
        }
        kept.push_str(" value");
        let mut values = serde_json::Deserializer::from_str(tail).into_iter::<IgnoredAny>();
        let end = match values.next() {
            Some(Ok(_)) => values.byte_offset(),
            // Older servers print lists and maps in Go's notation, which ends with a brace.
            _ => tail.rfind("}: ").map_or(tail.len(), |brace| brace + 1),
        };
        rest = tail.get(end..).unwrap_or_default();
    }
    kept + rest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_loses_each_value_and_keeps_its_causes() {
        let refusal = r#"[a: Invalid value: "hunter2: \"x\"": too odd, b: Required value: set it, c: Duplicate value: {"d":"hunter2"}]"#;
        assert_eq!(
            without_values(refusal),
            "[a: Invalid value: too odd, b: Required value: set it, c: Duplicate value]"
        );
        let mistyped = ".spec.a: expected string, got &value.valueUnstructured{Value:hunter2}";
        assert_eq!(without_values(mistyped), ".spec.a: expected string");
        let last = r#"a: Duplicate value: map[string]interface {}{"a":"hunter2"}"#;
        assert_eq!(without_values(last), "a: Duplicate value");
        let older = r#"a: Invalid value: map[string]string{"a":"hunter2: x"}: must be empty"#;
        assert_eq!(without_values(older), "a: Invalid value: must be empty");
    }
}
