//! Certificate authorities and what they issue.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use rcgen::{
    BasicConstraints, CertificateParams, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyIdMethod, KeyUsagePurpose,
    SanType,
};
use time::OffsetDateTime;
use x509_parser::certificate::X509Certificate;
use x509_parser::extensions::ParsedExtension;

use crate::digest::{random_bytes, sha256};
use crate::error::{Error, Result};
use crate::key::{self, KeyAlgorithm, KeyPair};
use crate::{certificate, names};

/// How far the clock of whoever checks a new certificate may lag behind ours.
const CLOCK_SKEW: Duration = Duration::from_mins(5);
/// Enough for the authorities of ten thousand clusters.
const MOST_REMEMBERED: usize = 1 << 16;

/// Which end of a TLS connection a certificate may identify.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Usage {
    Server,
    Client,
    Both,
}

/// A certificate to issue.
#[derive(Clone, Copy, Debug)]
pub struct Leaf<'a> {
    /// To Kubernetes, the user.
    pub common_name: &'a str,
    /// To Kubernetes, the user's groups.
    pub organizations: &'a [&'a str],
    /// DNS names and IP addresses.
    pub hosts: &'a [&'a str],
    pub usage: Usage,
    pub algorithm: KeyAlgorithm,
    pub validity: Duration,
}

/// A certificate authority whose key we hold.
pub struct Authority {
    pair: KeyPair,
    issuer: Issuer<'static, rcgen::KeyPair>,
    /// The subject exactly as it is encoded in the certificate.
    name: Vec<u8>,
    /// Whether the certificate has a key identifier for its leaves to point at.
    has_key_id: bool,
}

impl Authority {
    /// Generates a key and a self-signed certificate that can sign leaves, but no further authority.
    pub fn generate(common_name: &str, algorithm: KeyAlgorithm, validity: Duration) -> Result<Self> {
        let key = algorithm.generate()?;
        let mut params = params(algorithm, validity)?;
        params.distinguished_name.push(rcgen::DnType::CommonName, common_name);
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages.push(KeyUsagePurpose::KeyCertSign);
        let certificate =
            params.self_signed(&key).map_err(|source| Error::Sign { subject: common_name.into(), source })?;
        Self::load(&certificate.pem(), &key.serialize_pem())
    }

    /// Loads an authority from PEM text. Of a chain, the certificate that belongs to the key signs.
    pub fn load(certificate_pem: &str, key_pem: &str) -> Result<Self> {
        let chain = certificate::decode(certificate_pem)?;
        let chain = chain.iter().map(certificate::parse).collect::<Result<Vec<_>>>()?;
        let key = rcgen::KeyPair::try_from(&key::decode(key_pem)?).map_err(|_| Error::UnreadableKey)?;

        let own =
            chain.iter().find(|link| *link.public_key().subject_public_key.data == *key.public_key_raw());
        let Some(own) = own else {
            let subject = chain.first().map(|link| link.subject().to_string()).unwrap_or_default();
            return Err(Error::MismatchedKey { subject });
        };
        if !may_sign(own)? {
            return Err(Error::NotAnAuthority { subject: own.subject().to_string() });
        }

        let key_id = key_id(own);
        let has_key_id = key_id.is_some();
        let mut params = CertificateParams::default();
        params.key_identifier_method = KeyIdMethod::PreSpecified(key_id.unwrap_or_default());
        Ok(Self {
            pair: KeyPair { certificate: certificate_pem.into(), key: key_pem.into() },
            issuer: Issuer::new(params, key),
            name: own.subject().as_raw().into(),
            has_key_id,
        })
    }

    /// Fails as [`load`](Self::load) would. That takes milliseconds for an RSA key, so good pairs are remembered.
    pub fn check(certificate_pem: &str, key_pem: &str) -> Result<()> {
        static GOOD: Mutex<BTreeSet<[u8; 32]>> = Mutex::new(BTreeSet::new());
        let good = || GOOD.lock().unwrap_or_else(PoisonError::into_inner);
        let digest = sha256([sha256(certificate_pem), sha256(key_pem)].as_flattened());
        if good().contains(&digest) {
            return Ok(());
        }
        Self::load(certificate_pem, key_pem)?;
        let mut good = good();
        if good.len() == MOST_REMEMBERED {
            good.clear();
        }
        good.insert(digest);
        Ok(())
    }

    /// The authority's certificate and key, exactly as they were generated or loaded.
    pub fn key_pair(&self) -> &KeyPair {
        &self.pair
    }

    /// Generates a key and signs a certificate for it.
    pub fn issue(&self, leaf: &Leaf<'_>) -> Result<KeyPair> {
        use ExtendedKeyUsagePurpose::{ClientAuth, ServerAuth};

        let mut params = params(leaf.algorithm, leaf.validity)?;
        params.subject_alt_names = leaf.hosts.iter().map(|host| alt_name(host)).collect::<Result<_>>()?;
        params.is_ca = IsCa::ExplicitNoCa;
        params.use_authority_key_identifier_extension = self.has_key_id;
        params.extended_key_usages = match leaf.usage {
            Usage::Server => vec![ServerAuth],
            Usage::Client => vec![ClientAuth],
            Usage::Both => vec![ServerAuth, ClientAuth],
        };

        let key = leaf.algorithm.generate()?;
        let subject = names::encode(leaf.common_name, leaf.organizations);
        let certificate = params
            .signed_by(&key, &self.issuer)
            .and_then(|draft| names::replace(&draft, &self.name, &subject, self.issuer.key()))
            .map_err(|source| Error::Sign { subject: leaf.common_name.into(), source })?;
        Ok(KeyPair { certificate, key: key.serialize_pem() })
    }
}

impl fmt::Debug for Authority {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Authority").field(&self.pair).finish()
    }
}

/// What all our certificates have in common.
fn params(algorithm: KeyAlgorithm, validity: Duration) -> Result<CertificateParams> {
    let now = OffsetDateTime::now_utc();
    let mut params = CertificateParams::default();
    params.serial_number = Some(random_bytes::<16>()?.to_vec().into());
    params.not_before = now - CLOCK_SKEW;
    params.not_after = validity
        .try_into()
        .ok()
        .and_then(|validity| now.checked_add(validity))
        .ok_or(Error::ValidityTooLong)?;
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    if algorithm.is_rsa() {
        params.key_usages.push(KeyUsagePurpose::KeyEncipherment);
    }
    Ok(params)
}

fn alt_name(host: &str) -> Result<SanType> {
    if let Ok(address) = host.parse() {
        return Ok(SanType::IpAddress(address));
    }
    let is_name = !host.is_empty() && host.bytes().all(|b| b.is_ascii_alphanumeric() || b"-._*".contains(&b));
    match host.try_into() {
        Ok(name) if is_name => Ok(SanType::DnsName(name)),
        _ => Err(Error::InvalidHost(host.into())),
    }
}

fn may_sign(certificate: &X509Certificate<'_>) -> Result<bool> {
    let usage = certificate.key_usage().map_err(certificate::malformed)?;
    Ok(certificate.is_ca() && usage.is_none_or(|usage| usage.value.key_cert_sign()))
}

fn key_id(certificate: &X509Certificate<'_>) -> Option<Vec<u8>> {
    certificate.iter_extensions().find_map(|extension| match extension.parsed_extension() {
        ParsedExtension::SubjectKeyIdentifier(id) => Some(id.0.to_vec()),
        _ => None,
    })
}
