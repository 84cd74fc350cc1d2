//! Reading certificates.

use jiff::Timestamp;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use x509_parser::certificate::X509Certificate;

use crate::digest::sha256_hex;
use crate::error::{Error, Result};

/// Every certificate in `pem`; at least one.
pub(crate) fn decode(pem: &str) -> Result<Vec<CertificateDer<'static>>> {
    match CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<std::result::Result<Vec<_>, _>>() {
        Ok(certificates) if !certificates.is_empty() => Ok(certificates),
        _ => Err(Error::NoCertificate),
    }
}

pub(crate) fn parse<'a>(der: &'a CertificateDer<'_>) -> Result<X509Certificate<'a>> {
    x509_parser::parse_x509_certificate(der).map(|(_, certificate)| certificate).map_err(malformed)
}

pub(crate) fn malformed(cause: impl ToString) -> Error {
    Error::MalformedCertificate(cause.to_string())
}

/// The pin (`sha256:…`) of each certificate's public key, for kubeadm's `caCertHashes`.
pub fn public_key_hashes(certificate_pem: &str) -> Result<Vec<String>> {
    decode(certificate_pem)?
        .iter()
        .map(|der| Ok(format!("sha256:{}", sha256_hex(parse(der)?.public_key().raw))))
        .collect()
}

/// The last moment at which the first certificate in the text is valid.
pub fn expiry(certificate_pem: &str) -> Result<Timestamp> {
    let certificates = decode(certificate_pem)?;
    let seconds = parse(certificates.first().ok_or(Error::NoCertificate)?)?.validity().not_after.timestamp();
    // "Never" is written as the last second of the year 9999, a day more than a Timestamp holds.
    Ok(Timestamp::from_second(seconds).unwrap_or(Timestamp::MAX))
}
