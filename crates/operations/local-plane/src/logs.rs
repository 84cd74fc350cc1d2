//! Log files. Children write to them directly, so nothing is lost or blocked if the supervisor dies.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::Path;

use jiff::Timestamp;

use crate::error::{Error, Result};
use crate::home;

pub(crate) const SUPERVISOR: &str = "supervisor";

const MAX_BYTES: u64 = 8 << 20;
const TAIL_BYTES: u64 = 8 << 10;
const TAIL_LINES: usize = 20;

/// Writes to the supervisor's log, which is its stderr.
pub(crate) fn note(text: &str) {
    let _ = writeln!(io::stderr(), "{:.3} {text}", Timestamp::now());
}

/// Moves a log that is over the limit to `NAME.1`. It is emptied in place, since its writer has it open.
pub(crate) fn rotate(path: &Path) -> Result<()> {
    if !fs::metadata(path).is_ok_and(|metadata| metadata.len() > MAX_BYTES) {
        return Ok(());
    }
    let kept = end(path, MAX_BYTES).map_err(Error::file("read", path))?;
    home::open(path)?.set_len(0).map_err(Error::file("empty", path))?;
    home::write_volatile(&path.with_added_extension("1"), &kept)
}

/// The last lines of a log under a heading, for an error message.
pub(crate) fn tail(path: &Path) -> String {
    let text = end(path, TAIL_BYTES).unwrap_or_default();
    let lines: Vec<_> = text.lines().collect();
    if lines.is_empty() {
        return format!("{} is empty.", path.display());
    }
    let last = lines.iter().skip(lines.len().saturating_sub(TAIL_LINES));
    last.fold(format!("The end of {}:", path.display()), |tail, line| tail + "\n  " + line)
}

fn end(path: &Path, bytes: u64) -> io::Result<String> {
    let mut file = File::open(path)?;
    file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(bytes)))?;
    let mut end = Vec::new();
    file.take(bytes).read_to_end(&mut end)?;
    Ok(String::from_utf8_lossy(&end).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::home::tests::claimed;

    #[test]
    fn a_long_log_is_moved_aside_while_its_writer_carries_on() {
        let (_folder, home) = claimed();
        let path = home.log("etcd");
        let mut writer = home::open(&path).unwrap();
        writer.write_all(&vec![b'.'; MAX_BYTES as usize]).unwrap();
        rotate(&path).unwrap();
        write!(writer, "old").unwrap();
        rotate(&path).unwrap();
        write!(writer, "new").unwrap();

        let older = fs::read_to_string(path.with_added_extension("1")).unwrap();
        assert!(older.ends_with(".old") && older.len() as u64 == MAX_BYTES);
        assert_eq!(fs::read_to_string(&path).unwrap(), "new");
    }

    #[test]
    fn a_tail_has_the_last_lines_only() {
        let (_folder, home) = claimed();
        let path = home.log("etcd");
        fs::write(&path, (1..=5000).map(|number| format!("line {number}\n")).collect::<String>()).unwrap();
        let tail = tail(&path);
        assert!(tail.contains("etcd.log:\n  line 4981\n") && tail.ends_with("\n  line 5000"), "{tail}");
    }
}
