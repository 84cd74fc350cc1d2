//! Request bodies in Kubernetes' protobuf encoding, which Go clients send for built-in kinds. They all take
//! JSON for an answer.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Map, Value, json};

use self::Shape::{Bytes, Flag, Ignored, List, Message, Number, Table, Text};

pub(super) const CONTENT_TYPE: &str = "application/vnd.kubernetes.protobuf";
const MAGIC: &[u8] = b"k8s\0";

/// Each field's number, its name in JSON and its shape.
type Fields = &'static [(u64, &'static str, Shape)];

enum Shape {
    Text,
    Bytes,
    Number,
    Flag,
    Message(Fields),
    List(&'static Shape),
    Table(&'static Shape),
    /// The server decides it.
    Ignored,
}

const TEXTS: Shape = List(&Text);
const OWNER: Fields = &[
    (1, "kind", Text),
    (3, "name", Text),
    (4, "uid", Text),
    (5, "apiVersion", Text),
    (6, "controller", Flag),
    (7, "blockOwnerDeletion", Flag),
];
const METADATA: Shape = Message(&[
    (1, "name", Text),
    (2, "generateName", Text),
    (3, "namespace", Text),
    (5, "uid", Text),
    (6, "resourceVersion", Text),
    (7, "generation", Ignored),
    (8, "creationTimestamp", Ignored),
    (9, "deletionTimestamp", Ignored),
    (10, "deletionGracePeriodSeconds", Ignored),
    (11, "labels", Table(&Text)),
    (12, "annotations", Table(&Text)),
    (13, "ownerReferences", List(&Message(OWNER))),
    (14, "finalizers", TEXTS),
    (17, "managedFields", Ignored),
]);
const SECRET: Fields = &[
    (1, "metadata", METADATA),
    (2, "data", Table(&Bytes)),
    (3, "type", Text),
    (4, "stringData", Table(&Text)),
    (5, "immutable", Flag),
];
const CONFIG_MAP: Fields = &[
    (1, "metadata", METADATA),
    (2, "data", Table(&Text)),
    (3, "binaryData", Table(&Bytes)),
    (4, "immutable", Flag),
];
const RULE: Fields = &[
    (1, "verbs", TEXTS),
    (2, "apiGroups", TEXTS),
    (3, "resources", TEXTS),
    (4, "resourceNames", TEXTS),
    (5, "nonResourceURLs", TEXTS),
];
const ROLE: Fields = &[(1, "metadata", METADATA), (2, "rules", List(&Message(RULE)))];
const SUBJECT: Fields =
    &[(1, "kind", Text), (2, "apiGroup", Text), (3, "name", Text), (4, "namespace", Text)];
const BINDING: Fields = &[
    (1, "metadata", METADATA),
    (2, "subjects", List(&Message(SUBJECT))),
    (3, "roleRef", Message(&[(1, "apiGroup", Text), (2, "kind", Text), (3, "name", Text)])),
];
const DELETE_OPTIONS: Fields = &[
    (1, "gracePeriodSeconds", Number),
    (2, "preconditions", Message(&[(1, "uid", Text), (2, "resourceVersion", Text)])),
    (4, "propagationPolicy", Text),
    (5, "dryRun", TEXTS),
];
const EVICTION: Fields = &[(1, "metadata", METADATA), (2, "deleteOptions", Message(DELETE_OPTIONS))];
const TYPE: Fields = &[(1, "apiVersion", Text), (2, "kind", Text)];

/// The JSON that means the same. `None` for a kind or field that is not listed above, and for a damaged body.
pub(super) fn decode(body: &[u8]) -> Option<Value> {
    let envelope = split(body.strip_prefix(MAGIC)?)?;
    let mut object = message(part(&envelope, 1)?, TYPE)?;
    let fields = match object.get("kind")?.as_str()? {
        "Secret" => SECRET,
        "ConfigMap" => CONFIG_MAP,
        "Role" | "ClusterRole" => ROLE,
        "RoleBinding" | "ClusterRoleBinding" => BINDING,
        "DeleteOptions" => DELETE_OPTIONS,
        "Eviction" => EVICTION,
        _ => return None,
    };
    object.extend(message(part(&envelope, 2)?, fields)?);
    Some(object.into())
}

#[derive(Clone, Copy, PartialEq)]
enum Raw<'a> {
    Number(u64),
    Bytes(&'a [u8]),
}

fn message(bytes: &[u8], fields: Fields) -> Option<Map<String, Value>> {
    let mut members = Map::new();
    for (number, raw) in split(bytes)? {
        let field = fields.iter().find(|(known, ..)| *known == number);
        match (field, raw) {
            // Go sends the strings that are not set, too.
            (Some((.., Ignored)), _) | (None | Some((.., Text)), Raw::Bytes([])) => {}
            (Some((_, name, List(shape))), _) => {
                members.entry(*name).or_insert(json!([])).as_array_mut()?.push(value(raw, shape)?);
            }
            (Some((_, name, Table(shape))), Raw::Bytes(entry)) => {
                let entry = split(entry)?;
                let key = str::from_utf8(part(&entry, 1)?).ok()?;
                members.entry(*name).or_insert(json!({}))[key] = value(Raw::Bytes(part(&entry, 2)?), shape)?;
            }
            _ => {
                let (_, name, shape) = field?;
                members.insert((*name).to_owned(), value(raw, shape)?);
            }
        }
    }
    Some(members)
}

fn value(raw: Raw, shape: &Shape) -> Option<Value> {
    Some(match (shape, raw) {
        (Text, Raw::Bytes(bytes)) => str::from_utf8(bytes).ok()?.into(),
        (Bytes, Raw::Bytes(bytes)) => BASE64_STANDARD.encode(bytes).into(),
        (Message(fields), Raw::Bytes(bytes)) => message(bytes, fields)?.into(),
        (Number, Raw::Number(number)) => number.cast_signed().into(),
        (Flag, Raw::Number(number)) => (number != 0).into(),
        _ => return None,
    })
}

/// The bytes of one field, which are empty if it was left out.
fn part<'a>(fields: &[(u64, Raw<'a>)], number: u64) -> Option<&'a [u8]> {
    match fields.iter().find(|(found, _)| *found == number) {
        Some((_, Raw::Bytes(bytes))) => Some(bytes),
        Some((_, Raw::Number(_))) => None,
        None => Some(&[]),
    }
}

