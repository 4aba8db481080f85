//! Values that a restarted guard starts from.

use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter, Write};
use std::path::Path;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Saved<T> {
    version: u32,
    value: T,
}

/// A reader sees the old value or the new one, never a part.
pub fn save(path: &Path, value: &impl Serialize) -> io::Result<()> {
    let draft = path.with_extension("new");
    let mut file = BufWriter::new(File::create(&draft)?);
    serde_json::to_writer(&mut file, &Saved { version: VERSION, value })?;
    file.flush()?;
    fs::rename(draft, path)
}

/// A damaged file is worth a warning and no more: the guard can do without it.
pub fn load<T: DeserializeOwned>(path: &Path) -> Option<T> {
    let problem = match serde_json::from_reader::<_, Saved<T>>(BufReader::new(File::open(path).ok()?)) {
        Ok(saved) if saved.version == VERSION => return Some(saved.value),
        Ok(saved) => format!("it has format {}, and this release reads {VERSION}", saved.version),
        Err(error) => error.to_string(),
    };
    tracing::warn!("ignoring {}: {problem}", path.display());
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_comes_back_unless_its_file_is_damaged_or_newer() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("value.json");
        save(&path, &[1, 2]).unwrap();
        assert_eq!(load(&path), Some(vec![1, 2]));
        for text in [r#"{"version":1,"val"#, r#"{"version":2,"value":[1]}"#, ""] {
            fs::write(&path, text).unwrap();
            assert_eq!(load::<Vec<i32>>(&path), None);
        }
    }
}
