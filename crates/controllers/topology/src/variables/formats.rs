//! The string formats that Kubernetes checks.

use std::net::{IpAddr, Ipv6Addr};

use base64::prelude::{BASE64_STANDARD, Engine};
use keelwright_api::{duration, naming};

/// Whether the whole text matches. The expression is compiled on first use.
macro_rules! is {
    ($text:expr, $expression:literal) => {{
        static WHOLE: std::sync::LazyLock<regex::Regex> = std::sync::LazyLock::new(|| {
            regex::Regex::new(concat!("(?x)^(?:", $expression, ")$")).expect("the expression is valid")
        });
        WHOLE.is_match($text)
    }};
}

/// As in OpenAPI, a format that is not known admits any text.
pub(super) fn admits(format: &str, text: &str) -> bool {
    match format.replace('-', "").as_str() {
        "ipv4" => is_ipv4(text) || text.contains('.') && text.parse::<Ipv6Addr>().is_ok(),
        "ipv6" => text.parse::<Ipv6Addr>().is_ok(),
        "cidr" => text.split_once('/').is_some_and(|(address, length)| {
            let is_ipv6 = matches!(address.parse(), Ok(IpAddr::V6(_)));
            (is_ipv6 || is_ipv4(address)) && is_number_up_to(length, if is_ipv6 { 128 } else { 32 })
        }),
        "mac" => [(':', 2), ('-', 2), ('.', 4)].into_iter().any(|(separator, digits)| {
            let groups = text.split(separator);
            [12, 16, 40].contains(&(groups.clone().count() * digits))
                && groups.into_iter().all(|it| is_hex(it, digits))
        }),
        "hostname" => text.len() <= 255 && text.split('.').all(is_host_label),
        "k8sshortname" => text.len() <= 63 && !text.contains('.') && naming::is_dns_subdomain(text),
        "k8slongname" => naming::is_dns_subdomain(text),
        "uri" => is!(
            text,
            r"\* | / [^\x00-\x1f]* | [A-Za-z][A-Za-z0-9+.-]* : (//[^\x00-\x20/?]*([/?][^\x00-\x1f]*)?
              | /?([^/\x00-\x1f][^\x00-\x1f]*)?)"
        ),
        "email" => {
            let bracketed = text.strip_suffix('>').and_then(|rest| rest.rsplit_once('<'));
            is!(
                bracketed.map_or(text, |(_, address)| address),
                r#"("[^"]+" | [^\s"(),:;<>@\[\]]+) @ [^\s"(),:;<>@]+"#
            )
        }
        "uuid" => uuid(text).is_some(),
        "uuid3" => uuid(text).is_some_and(|(version, _)| version == '3'),
        "uuid4" => uuid(text) == Some(('4', true)),
        "uuid5" => uuid(text) == Some(('5', true)),
        "bsonobjectid" => is_hex(text, 24),
        "byte" => !text.is_empty() && BASE64_STANDARD.decode(text).is_ok(),
        "date" => is_date(text),
        "datetime" => text.split_once(['T', 't']).is_some_and(|(date, time)| {
            is_date(date)
                && is!(
                    time,
                    r"([01][0-9]|2[0-3]) (:[0-5][0-9]){2} (\.[0-9]+)? ([Zz] | [+-][0-9]{2}:[0-9]{2})"
                )
        }),
        "duration" => {
            duration::parse(text.strip_prefix('-').unwrap_or(text)).is_ok()
                || is!(
                    text,
                    r"(?i) ([0-9]+ \s* (ns|us|µs|ms|s|m|h|hr|d|w|wk|(nano|micro|milli|sec|min|hour|day|week)[a-z]*) \s*)+"
                )
        }
        "hexcolor" => [3, 6].into_iter().any(|digits| is_hex(text.strip_prefix('#').unwrap_or(text), digits)),
        "rgbcolor" => {
            text.strip_prefix("rgb(").and_then(|rest| rest.strip_suffix(')')).is_some_and(|parts| {
                parts.split(',').count() == 3
                    && parts.split(',').all(|part| is_number_up_to(part.trim(), 255))
            })
        }
        "ssn" => is!(text, r"[0-9]{3} [-\x20] [0-9]{2} [-\x20] [0-9]{4}"),
        "isbn" => admits("isbn10", text) || admits("isbn13", text),
        "isbn10" => {
            checksum(text, 10..=10, |position, digit| (position + 1) * digit).is_some_and(|sum| sum % 11 == 0)
        }
        "isbn13" => checksum(text, 13..=13, |position, digit| (1 + position % 2 * 2) * digit)
            .is_some_and(|sum| sum % 10 == 0),
        "creditcard" => {
            let luhn =
                |position, digit: u32| if position % 2 == 1 { digit * 2 % 10 + digit / 5 } else { digit };
            checksum(text, 13..=16, luhn).is_some_and(|sum| sum % 10 == 0)
        }
        _ => true,
    }
}

fn is_number_up_to(text: &str, most: u32) -> bool {
    !text.starts_with('+') && text.parse::<u32>().is_ok_and(|number| number <= most)
}

/// Kubernetes still accepts leading zeros.
fn is_ipv4(text: &str) -> bool {
    text.split('.').count() == 4 && text.split('.').all(|part| is_number_up_to(part, 255))
}

fn is_hex(text: &str, digits: usize) -> bool {
    text.len() == digits && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

fn is_host_label(label: &str) -> bool {
    (1..=63).contains(&label.len())
        && label.trim_matches('-') == label
        && label.chars().all(|c| c.is_alphanumeric() || c == '-')
}

fn is_date(text: &str) -> bool {
    is!(text, "[0-9]{4}-[0-9]{2}-[0-9]{2}") && text.parse::<jiff::civil::Date>().is_ok()
}

/// The version, and whether the variant is the standard one.
fn uuid(text: &str) -> Option<(char, bool)> {
    let is_uuid = is!(text, "[[:xdigit:]]{8} (-?[[:xdigit:]]{4}){3} -?[[:xdigit:]]{12}");
    let digit = |index| text.chars().filter(|c| is_uuid && *c != '-').nth(index);
    Some((digit(12)?, "89abAB".contains(digit(16)?)))
}

/// Sums the digits, weighed by their place from the right. An ISBN of ten may end in X.
fn checksum(text: &str, length: std::ops::RangeInclusive<usize>, weigh: fn(u32, u32) -> u32) -> Option<u32> {
    let digits = text.chars().rev().filter(|c| !matches!(c, ' ' | '-'));
    let count = Some(digits.clone().count()).filter(|count| length.contains(count))?;
    let digit =
        |position, c: char| if (count, position, c) == (10, 0, 'X') { Some(10) } else { c.to_digit(10) };
    (0..).zip(digits).map(|(position, c)| Some(weigh(position, digit(position, c)?))).sum()
}
