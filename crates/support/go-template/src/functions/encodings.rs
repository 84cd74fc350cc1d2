//! Sprig's encodings and checksums.

use aws_lc_rs::digest::{self, Algorithm};
use base64::Engine;
use base64::engine::{GeneralPurpose, GeneralPurposeConfig};

use super::{Call, Function, fixed};
use crate::error::{Result, failed};
use crate::json::{self, Numbers, Style};
use crate::value::Value;

const BASE64: GeneralPurpose = GeneralPurpose::new(
    &base64::alphabet::STANDARD,
    GeneralPurposeConfig::new().with_decode_allow_trailing_bits(true),
);
const BASE32: &str = "ABCDEFGHIJKLMNOPQRSTUVWXYZ234567";

pub(super) const FUNCTIONS: &[Function] = &[
    fixed("toJson mustToJson", 1, |call| json::export(call.any(0), Style::Compact, call.heap)),
    fixed("toPrettyJson mustToPrettyJson", 1, |call| json::export(call.any(0), Style::Pretty, call.heap)),
    fixed("toRawJson mustToRawJson", 1, |call| json::export(call.any(0), Style::Raw, call.heap)),
    fixed("fromJson", 1, |call| Ok(from_json(call)?.unwrap_or(Value::Nil))),
    fixed("mustFromJson", 1, |call| from_json(call)?.ok_or_else(|| failed("the text is not JSON"))),
    fixed("b64enc", 1, |call| call.give(BASE64.encode(call.text(0)?))),
    fixed("b64dec", 1, |call| decoded(call, BASE64.decode(call.text(0)?.replace(['\r', '\n'], "")).ok())),
    fixed("b32enc", 1, |call| {
        let digits = regroup(call.text(0)?.bytes(), 8, 5).into_iter();
        let text: String = digits.map(|digit| char::from(BASE32.as_bytes()[usize::from(digit)])).collect();
        call.give(text.clone() + &"=".repeat(text.len().next_multiple_of(8) - text.len()))
    }),
    fixed("b32dec", 1, |call| {
        let text = call.text(0)?.replace(['\r', '\n'], "");
        let digits: Option<Vec<u8>> =
            text.trim_end_matches('=').chars().map(|c| Some(BASE32.find(c)? as u8)).collect();
        let bytes = |digits: Vec<u8>| regroup(digits.iter().copied(), 5, 8)[..digits.len() * 5 / 8].to_vec();
        decoded(call, digits.filter(|_| text.len().is_multiple_of(8)).map(bytes))
    }),
    fixed("sha1sum", 1, |call| checksum(call, &digest::SHA1_FOR_LEGACY_USE_ONLY)),
    fixed("sha256sum", 1, |call| checksum(call, &digest::SHA256)),
    fixed("sha512sum", 1, |call| checksum(call, &digest::SHA512)),
    fixed("adler32sum", 1, |call| {
        let next =
            |(low, high), byte| ((low + u32::from(byte)) % 65521, (high + low + u32::from(byte)) % 65521);
        let (low, high): (u32, u32) = call.text(0)?.bytes().fold((1, 0), next);
        call.give((high << 16 | low).to_string())
    }),
];

fn from_json(call: &Call) -> Result<Option<Value>> {
    let text = call.text(0)?;
    call.heap.spend_values(text.len() / 2)?;
    serde_json::from_str(text).ok().map(|json| json::import(&json, Numbers::Floats, call.heap)).transpose()
}

/// Sprig gives its error message as the result, which no manifest wants.
fn decoded(call: &Call, bytes: Option<Vec<u8>>) -> Result<Value> {
    let bytes = bytes.ok_or_else(|| failed("the text is not in that encoding"))?;
    call.give(String::from_utf8(bytes).map_err(|_| failed("the result is not UTF-8 text"))?)
}

/// Cuts groups of `from` bits into groups of `to` bits, and fills the last with zeros.
fn regroup(groups: impl Iterator<Item = u8>, from: u32, to: u32) -> Vec<u8> {
    let (mut out, mut bits, mut count) = (Vec::new(), 0_u32, 0);
    for group in groups {
        (bits, count) = (bits << from | u32::from(group), count + from);
        while count >= to {
            count -= to;
            out.push((bits >> count) as u8);
            bits &= (1 << count) - 1;
        }
    }
    out.extend((count > 0).then_some((bits << (to - count)) as u8));
    out
}

fn checksum(call: &Call, algorithm: &'static Algorithm) -> Result<Value> {
    let sum = digest::digest(algorithm, call.text(0)?.as_bytes());
    call.give(String::from_iter(sum.as_ref().iter().map(|byte| format!("{byte:02x}"))))
}
