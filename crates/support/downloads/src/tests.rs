use std::fs;
use std::io::{Cursor, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;

use tar::EntryType;
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::watch;

use super::*;
use crate::pins::Format;
use crate::sources::{Debian, Sources};

const STEM: &str = "tool-1.0-h0_0";
const DEB: Format = Format::Deb { pool: "pool/main/t/tool" };
const RELEASE: Format = Format::Release { repository: "makers/tool" };

/// Entries of (type, path, claimed size, contents). The path is written as it is, however hostile.
fn tar(entries: &[(EntryType, &str, u64, &str)]) -> Vec<u8> {
    let mut tar = tar::Builder::new(Vec::new());
    for (kind, path, size, contents) in entries {
        let mut header = tar::Header::new_gnu();
        header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
        header.set_entry_type(*kind);
        header.set_size(*size);
        header.set_cksum();
        tar.append(&header, contents.as_bytes()).unwrap();
    }
    tar.into_inner().unwrap()
}

fn good_tar() -> Vec<u8> {
    tar(&[
        (EntryType::Regular, "../../escaped", 2, "no"),
        (EntryType::Regular, "bin/unwanted", 2, "no"),
        (EntryType::Regular, "bin/tool", 7, "program"),
    ])
}

fn pack(format: Format, tar: &[u8]) -> (Package, Vec<u8>) {
    let archive = match format {
        Format::TarBz2 => {
            let mut encoder = bzip2::write::BzEncoder::new(Vec::new(), bzip2::Compression::fast());
            encoder.write_all(tar).unwrap();
            encoder.finish().unwrap()
        }
        Format::Conda => {
            let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
            zip.start_file(format!("pkg-{STEM}.tar.zst"), zip::write::SimpleFileOptions::default()).unwrap();
            zip.write_all(&zstd::encode_all(tar, 1).unwrap()).unwrap();
            zip.finish().unwrap().into_inner()
        }
        Format::Deb { .. } => {
            let mut ar = ar::Builder::new(Vec::new());
            let data = liblzma::encode_all(tar, 1).unwrap();
            for (name, contents) in [("debian-binary", b"2.0\n".as_slice()), ("data.tar.xz", &data)] {
                ar.append(&ar::Header::new(name.into(), contents.len() as u64), contents).unwrap();
            }
            ar.into_inner().unwrap()
        }
        Format::Release { .. } => {
            let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
            encoder.write_all(tar).unwrap();
            encoder.finish().unwrap()
        }
    };
    let package = Package {
        name: "tool",
        version: "1.0",
        build: "h0_0",
        format,
        size: Some(archive.len() as u64),
        sha256: keelwright_pki::sha256_hex(&archive).leak(),
        programs: &["tool"],
        substitute: None,
    };
    (package, archive)
}

fn ok(body: &[u8]) -> Vec<u8> {
    [format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n", body.len()).as_bytes(), body].concat()
}

/// Every kind of package from one URL.
fn sources(url: &str) -> Sources {
    Sources { channel: url.into(), debian: Debian::Chosen(url.into()), releases: url.into() }
}

/// An empty cache whose channel, on loopback, gives these replies in turn and never hangs up.
struct Fixture {
    cache: Cache,
    requests: Arc<watch::Sender<Vec<String>>>,
    channel: String,
    folder: TempDir,
}

impl Fixture {
    async fn new(replies: Vec<Vec<u8>>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let channel = format!("http://user:hunter2@{}/t/hunter2/mirror", listener.local_addr().unwrap());
        let requests = Arc::new(watch::Sender::new(Vec::new()));
        let seen = requests.clone();
        tokio::spawn(async move {
            for reply in replies {
                let mut stream = BufReader::new(listener.accept().await.unwrap().0);
                let mut request = String::new();
                while !request.ends_with("\r\n\r\n") {
                    stream.read_line(&mut request).await.unwrap();
                }
                seen.send_modify(|seen| seen.push(request));
                stream.write_all(&reply).await.unwrap();
                tokio::spawn(async move { stream.read_line(&mut String::new()).await });
            }
        });
        let folder = TempDir::new().unwrap();
        Self { cache: Cache::new(folder.path().join("cache"), sources(&channel)), requests, channel, folder }
    }

    /// Leaves the choice of Debian's mirror to an `apt-get` that prints this, with `URL` for the channel.
    fn with_apt(mut self, targets: &str) -> Self {
        let apt = self.folder.path().join("apt-get");
        // A shell writes it, since a file that this process has open for writing may refuse to run.
        let write = r#"printf '#!/bin/sh\necho "%s"\n' "$1" >"$0" && chmod +x "$0""#;
        let mut shell = std::process::Command::new("/bin/sh");
        shell.args(["-c", write]).arg(&apt).arg(targets.replace("URL", &self.channel));
        assert!(shell.status().unwrap().success());
        self.cache = Cache::new(
            self.cache.root().into(),
            Sources { debian: Debian::Apt(apt), ..sources(&self.channel) },
        );
        self
    }

    /// What was asked for, below the channel.
    fn paths(&self) -> Vec<String> {
        let path = |request: &String| request.split(' ').nth(1).unwrap().replace("/t/hunter2/mirror/", "");
        self.requests.borrow().iter().map(path).collect()
    }

    fn stored(&self) -> Vec<String> {
        names(&self.cache.root().join("packages"))
    }

    /// The message of a fetch that must fail, leave nothing but its lock, and keep the mirror's secret.
    async fn refusal(&self, package: &Package) -> String {
        let message = self.cache.fetch(package).await.unwrap_err().to_string();
        assert_eq!(self.stored(), [format!("{STEM}.lock")]);
        assert!(!message.contains("hunter2"), "{message}");
        message
    }
}

fn names(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).unwrap();
    let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

#[tokio::test]
async fn unpacks_only_the_pinned_programs_from_either_format() {
    for (format, extension) in [(Format::Conda, "conda"), (Format::TarBz2, "tar.bz2")] {
        let (package, archive) = pack(format, &good_tar());
        let fixture = Fixture::new(vec![ok(&archive)]).await;
        let folder = fixture.cache.fetch(&package).await.unwrap();

        let request = format!("GET /t/hunter2/mirror/linux-64/{STEM}.{extension} ");
        assert!(fixture.requests.borrow()[0].starts_with(&request));
        assert_eq!(names(fixture.cache.root()), ["packages"]);
        assert_eq!(names(&folder), ["tool"]);
        assert_eq!(fs::read_to_string(folder.join("tool")).unwrap(), "program");
        assert_ne!(fs::metadata(folder.join("tool")).unwrap().permissions().mode() & 0o100, 0);
    }
}

#[tokio::test]
async fn concurrent_and_later_fetches_share_one_download() {
    let (package, archive) = pack(Format::Conda, &good_tar());
    let Fixture { cache, requests, folder: _folder, .. } = Fixture::new(vec![ok(&archive); 3]).await;
    let (first, second) = tokio::try_join!(cache.fetch(&package), cache.fetch(&package)).unwrap();
    assert_eq!(first, second);
    assert_eq!(cache.fetch(&package).await.unwrap(), first);
    assert_eq!(requests.borrow().len(), 1);
}

#[tokio::test]
async fn a_fetch_recovers_from_an_interrupted_one_and_from_a_deleted_program() {
    let (package, archive) = pack(Format::Conda, &good_tar());
    let whole = ok(&archive);
    let fixture = Fixture::new(vec![whole[..whole.len() - 1].to_vec(), whole.clone(), whole]).await;
    let mut requests = fixture.requests.subscribe();
    tokio::select! {
        result = fixture.cache.fetch(&package) => panic!("finished without its last byte: {result:?}"),
        _ = requests.wait_for(|requests| requests.len() == 1) => {}
    }
    // What a process leaves that is killed while it unpacks.
    let partial = fixture.cache.root().join(format!("packages/{STEM}.partial"));
    fs::create_dir(&partial).unwrap();
    fs::write(partial.join("tool"), "prog").unwrap();

    for _ in 0..2 {
        let program = fixture.cache.fetch(&package).await.unwrap().join("tool");
        assert_eq!(fs::read_to_string(&program).unwrap(), "program");
        assert_eq!(fixture.stored(), [STEM.to_owned(), format!("{STEM}.lock")]);
        fs::remove_file(program).unwrap();
    }
}

#[tokio::test]
async fn a_corrupt_download_is_discarded_and_the_next_try_works() {
    let (package, archive) = pack(Format::Conda, &good_tar());
    let mut flipped = archive.clone();
    flipped[50] ^= 1;
    let longer = [archive.as_slice(), b"more"].concat();
    let fixture = Fixture::new(vec![ok(&flipped), ok(&archive[..50]), ok(&longer), ok(&archive)]).await;

    for cause in [package.sha256, package.sha256, "longer than the expected"] {
        let message = fixture.refusal(&package).await;
        for part in ["tool 1.0", "is corrupt", cause, "try again"] {
            assert!(message.contains(part), "{message}");
        }
    }
    fixture.cache.fetch(&package).await.unwrap();
}

#[tokio::test]
async fn no_network_names_the_package_the_cause_and_the_remedy() {
    // Bound but not listening, so the port is ours and refuses connections.
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let host = format!("http://{}", socket.local_addr().unwrap());
    let folder = TempDir::new().unwrap();
    let cache = Cache::new(folder.path().into(), sources(&host));
    for (package, name, variable) in [
        (COREDNS, "coredns 1.8.4", "KEELWRIGHT_CHANNEL"),
        (ETCD, "etcd-server 3.5.16", "KEELWRIGHT_DEBIAN_MIRROR"),
    ] {
        let message = cache.fetch(&package).await.unwrap_err().to_string();
        for part in [name, &host, "Connection refused", "check the network", variable] {
            assert!(message.contains(part), "{message}");
        }
    }
}

const WORKS: &str = "#!/bin/sh\n";
const DEB_PATH: &str = "pool/main/t/tool/tool_1.0-h0_0_amd64.deb";
const RELEASE_PATH: &str = "makers/tool/releases/download/v1.0/tool-v1.0-linux-amd64.tar.gz";
const NOT_FOUND: &[u8] = b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n";

/// A Debian package that holds `program` and has a substitute, and the replies that serve each.
fn with_substitute(program: &str) -> (Package, Vec<u8>, Vec<u8>) {
    let (package, deb) =
        pack(DEB, &tar(&[(EntryType::Regular, "./usr/bin/tool", program.len() as u64, program)]));
    let (substitute, release) =
        pack(RELEASE, &tar(&[(EntryType::Regular, "tool-v1.0-linux-amd64/tool", 6, "static")]));
    let substitute = Box::new(Package { build: "linux-amd64", size: None, ..substitute });
    (Package { substitute: Some(Box::leak(substitute)), ..package }, ok(&deb), ok(&release))
}

#[tokio::test]
async fn a_debian_package_comes_from_the_first_of_apts_mirrors_that_has_it() {
    let (package, deb, _) = with_substitute(WORKS);
    let targets = "bookworm URL/vendor/\nstable URL/other/\nbookworm URL/debian/\ntrixie URL/debian/\nsid file:/srv/debian";
    let fixture = Fixture::new(vec![NOT_FOUND.into(), deb]).await.with_apt(targets);
    let folder = fixture.cache.fetch(&package).await.unwrap();
    assert_eq!(fs::read_to_string(folder.join("tool")).unwrap(), WORKS);
    assert_eq!(fixture.paths(), [format!("debian/{DEB_PATH}"), format!("vendor/{DEB_PATH}")]);
}

#[tokio::test]
async fn a_host_that_cannot_get_debians_build_takes_the_substitute_and_keeps_it() {
    let (package, _, release) = with_substitute(WORKS);
    for (targets, replies, paths) in [
        ("noble URL", vec![release.clone()], &[RELEASE_PATH][..]),
        ("trixie URL", vec![NOT_FOUND.into(), release.clone()], &[DEB_PATH, RELEASE_PATH]),
        ("trixie URL", vec![ok(b"another build"), release.clone()], &[DEB_PATH, RELEASE_PATH]),
    ] {
        let fixture = Fixture::new(replies).await.with_apt(targets);
        for _ in 0..2 {
            let folder = fixture.cache.fetch(&package).await.unwrap();
            assert_eq!(fs::read_to_string(folder.join("tool")).unwrap(), "static");
        }
        assert_eq!(fixture.paths(), paths);
    }
}

#[tokio::test]
async fn a_host_that_cannot_run_debians_build_takes_the_substitute() {
    for program in ["#!/bin/sh\necho GLIBC_2.34 not found >&2; exit 1\n", "#!/no/such/loader\n"] {
        let (package, deb, release) = with_substitute(program);
        let fixture = Fixture::new(vec![deb, release]).await;
        let folder = fixture.cache.fetch(&package).await.unwrap();
        assert_eq!(fs::read_to_string(folder.join("tool")).unwrap(), "static");
    }
}

#[tokio::test]
async fn a_mirror_that_the_user_chose_is_the_only_one_asked() {
    let (package, _, release) = with_substitute(WORKS);
    let fixture = Fixture::new(vec![NOT_FOUND.into(), release]).await;
    assert!(fixture.refusal(&package).await.contains("404 Not Found"));
    assert_eq!(fixture.paths(), [DEB_PATH]);
}

#[tokio::test]
async fn a_mirror_without_the_package_is_reported_with_its_answer() {
    let fixture = Fixture::new(vec![NOT_FOUND.into()]).await;
    let message = fixture.refusal(&pack(Format::Conda, &good_tar()).0).await;
    assert!(message.contains("the server answered 404 Not Found"), "{message}");
}

#[tokio::test]
async fn a_link_or_an_oversized_entry_is_not_unpacked() {
    for (entry, cause) in [
        ((EntryType::Symlink, "bin/tool", 0, ""), "it lacks tool"),
        ((EntryType::Regular, "bin/tool", 1 << 31, ""), "it holds more than"),
    ] {
        let (package, archive) = pack(Format::TarBz2, &tar(&[entry]));
        let message = Fixture::new(vec![ok(&archive)]).await.refusal(&package).await;
        assert!(message.contains(cause), "{message}");
    }
}

#[tokio::test]
async fn only_web_addresses_are_mirrors() {
    for channel in ["file:///srv/mirror", "https://", "data://x"] {
        assert!(matches!(sources(channel).locate(&COREDNS).await, Err(Error::InvalidChannel)), "{channel}");
    }
    for mirror in ["file:///srv/mirror", "debian", "data://x"] {
        assert!(matches!(sources(mirror).locate(&ETCD).await, Err(Error::InvalidDebianMirror)), "{mirror}");
    }
}

#[test]
fn a_release_is_found_with_or_without_its_v() {
    for version in KUBERNETES_VERSIONS {
        assert_eq!(kubernetes(version).unwrap().version, version);
        assert_eq!(kubernetes(&version[1..]).unwrap().version, version);
    }
}

#[test]
fn an_unavailable_version_lists_the_available_ones() {
    let message = kubernetes("v1.20.0").unwrap_err().to_string();
    assert_eq!(message, "Kubernetes v1.20.0 is not available; choose one of v1.33.4, v1.34.3");
}
