//! OpenSSH's `known_hosts` files.

use aws_lc_rs::hmac;
use russh::keys::ssh_key::known_hosts::{Entry, HostPatterns, Marker};

use crate::keys::HostKey;
use crate::session::DEFAULT_PORT;

#[derive(Default)]
pub struct KnownHosts(Vec<Entry>);

impl KnownHosts {
    /// Skips the lines that it cannot read, as `ssh` does.
    pub fn parse(text: &str) -> Self {
        let entry = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ").parse().ok();
        let lines =
            text.trim_start_matches('\u{feff}').lines().filter(|line| !line.trim_start().starts_with('#'));
        Self(lines.filter_map(entry).collect())
    }

    /// The keys that are listed under this very name, plain or hashed. Patterns with wildcards match nothing.
    pub fn keys_of(&self, address: &str, port: u16) -> Vec<HostKey> {
        let address = address.to_lowercase();
        let name = if port == DEFAULT_PORT { address } else { format!("[{address}]:{port}") };
        let names_it = |entry: &&Entry| match entry.host_patterns() {
            HostPatterns::Patterns(patterns) => {
                patterns.iter().any(|pattern| pattern.eq_ignore_ascii_case(&name))
            }
            HostPatterns::HashedName { salt, hash } => hmac::verify(
                &hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, salt),
                name.as_bytes(),
                hash,
            )
            .is_ok(),
        };
        let listed = self.0.iter().filter(|entry| entry.marker().is_none()).filter(names_it);
        listed.map(|entry| HostKey::of(entry.public_key())).collect()
    }

    pub fn revokes(&self, key: &HostKey) -> bool {
        self.0
            .iter()
            .any(|entry| entry.marker() == Some(&Marker::Revoked) && HostKey::of(entry.public_key()) == *key)
    }
}

#[cfg(test)]
mod tests {
    use base64::prelude::{BASE64_STANDARD, Engine};

    use super::*;
    use crate::keys::KeyPair;

    #[test]
    fn a_key_is_found_by_its_name_and_port_in_a_file_as_people_save_it() {
        let [plain, ported, hashed, revoked] = [(); 4].map(|()| KeyPair::generate().unwrap().public_text());
        let salt = [7; 20];
        let hash = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, &salt), b"secret");
        let [salt, hash] = [&salt[..], hash.as_ref()].map(|bytes| BASE64_STANDARD.encode(bytes));
        let known = KnownHosts::parse(&format!(
            "\u{feff}a,B\t{plain} a comment\r\nnonsense\n#a {ported}\n  [a]:2222  {ported}\n|1|{salt}|{hash} {hashed}\n\
             @revoked * {revoked}\n@cert-authority a {hashed}"
        ));
        let keys = |name, port| Vec::from_iter(known.keys_of(name, port).iter().map(HostKey::to_string));
        assert_eq!([keys("a", 22), keys("b", 22)], [[plain.clone()], [plain.clone()]]);
        assert_eq!([keys("a", 2222), keys("secret", 22)], [[ported], [hashed]]);
        assert!(keys("c", 22).is_empty());
        let is_revoked = |key: &str| known.revokes(&HostKey::parse(key).unwrap());
        assert_eq!([is_revoked(&revoked), is_revoked(&plain)], [true, false]);
    }
}
