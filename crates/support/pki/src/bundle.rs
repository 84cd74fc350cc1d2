//! Trusting a bundle that a user has given. It may hold the server's own, self-signed certificate. `openssl req -x509`
//! marks that as a CA, which OpenSSL and Go accept for a server and rustls does not.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, Error, SignatureScheme};

use crate::certificate;
use crate::tls::{provider, roots};

/// Trusts servers whose certificate is in `pem` or was issued from there, if it has their name and is in date.
pub fn client_config_for_bundle(pem: &str) -> crate::error::Result<ClientConfig> {
    let chains = WebPkiServerVerifier::builder_with_provider(roots(pem)?, provider()).build()?;
    let verifier = BundleVerifier { bundle: certificate::decode(pem)?, chains };
    let builder = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
    Ok(builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier)).with_no_client_auth())
}

#[derive(Debug)]
struct BundleVerifier {
    bundle: Vec<CertificateDer<'static>>,
    chains: Arc<WebPkiServerVerifier>,
}

impl ServerCertVerifier for BundleVerifier {
    fn verify_server_cert(
        &self,
        presented: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if !self.bundle.iter().any(|trusted| **trusted == **presented) {
            return self.chains.verify_server_cert(presented, intermediates, name, ocsp, now);
        }
        verify_server_name(&ParsedCertificate::try_from(presented)?, name)?;
        let parsed = certificate::parse(presented).map_err(|_| CertificateError::BadEncoding)?;
        let now = i64::try_from(now.as_secs()).unwrap_or(i64::MAX);
        if now < parsed.validity().not_before.timestamp() {
            Err(CertificateError::NotValidYet.into())
        } else if now > parsed.validity().not_after.timestamp() {
            Err(CertificateError::Expired.into())
        } else {
            Ok(ServerCertVerified::assertion())
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.chains.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.chains.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.chains.supported_verify_schemes()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair, date_time_ymd};

    use super::*;

    fn self_signed() -> rcgen::Certificate {
        let mut params = CertificateParams::new(["cloud.test".to_owned()]).unwrap();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        (params.not_before, params.not_after) = (date_time_ymd(1980, 1, 1), date_time_ymd(1990, 1, 1));
        params.self_signed(&KeyPair::generate().unwrap()).unwrap()
    }

    #[test]
    fn a_self_signed_certificate_in_the_bundle_is_trusted_for_its_name_and_its_dates() {
        let (ours, another) = (self_signed(), self_signed());
        let pem = pem::encode(&pem::Pem::new("CERTIFICATE", ours.der().to_vec()));
        let chains =
            WebPkiServerVerifier::builder_with_provider(roots(&pem).unwrap(), provider()).build().unwrap();
        let verifier = BundleVerifier { bundle: vec![ours.der().clone()], chains };
        for (presented, name, year, is_trusted) in [
            (&ours, "cloud.test", 1985, true),
            (&ours, "other.test", 1985, false),
            (&ours, "cloud.test", 1975, false),
            (&ours, "cloud.test", 1995, false),
            (&another, "cloud.test", 1985, false),
        ] {
            let now = UnixTime::since_unix_epoch(Duration::from_hours(24 * 365 * (year - 1970)));
            let verdict =
                verifier.verify_server_cert(presented.der(), &[], &name.try_into().unwrap(), &[], now);
            assert_eq!(verdict.is_ok(), is_trusted, "{name} in {year}: {verdict:?}");
        }
    }
}
