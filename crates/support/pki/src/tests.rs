use std::sync::Arc;
use std::time::Duration;

use aws_lc_rs::encoding::{AsDer, EcPrivateKeyRfc5915Der};
use aws_lc_rs::signature::{ECDSA_P256_SHA256_ASN1_SIGNING, EcdsaKeyPair};
use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use rustls::{ClientConfig, ClientConnection, Connection, ServerConfig, ServerConnection};

use super::KeyAlgorithm::{EcdsaP256, EcdsaP384, Rsa2048, Rsa3072};
use super::*;

const DAY: Duration = Duration::from_hours(24);
const LEAF: Leaf = Leaf {
    common_name: "leaf",
    organizations: &[],
    hosts: &["api.example.test", "127.0.0.1", "::1"],
    usage: Usage::Both,
    algorithm: EcdsaP256,
    validity: DAY,
};

fn authority() -> Authority {
    Authority::generate("root", EcdsaP256, DAY).unwrap()
}

fn block(label: &str, der: &[u8]) -> String {
    pem::encode(&pem::Pem::new(label, der))
}

fn handshake(client: ClientConfig, host: &'static str, server: ServerConfig) -> Result<(), rustls::Error> {
    let mut from = Connection::from(ClientConnection::new(Arc::new(client), host.try_into().unwrap())?);
    let mut to = Connection::from(ServerConnection::new(Arc::new(server))?);
    while from.is_handshaking() || to.is_handshaking() {
        let mut wire = Vec::new();
        while from.wants_write() {
            from.write_tls(&mut wire).unwrap();
        }
        let mut unread = wire.as_slice();
        while !unread.is_empty() {
            to.read_tls(&mut unread).unwrap();
            to.process_new_packets()?;
        }
        (from, to) = (to, from);
    }
    Ok(())
}

/// Connects to `host`, where both ends trust only `ca`.
fn connect(ca: &Authority, client: Option<&KeyPair>, host: &'static str, server: &KeyPair) -> bool {
    let ca = &ca.key_pair().certificate;
    handshake(client_config(ca, client).unwrap(), host, server_config(server, Some(ca)).unwrap()).is_ok()
}

fn issues_trusted_leaves(ca: &Authority) -> bool {
    let leaf = ca.issue(&LEAF).unwrap();
    connect(ca, Some(&leaf), "127.0.0.1", &leaf)
}

#[test]
fn every_kind_of_key_signs_and_serves() {
    for algorithm in [Rsa2048, Rsa3072, EcdsaP256, EcdsaP384] {
        let ca = Authority::generate("root", algorithm, DAY).unwrap();
        let leaf = ca.issue(&Leaf { algorithm, ..LEAF }).unwrap();
        assert!(connect(&ca, Some(&leaf), "127.0.0.1", &leaf), "{algorithm:?}");
    }
}

#[test]
fn a_leaf_is_good_for_its_hosts_and_usage_only() {
    let ca = authority();
    let server = ca.issue(&Leaf { usage: Usage::Server, ..LEAF }).unwrap();
    let client = ca.issue(&Leaf { usage: Usage::Client, ..LEAF }).unwrap();
    for host in LEAF.hosts {
        assert!(connect(&ca, Some(&client), host, &server), "{host}");
    }
    assert!(!connect(&ca, Some(&client), "other.example.test", &server));
    assert!(!connect(&ca, Some(&server), "127.0.0.1", &server));
    assert!(!connect(&ca, Some(&client), "127.0.0.1", &client));
}

#[test]
fn a_server_checks_clients_only_when_given_their_authority() {
    let ca = authority();
    let server = ca.issue(&LEAF).unwrap();
    assert!(!connect(&ca, None, "127.0.0.1", &server));
    assert!(!connect(&ca, Some(&authority().issue(&LEAF).unwrap()), "127.0.0.1", &server));

    let anonymous = client_config(&ca.key_pair().certificate, None).unwrap();
    handshake(anonymous, "127.0.0.1", server_config(&server, None).unwrap()).unwrap();
}

#[test]
fn a_leaf_has_all_its_groups_a_fresh_serial_and_a_back_dated_start() {
    let ca = authority();
    let leaf = Leaf { organizations: &["a", "b", "c"], ..LEAF };
    let before = Timestamp::now().as_second();
    let pems = [ca.issue(&leaf).unwrap().certificate, ca.issue(&leaf).unwrap().certificate];
    let after = Timestamp::now().as_second();

    let ders = certificate::decode(&pems.concat()).unwrap();
    let [first, second] = [&ders[0], &ders[1]].map(|der| certificate::parse(der).unwrap());
    assert_eq!(first.subject().to_string(), "O=a, O=b, O=c, CN=leaf");
    assert_ne!(first.raw_serial(), second.raw_serial());
    assert!((before..=after).contains(&(first.validity().not_before.timestamp() + 300)));
    assert!((before..=after).contains(&(expiry(&pems[0]).unwrap().as_second() - 86_400)));
}

#[test]
fn loads_a_pkcs1_key() {
    let pair = Authority::generate("root", Rsa2048, DAY).unwrap().key_pair().clone();
    // PKCS#8 wraps PKCS#1 in its third field.
    let fields = yasna::parse_der(key::decode(&pair.key).unwrap().secret_der(), |key| {
        key.collect_sequence_of(|field| field.read_der())
    });
    let pkcs1 = yasna::parse_der(&fields.unwrap()[2], |field| field.read_bytes()).unwrap();
    assert!(issues_trusted_leaves(
        &Authority::load(&pair.certificate, &block("RSA PRIVATE KEY", &pkcs1)).unwrap()
    ));
}

