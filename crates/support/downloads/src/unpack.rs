//! Taking programs out of archives.

use std::fs::{File, OpenOptions};
use std::io::{self, BufReader, Read, Seek};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use crate::pins::{Format, Package};

/// The largest package holds about a third of this.
const MAX_UNPACKED_BYTES: u64 = 1 << 30;

/// Writes the package's programs into `folder`. Their names come from the pin and never from the
/// archive, so no entry can reach another place.
pub(crate) fn programs(mut archive: File, package: &Package, folder: &Path) -> io::Result<()> {
    archive.rewind()?;
    let archive = BufReader::new(archive);
    match package.format {
        Format::TarBz2 => from_tar(bzip2::bufread::MultiBzDecoder::new(archive), package, folder),
        Format::Conda => {
            let mut zip = zip::ZipArchive::new(archive)?;
            let contents = zip.by_name(&format!("pkg-{}.tar.zst", package.stem()))?;
            from_tar(zstd::Decoder::new(contents)?, package, folder)
        }
        Format::Deb { .. } => {
            let mut members = ar::Archive::new(archive);
            while let Some(member) = members.next_entry().transpose()? {
                if member.header().identifier() == b"data.tar.xz" {
                    return from_tar(liblzma::read::XzDecoder::new(member), package, folder);
                }
            }
            Err(io::Error::other("it lacks data.tar.xz"))
        }
        Format::Release { .. } => from_tar(flate2::bufread::GzDecoder::new(archive), package, folder),
    }
}

fn from_tar(tar: impl Read, package: &Package, folder: &Path) -> io::Result<()> {
    let mut missing = package.programs.to_vec();
    let programs = package.program_folder();
    for entry in tar::Archive::new(tar).entries()? {
        let mut entry = entry?;
        if entry.raw_file_position().saturating_add(entry.size()) > MAX_UNPACKED_BYTES {
            return Err(io::Error::other(format!("it holds more than {MAX_UNPACKED_BYTES} bytes")));
        }
        let path = entry.path()?;
        let wanted = missing.iter().position(|name| path == Path::new(&programs).join(name));
        let Some(wanted) = wanted else { continue };
        if !entry.header().entry_type().is_file() {
            continue;
        }

        let target = folder.join(missing.remove(wanted));
        let mut file = OpenOptions::new().write(true).create_new(true).mode(0o755).open(target)?;
        io::copy(&mut entry, &mut file)?;
        file.sync_all()?;
        if missing.is_empty() {
            return Ok(());
        }
    }
    Err(io::Error::other(format!("it lacks {}", missing.join(", "))))
}
