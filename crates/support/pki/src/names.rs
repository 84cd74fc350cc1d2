//! Distinguished names in which an attribute repeats.
//!
//! rcgen keeps one value for each attribute. That would drop all but one of a user's groups, and would
//! garble an issuer such as `DC=com, DC=example, CN=Root`, whose leaves then never verify. So the names
//! are put into rcgen's certificate afterwards.

use rcgen::SigningKey;
use yasna::models::ObjectIdentifier;

const COMMON_NAME: &[u64] = &[2, 5, 4, 3];
const ORGANIZATION: &[u64] = &[2, 5, 4, 10];

/// Positions among the signed fields of a version 3 certificate (RFC 5280, section 4.1).
const ISSUER: usize = 3;
const SUBJECT: usize = 5;

/// The DER form of a subject.
pub(crate) fn encode(common_name: &str, organizations: &[&str]) -> Vec<u8> {
    let attributes =
        organizations.iter().map(|name| (ORGANIZATION, *name)).chain([(COMMON_NAME, common_name)]);
    yasna::construct_der(|name| {
        name.write_sequence(|name| {
            for (kind, value) in attributes {
                name.next().write_set(|set| {
                    set.next().write_sequence(|attribute| {
                        attribute.next().write_oid(&ObjectIdentifier::from_slice(kind));
                        attribute.next().write_utf8_string(value);
                    });
                });
            }
        });
    })
}

/// The PEM text of `draft` with the given names, signed again by the key that signed the draft.
pub(crate) fn replace(
    draft: &rcgen::Certificate,
    issuer: &[u8],
    subject: &[u8],
    key: &rcgen::KeyPair,
) -> Result<String, rcgen::Error> {
    let (fields, algorithm) = yasna::parse_der(draft.der(), |certificate| {
        certificate.read_sequence(|parts| {
            let fields = parts.next().collect_sequence_of(|field| field.read_der())?;
            let algorithm = parts.next().read_der()?;
            let _signature = parts.next().read_der()?;
            Ok((fields, algorithm))
        })
    })
    .map_err(|_| rcgen::Error::CouldNotParseCertificate)?;

    let signed = sequence(fields.iter().enumerate().map(|(position, field)| match position {
        ISSUER => issuer,
        SUBJECT => subject,
        _ => field,
    }));
    let signature = key.sign(&signed)?;
    let signature = yasna::construct_der(|bits| bits.write_bitvec_bytes(&signature, signature.len() * 8));
    let certificate = pem::Pem::new("CERTIFICATE", sequence([signed.as_slice(), &algorithm, &signature]));
    Ok(pem::encode_config(&certificate, pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF)))
}

fn sequence<'a>(items: impl IntoIterator<Item = &'a [u8]>) -> Vec<u8> {
    yasna::construct_der(|writer| {
        writer.write_sequence(|writer| items.into_iter().for_each(|item| writer.next().write_der(item)));
    })
}