fn split(mut bytes: &[u8]) -> Option<Vec<(u64, Raw<'_>)>> {
    let mut fields = Vec::new();
    while !bytes.is_empty() {
        let (tag, number) = (varint(&mut bytes)?, varint(&mut bytes)?);
        let raw = match tag & 7 {
            0 => Raw::Number(number),
            2 => Raw::Bytes(bytes.split_off(..usize::try_from(number).ok()?)?),
            _ => return None,
        };
        fields.push((tag >> 3, raw));
    }
    Some(fields)
}

fn varint(bytes: &mut &[u8]) -> Option<u64> {
    let length = bytes.iter().take(10).position(|byte| byte & 0x80 == 0)? + 1;
    let digits = bytes.split_off(..length)?.iter().rev();
    Some(digits.fold(0, |sum, digit| sum << 7 | u64::from(digit & 0x7f)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn field(number: u8, content: &[u8]) -> Vec<u8> {
        [&[number << 3 | 2, content.len().try_into().unwrap()], content].concat()
    }

    fn body(kind: &str, fields: &[Vec<u8>]) -> Vec<u8> {
        let type_ = [field(1, b"v1"), field(2, kind.as_bytes())].concat();
        [MAGIC.to_vec(), field(1, &type_), field(2, &fields.concat()), field(3, b"")].concat()
    }

    fn secret() -> Vec<u8> {
        let metadata = [field(1, b"token"), field(2, b""), field(4, b""), vec![7 << 3, 0], field(8, b"")];
        body(
            "Secret",
            &[field(1, &metadata.concat()), field(2, &[field(1, b"id"), field(2, b"\xff")].concat())],
        )
    }

    #[test]
    fn what_go_leaves_unset_stays_unset_and_a_grace_period_of_zero_counts() {
        let expected = json!({ "apiVersion": "v1", "kind": "Secret", "metadata": { "name": "token" }, "data": { "id": "/w==" } });
        assert_eq!(decode(&secret()), Some(expected));
        for (digits, seconds) in [(&[0][..], 0), (&[0xac, 0x02], 300)] {
            let options = decode(&body("DeleteOptions", &[[&[1 << 3], digits].concat()])).unwrap();
            assert_eq!(options["gracePeriodSeconds"], seconds);
        }
    }

    #[test]
    fn nothing_is_dropped_in_silence() {
        assert_eq!(decode(&body("Pod", &[])), None);
        assert_eq!(decode(&body("Secret", &[field(9, b"new")])), None);
        assert_eq!(decode(&secret()[..30]), None);
    }
}
