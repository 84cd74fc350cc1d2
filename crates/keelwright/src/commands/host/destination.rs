//! `USER@ADDRESS`, with an optional port.

use std::fmt;

use keelwright_ssh::{DEFAULT_PORT, server_name};

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Destination {
    pub(super) user: String,
    pub(super) address: String,
    pub(super) port: u16,
}

const FORM: &str =
    "write it as USER@ADDRESS or USER@ADDRESS:PORT, with an IPv6 address in brackets if a port follows";

impl Destination {
    pub(super) fn parse(text: &str) -> Result<Self, &'static str> {
        let (user, place) = text.trim().rsplit_once('@').ok_or(FORM)?;
        let (address, port) = match place.rsplit_once(':') {
            Some((address, port)) if !address.contains(':') || address.ends_with(']') => {
                (address, port.parse().ok().filter(|port| *port > 0).ok_or(FORM)?)
            }
            _ => (place, DEFAULT_PORT),
        };
        let address = address.trim_matches(['[', ']']);
        let is_plain = |text: &str, others: &str| {
            !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || others.contains(c))
        };
        if !is_plain(address, "-_.:") || !is_plain(user, "-_.@\\$") {
            return Err(FORM);
        }
        Ok(Self { user: user.into(), address: address.to_lowercase(), port })
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&server_name(&self.address, self.port))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_port_is_told_from_an_ipv6_address() {
        let parse = |text| Destination::parse(text).ok().map(|found| format!("{} {found}", found.user));
        let parsed = ["a@B", "a@b:2", "a@fd00::2", "a@[fd00::2]:3"].map(|text| parse(text).unwrap());
        assert_eq!(parsed, ["a b", "a b port 2", "a fd00::2", "a fd00::2 port 3"]);
        assert_eq!(["b", "@b", "a@", "a@b:0", "a@b:x", "a@b\"c", "a b@c"].map(parse), [const { None }; 7]);
    }
}
