//! A file system that exists only as a description until it is written as a tar stream.
//!
//! Nothing is unpacked on the host, so building needs no privileges and the host's owners and umask
//! do not matter. Each path appears once, which `docker import` requires.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Component, Path, PathBuf};

use tar::{EntryType, Header};

#[derive(Clone, Default)]
pub struct Tree(BTreeMap<PathBuf, Entry>);

#[derive(Clone)]
enum Entry {
    Folder { mode: u32 },
    File { mode: u32, content: Content },
    Link { target: PathBuf },
}

#[derive(Clone)]
enum Content {
    Bytes(Vec<u8>),
    /// Part of a file on the host, read only when the tree is written.
    Range {
        file: PathBuf,
        start: u64,
        length: u64,
    },
}

impl Content {
    fn open(&self) -> io::Result<(u64, Box<dyn Read + '_>)> {
        match self {
            Self::Bytes(bytes) => Ok((bytes.len() as u64, Box::new(bytes.as_slice()))),
            Self::Range { file, start, length } => {
                let mut file = File::open(file)?;
                file.seek(SeekFrom::Start(*start))?;
                Ok((*length, Box::new(io::BufReader::with_capacity(1 << 20, file.take(*length)))))
            }
        }
    }
}

impl Tree {
    pub fn folder(&mut self, path: impl AsRef<Path>, mode: u32) {
        self.insert(path.as_ref(), Entry::Folder { mode });
    }

    pub fn file(&mut self, path: impl AsRef<Path>, mode: u32, content: impl Into<Vec<u8>>) {
        self.insert(path.as_ref(), Entry::File { mode, content: Content::Bytes(content.into()) });
    }

    pub(crate) fn link(&mut self, path: impl AsRef<Path>, target: impl Into<PathBuf>) {
        self.insert(path.as_ref(), Entry::Link { target: target.into() });
    }

    /// Adds the host's `file` as an executable.
    pub(crate) fn program(&mut self, path: impl AsRef<Path>, file: &Path) -> io::Result<()> {
        let content = Content::Range { file: file.to_owned(), start: 0, length: file.metadata()?.len() };
        self.insert(path.as_ref(), Entry::File { mode: 0o755, content });
        Ok(())
    }

    /// Adds what the tar file `archive` holds.
    pub(crate) fn unpack(&mut self, archive: &Path) -> io::Result<()> {
        for entry in tar::Archive::new(File::open(archive)?).entries_with_seek()? {
            let entry = entry?;
            let (path, mode) = (entry.path()?, entry.header().mode()?);
            match (entry.header().entry_type(), entry.link_name()?) {
                (EntryType::Directory, _) => self.folder(path, mode),
                (EntryType::Symlink, Some(target)) => self.link(path, target),
                (EntryType::Link, Some(original)) => self.insert(&path, self.get(&original)?.clone()),
                (EntryType::Regular, _) => {
                    let (start, length) = (entry.raw_file_position(), entry.size());
                    let content = Content::Range { file: archive.to_owned(), start, length };
                    self.insert(&path, Entry::File { mode, content });
                }
                // Docker supplies the devices.
                _ => {}
            }
        }
        Ok(())
    }

    /// Adds the file `from` of another tree as `path`.
    pub(crate) fn copy(&mut self, path: &str, source: &Self, from: &str) -> io::Result<()> {
        self.insert(path.as_ref(), source.get(from.as_ref())?.clone());
        Ok(())
    }

    pub(crate) fn contains(&self, path: &str) -> bool {
        self.get(path.as_ref()).is_ok()
    }

    /// Removes every path that `unwanted` accepts. It sees paths without the leading slash.
    pub(crate) fn remove(&mut self, unwanted: impl Fn(&Path) -> bool) {
        self.0.retain(|path, _| !unwanted(path));
    }

    /// The contents of all files below `folder`, one after another.
    pub(crate) fn concatenate(&self, folder: &str) -> io::Result<Vec<u8>> {
        let (folder, mut bytes) = (relative(folder.as_ref()), Vec::new());
        for (_, entry) in self.0.iter().filter(|(path, _)| path.starts_with(&folder)) {
            if let Entry::File { content, .. } = entry {
                content.open()?.1.read_to_end(&mut bytes)?;
            }
        }
        Ok(bytes)
    }

    /// The tree as a tar archive in which root owns everything. Equal trees give equal bytes.
    pub fn to_tar(&self) -> io::Result<Vec<u8>> {
        self.write_tar(Vec::new())
    }

    pub(crate) fn write_tar<W: Write>(&self, output: W) -> io::Result<W> {
        let mut archive = tar::Builder::new(output);
        for (path, entry) in &self.0 {
            match entry {
                Entry::Folder { mode } => {
                    archive.append_data(&mut header(EntryType::Directory, *mode, 0), path, io::empty())?;
                }
                Entry::File { mode, content } => {
                    let (size, data) = content.open()?;
                    archive.append_data(&mut header(EntryType::Regular, *mode, size), path, data)?;
                }
                Entry::Link { target } => {
                    archive.append_link(&mut header(EntryType::Symlink, 0o777, 0), path, target)?;
                }
            }
        }
        archive.into_inner()
    }

    fn get(&self, path: &Path) -> io::Result<&Entry> {
        let missing =
            || io::Error::new(io::ErrorKind::NotFound, format!("no package has {}", path.display()));
        self.0.get(&relative(path)).ok_or_else(missing)
    }

    fn insert(&mut self, path: &Path, entry: Entry) {
        let path = relative(path);
        if path.file_name().is_none() {
            return;
        }
        for parent in path.ancestors().skip(1).filter(|parent| parent.file_name().is_some()) {
            self.0.entry(parent.to_owned()).or_insert(Entry::Folder { mode: 0o755 });
        }
        self.0.insert(path, entry);
    }
}

fn relative(path: &Path) -> PathBuf {
    path.components().filter(|part| matches!(part, Component::Normal(_))).collect()
}

fn header(kind: EntryType, mode: u32, size: u64) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_size(size);
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(0);
    header
}

#[cfg(test)]
mod tests {
    use super::*;

    fn listing(tree: &Tree) -> Vec<String> {
        let tar = tree.to_tar().unwrap();
        let describe = |entry: io::Result<tar::Entry<&[u8]>>| {
            let mut entry = entry.unwrap();
            let name = format!("{} {:o}", entry.path().unwrap().display(), entry.header().mode().unwrap());
            format!("{name} {}", io::read_to_string(&mut entry).unwrap())
        };
        tar::Archive::new(tar.as_slice()).entries().unwrap().map(describe).collect()
    }

    #[test]
    fn each_path_is_written_once_after_its_parents() {
        let mut tree = Tree::default();
        tree.file("/etc/hosts", 0o600, "old");
        tree.file("./etc/hosts", 0o644, "new");
        tree.folder("./", 0o755);
        assert_eq!(listing(&tree), ["etc 755 ", "etc/hosts 644 new"]);
    }

    #[test]
    fn a_hard_link_in_a_package_outlives_its_original() {
        let package = tempfile::NamedTempFile::new().unwrap();
        let mut archive = tar::Builder::new(package.as_file());
        archive.append_data(&mut header(EntryType::Regular, 0o755, 4), "./gzip", &b"code"[..]).unwrap();
        archive.append_link(&mut header(EntryType::Link, 0o755, 0), "./gunzip", "./gzip").unwrap();
        archive.finish().unwrap();

        let mut tree = Tree::default();
        tree.unpack(package.path()).unwrap();
        tree.remove(|path| path == Path::new("gzip"));
        assert_eq!(listing(&tree), ["gunzip 755 code"]);
    }
}
