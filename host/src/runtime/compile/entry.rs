//! One file of the cache: a line with the SHA-256 of the header, a line with the header, and the code.

use std::io::{self, BufRead, Read, Write};

use serde::{Deserialize, Serialize};
use wharfinger_storage::model::text::sha256;

use super::compiled::{Compiled, memory_file, sha256_of};
use super::footprint::Footprint;

const VERSION: u32 = 1;
const MAX_LINE_BYTES: u64 = 1024;

/// All that decides what a compile gives.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Key {
    /// The plugin's digest.
    pub plugin: String,
    /// Stands for wasmtime's version and settings, and for the CPU's features.
    pub engine: String,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Header {
    version: u32,
    key: Key,
    footprint: Footprint,
    /// Of the code.
    sha256: String,
}

/// An entry whose header is sound.
pub struct Entry<R> {
    header: Header,
    rest: R,
}

impl Key {
    pub fn file_name(&self) -> String {
        format!("{}-{}.v{VERSION}", self.plugin, self.engine)
    }
}

pub fn write(mut file: impl Write, key: &Key, compiled: &Compiled) -> io::Result<()> {
    let header = Header {
        version: VERSION,
        key: key.clone(),
        footprint: compiled.footprint,
        sha256: sha256_of(compiled.code()?)?,
    };
    let header = serde_json::to_string(&header)? + "\n";
    write!(file, "{}\n{header}", sha256(&header))?;
    io::copy(&mut compiled.code()?, &mut file).map(drop)
}

fn damaged(how: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, how)
}

impl<R: BufRead> Entry<R> {
    pub fn open(mut file: R, key: &Key) -> io::Result<Self> {
        let [mut checksum, mut header] = [String::new(), String::new()];
        file.by_ref().take(MAX_LINE_BYTES).read_line(&mut checksum)?;
        file.by_ref().take(MAX_LINE_BYTES).read_line(&mut header)?;
        if checksum != sha256(&header) + "\n" {
            return Err(damaged("its header is damaged"));
        }
        let header: Header = serde_json::from_str(&header)?;
        if header.version != VERSION || header.key != *key {
            return Err(damaged("it was made for another plugin or host"));
        }
        Ok(Self { header, rest: file })
    }

    pub fn footprint(&self) -> Footprint {
        self.header.footprint
    }

    /// It is the copy that is checked, so what befalls the file afterwards cannot matter.
    pub fn read_code(self) -> io::Result<Compiled> {
        let mut copy = memory_file()?;
        io::copy(&mut self.rest.take(self.header.footprint.code_bytes + 1), &mut copy)?;
        let compiled = Compiled::seal(copy, self.header.footprint)?;
        if sha256_of(compiled.code()?)? != self.header.sha256 {
            return Err(damaged("its code is damaged"));
        }
        Ok(compiled)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Real code fits one version of wasmtime and one kind of CPU, so this has a text in its place.
    const FIXTURE: &[u8] = include_bytes!("../../../../tests/fixtures/compiled-plugin-v1.txt");

    fn key() -> Key {
        Key { plugin: sha256("plugin"), engine: "0123456789abcdef".into() }
    }

    fn read(bytes: &[u8], key: &Key) -> io::Result<Compiled> {
        Entry::open(bytes, key)?.read_code()
    }

    #[test]
    fn version_1_is_read_and_written_as_it_was() {
        let compiled = read(FIXTURE, &key()).unwrap();
        assert_eq!(io::read_to_string(compiled.code().unwrap()).unwrap(), "native code\n");
        assert_eq!(compiled.footprint, Footprint { code_bytes: 12, instance_bytes: 4096, instances: 3 });
        let mut written = Vec::new();
        write(&mut written, &key(), &compiled).unwrap();
        assert_eq!(written, FIXTURE);
    }

    #[test]
    fn no_damage_goes_unnoticed() {
        for index in 0..FIXTURE.len() {
            let mut flipped = FIXTURE.to_vec();
            flipped[index] ^= 1;
            assert!(read(&flipped, &key()).is_err() && read(&FIXTURE[..index], &key()).is_err(), "at byte {index}");
        }
        assert!(read(&[FIXTURE, b"x"].concat(), &key()).is_err());
        assert!(read(FIXTURE, &Key { plugin: sha256("another"), ..key() }).is_err());
    }
}