#[test]
fn loads_a_sec1_key_that_follows_its_parameters() {
    let pair = authority().key_pair().clone();
    let pkcs8 = key::decode(&pair.key).unwrap();
    let key = EcdsaKeyPair::from_pkcs8(&ECDSA_P256_SHA256_ASN1_SIGNING, pkcs8.secret_der()).unwrap();
    let sec1: EcPrivateKeyRfc5915Der = key.private_key().as_der().unwrap();
    let text = block("EC PARAMETERS", b"\x06\x08\x2a\x86\x48\xce\x3d\x03\x01\x07")
        + &block("EC PRIVATE KEY", sec1.as_ref());
    assert!(issues_trusted_leaves(&Authority::load(&pair.certificate, &text).unwrap()));
}

#[test]
fn loads_a_commented_chain_with_crlf_and_keeps_its_text() {
    let (other, own) = (authority().key_pair().clone(), authority().key_pair().clone());
    let chain = format!("# roots\n{}\n{}", other.certificate, own.certificate).replace('\n', "\r\n");
    let ca = Authority::load(&chain, &own.key.replace('\n', "\r\n")).unwrap();
    assert!(issues_trusted_leaves(&ca));
    assert_eq!(ca.key_pair().certificate, chain);
}

#[test]
fn an_authority_whose_name_repeats_an_attribute_issues_trusted_leaves() {
    let key = EcdsaP256.generate().unwrap();
    let mut params = rcgen::CertificateParams::default();
    params.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
    let name = names::encode("root", &["one", "two"]);
    let certificate = names::replace(&params.self_signed(&key).unwrap(), &name, &name, &key).unwrap();
    assert!(issues_trusted_leaves(&Authority::load(&certificate, &key.serialize_pem()).unwrap()));
}

#[test]
fn refuses_what_is_no_usable_authority() {
    let ca = authority();
    let (own, leaf) = (ca.key_pair(), ca.issue(&LEAF).unwrap());
    for (certificate, key, expected) in [
        (&own.certificate, &leaf.key, "does not belong to the certificate of \"CN=root\""),
        (&leaf.certificate, &leaf.key, "\"CN=leaf\" may not sign certificates"),
        (&own.key, &own.key, "BEGIN CERTIFICATE"),
        (&block("CERTIFICATE", b"junk"), &own.key, "cannot read the certificate"),
        (&own.certificate, &own.certificate, "cannot read the private key"),
        (&own.certificate, &block("PRIVATE KEY", b"junk"), "cannot read the private key"),
        (&own.certificate, &block("ENCRYPTED PRIVATE KEY", b"junk"), "unencrypted"),
    ] {
        let message = Authority::load(certificate, key).unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn refuses_a_leaf_that_cannot_be_written() {
    let ca = authority();
    for host in ["", "bücher.example", "two words", "host:6443"] {
        assert!(matches!(ca.issue(&Leaf { hosts: &[host], ..LEAF }), Err(Error::InvalidHost(_))), "{host}");
    }
    for validity in [DAY * 4_000_000, Duration::MAX] {
        assert!(matches!(ca.issue(&Leaf { validity, ..LEAF }), Err(Error::ValidityTooLong)));
    }
}

#[test]
fn debug_output_hides_the_key() {
    let ca = authority();
    let printed = format!("{ca:?} {:?}", ca.key_pair());
    assert!(ca.key_pair().key.lines().all(|line| !printed.contains(line)), "{printed}");
}

#[test]
fn pins_are_hashes_of_the_public_keys() {
    let pairs = [authority().key_pair().clone(), authority().key_pair().clone()];
    let expected = pairs.each_ref().map(|pair| {
        let public = rcgen::KeyPair::from_pem(&pair.key).unwrap().public_key_pem();
        format!("sha256:{}", sha256_hex(pem::parse(public).unwrap().contents()))
    });
    assert_eq!(public_key_hashes(&pairs.map(|pair| pair.certificate).concat()).unwrap(), expected);
    assert_eq!(sha256_hex("abc"), "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
}

#[test]
fn a_service_account_pair_is_a_private_key_and_its_public_key() {
    let pair = service_account_key_pair(EcdsaP256).unwrap();
    assert!(pair.certificate.starts_with("-----BEGIN PUBLIC KEY-----\n"));
    assert_eq!(rcgen::KeyPair::from_pem(&pair.key).unwrap().public_key_pem(), pair.certificate);
}

#[test]
fn a_kubeconfig_selects_its_user_and_embeds_the_credentials() {
    let user = KeyPair { certificate: "certificate".into(), key: "key".into() };
    let config = kubeconfig("prod", "https://127.0.0.1:6443", "ca", "admin", &user);
    assert_eq!(config["current-context"], "admin@prod");
    assert_eq!(config["contexts"][0]["name"], "admin@prod");
    assert_eq!(config["clusters"][0]["cluster"]["certificate-authority-data"], BASE64_STANDARD.encode("ca"));
    assert_eq!(config["users"][0]["user"]["client-key-data"], BASE64_STANDARD.encode("key"));
}

#[test]
fn a_remembered_authority_vouches_for_no_other_pair() {
    let (one, other) = (authority().key_pair().clone(), authority().key_pair().clone());
    for _ in 0..2 {
        Authority::check(&one.certificate, &one.key).unwrap();
        Authority::check(&other.certificate, &other.key).unwrap();
        assert!(matches!(Authority::check(&one.certificate, &other.key), Err(Error::MismatchedKey { .. })));
    }
}
