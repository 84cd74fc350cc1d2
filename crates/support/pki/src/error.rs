/// What went wrong with a key or certificate. No variant carries key material.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read the certificate: expected PEM text with a \"BEGIN CERTIFICATE\" block")]
    NoCertificate,
    #[error("cannot read the certificate: {0}")]
    MalformedCertificate(String),
    #[error(
        "cannot read the private key: expected an unencrypted RSA (2048 bits or more), ECDSA or Ed25519 key \
         as PEM text in PKCS#1, PKCS#8 or SEC1 form"
    )]
    UnreadableKey,
    #[error("the private key does not belong to the certificate of {subject:?}; supply the matching pair")]
    MismatchedKey { subject: String },
    #[error(
        "the certificate of {subject:?} may not sign certificates; supply one with the basic constraint \
         CA:TRUE and the key usage keyCertSign"
    )]
    NotAnAuthority { subject: String },
    #[error("cannot put {0:?} into a certificate: it is neither an IP address nor an ASCII host name")]
    InvalidHost(String),
    #[error("cannot make a certificate that is valid beyond the year 9999")]
    ValidityTooLong,
    #[error("cannot generate a key")]
    GenerateKey(#[source] rcgen::Error),
    #[error("cannot sign the certificate of {subject:?}")]
    Sign { subject: String, source: rcgen::Error },
    #[error("cannot get random bytes from the operating system")]
    Random,
    #[error("cannot configure TLS")]
    Tls(#[from] rustls::Error),
    #[error("cannot configure the check of client certificates")]
    ClientVerifier(#[from] rustls::server::VerifierBuilderError),
}

pub(crate) type Result<T> = std::result::Result<T, Error>;
