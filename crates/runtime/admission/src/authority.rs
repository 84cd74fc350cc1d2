//! The certificate authorities of the webhook server. All replicas share them through one Secret.
//!
//! A successor is trusted for months before it signs, so that a rotation has no gap.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use keelwright_contract::SYSTEM_NAMESPACE;
use keelwright_pki::{Authority, KeyAlgorithm, KeyPair, Leaf, Usage};
use kube::api::PostParams;
use kube::{Api, Client};

use crate::SetupError;
use crate::registration::AUTHORITY_SECRET as SECRET;

const DAY: Duration = Duration::from_hours(24);
const AUTHORITY_VALIDITY: Duration = DAY.saturating_mul(3650);
const LEAF_VALIDITY: Duration = DAY.saturating_mul(30);
const SUCCESSOR_LEAD: SignedDuration = SignedDuration::from_hours(365 * 24);
const RETIREMENT_LEAD: SignedDuration = SignedDuration::from_hours(60 * 24);

/// One or two authorities, the older first.
pub(crate) struct Authorities(Vec<(Timestamp, Authority)>);

impl Authorities {
    pub(crate) async fn ensure(client: &Client, now: Timestamp) -> Result<Self, SetupError> {
        let api = Api::<Secret>::namespaced(client.clone(), SYSTEM_NAMESPACE);
        let failed = |verb: &str| SetupError::request(format!("{verb} Secret {SYSTEM_NAMESPACE}/{SECRET}"));
        loop {
            let stored = api.get_opt(SECRET).await.map_err(failed("read"))?;
            let mut authorities = stored.as_ref().map_or(Self(Vec::new()), Self::read);
            if !authorities.renew(now)? {
                return Ok(authorities);
            }
            let secret = authorities.write(stored.clone().unwrap_or_default());
            let written = match stored {
                Some(_) => api.replace(SECRET, &PostParams::default(), &secret).await,
                None => api.create(&PostParams::default(), &secret).await,
            };
            match written {
                // Another replica was quicker.
                Err(kube::Error::Api(status)) if status.code == 409 => {}
                written => return written.map(|_| authorities).map_err(failed("write")),
            }
        }
    }

    /// Returns whether it made a new authority.
    fn renew(&mut self, now: Timestamp) -> Result<bool, keelwright_pki::Error> {
        if self.0.iter().any(|(expiry, _)| now.duration_until(*expiry) > SUCCESSOR_LEAD) {
            return Ok(false);
        }
        self.0.retain(|(expiry, _)| *expiry > now);
        let name = format!("keelwright-webhooks-{}", now.as_second());
        let successor = Authority::generate(&name, KeyAlgorithm::EcdsaP256, AUTHORITY_VALIDITY)?;
        self.0.push((keelwright_pki::expiry(&successor.key_pair().certificate)?, successor));
        Ok(true)
    }

    pub(crate) fn certificates(&self) -> Vec<String> {
        self.0.iter().map(|(_, authority)| authority.key_pair().certificate.clone()).collect()
    }

    fn signer(&self, now: Timestamp) -> &Authority {
        let fit = self.0.iter().find(|(expiry, _)| now.duration_until(*expiry) > RETIREMENT_LEAD);
        &fit.expect("renewal leaves an authority with a year to live").1
    }

    pub(crate) fn issue(&self, host: &str, now: Timestamp) -> Result<KeyPair, keelwright_pki::Error> {
        self.signer(now).issue(&Leaf {
            common_name: "keelwright-webhooks",
            organizations: &[],
            hosts: &[host],
            usage: Usage::Server,
            algorithm: KeyAlgorithm::EcdsaP256,
            validity: LEAF_VALIDITY,
        })
    }

    /// What cannot be read is replaced: nothing but the webhook configurations trusts these keys.
    fn read(secret: &Secret) -> Self {
        let text = |name: String| str::from_utf8(&secret.data.as_ref()?.get(&name)?.0).ok();
        let load = |index: usize| {
            let certificate = text(format!("{index}.crt"))?;
            Some((
                keelwright_pki::expiry(certificate).ok()?,
                Authority::load(certificate, text(format!("{index}.key"))?).ok()?,
            ))
        };
        Self((0..).map_while(load).collect())
    }

    fn write(&self, mut secret: Secret) -> Secret {
        let files = self.0.iter().enumerate().flat_map(|(index, (_, authority))| {
            let KeyPair { certificate, key } = authority.key_pair().clone();
            [
                (format!("{index}.crt"), ByteString(certificate.into())),
                (format!("{index}.key"), ByteString(key.into())),
            ]
        });
        secret.metadata.name = Some(SECRET.into());
        secret.data = Some(files.collect());
        secret
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_successor_is_trusted_long_before_it_signs() {
        let now = Timestamp::now();
        let old = Authority::generate("old", KeyAlgorithm::EcdsaP256, DAY * 300).unwrap();
        let old_certificate = old.key_pair().certificate.clone();
        let mut authorities = Authorities(vec![(now + DAY * 300, old)]);
        assert!(authorities.renew(now).unwrap());

        let mut authorities = Authorities::read(&authorities.write(Secret::default()));
        assert!(!authorities.renew(now).unwrap());
        let signer = |days: u32| authorities.signer(now + DAY * days).key_pair().certificate.clone();
        assert_eq!(signer(200), old_certificate);
        assert_eq!(authorities.certificates(), [signer(200), signer(250)]);
    }
}
