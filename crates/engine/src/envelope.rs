//! The fixed header that every file of ours starts with: magic, version, length and checksum.

use std::ops::Range;

pub(crate) const HEADER_BYTES: usize = 64;
const VERSION: Range<usize> = 8..12;
const LENGTH: Range<usize> = 16..24;
const HEAD_LENGTH: Range<usize> = 24..32;
const CHECKSUM: Range<usize> = 32..64;

/// Why stored bytes were refused.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum FormatError {
    #[error("it is empty")]
    Empty,
    #[error("it was not written by tensorkiln, or is another kind of file")]
    Foreign,
    #[error("it has format version {found}, and this release reads up to {supported}; upgrade tensorkiln")]
    Newer { found: u32, supported: u32 },
    #[error("it is cut short: {found} of {expected} bytes")]
    Truncated { found: usize, expected: u64 },
    #[error("it is damaged: {0}")]
    Damaged(String),
}

/// One kind of file.
pub(crate) struct Envelope {
    pub magic: [u8; 8],
    pub version: u32,
}

pub(crate) struct Opened<'a> {
    /// The protobuf message that follows the header.
    pub head: &'a [u8],
    pub checksum: [u8; 32],
}

/// Covers every byte but its own.
fn checksum(header: &[u8], body: blake3::Hash) -> [u8; 32] {
    blake3::Hasher::new().update(&header[..CHECKSUM.start]).update(body.as_bytes()).finalize().into()
}

impl Envelope {
    /// The header of a file of this length, which `head_bytes` of protobuf follow. `body` is the hash of all the rest.
    pub fn header(&self, length: usize, head_bytes: usize, body: blake3::Hash) -> [u8; HEADER_BYTES] {
        let mut header = [0; HEADER_BYTES];
        header[..8].copy_from_slice(&self.magic);
        header[VERSION].copy_from_slice(&self.version.to_le_bytes());
        header[LENGTH].copy_from_slice(&(length as u64).to_le_bytes());
        header[HEAD_LENGTH].copy_from_slice(&(head_bytes as u64).to_le_bytes());
        let checksum = checksum(&header, body);
        header[CHECKSUM].copy_from_slice(&checksum);
        header
    }

    /// Fills in the first [`HEADER_BYTES`] of `file`, which `head_bytes` of protobuf follow.
    pub fn seal(&self, file: &mut [u8], head_bytes: usize) {
        let header = self.header(file.len(), head_bytes, crate::hash(&file[HEADER_BYTES..]));
        file[..HEADER_BYTES].copy_from_slice(&header);
    }

    pub fn wrap(&self, head: &[u8]) -> Vec<u8> {
        let mut file = [&[0; HEADER_BYTES], head].concat();
        self.seal(&mut file, head.len());
        file
    }

    pub fn open<'a>(&self, file: &'a [u8]) -> Result<Opened<'a>, FormatError> {
        self.open_with(file, crate::hash)
    }

    /// [`Envelope::open`], with a function that gives the hash of all that follows the header.
    pub fn open_with<'a>(
        &self,
        file: &'a [u8],
        hash: impl FnOnce(&[u8]) -> blake3::Hash,
    ) -> Result<Opened<'a>, FormatError> {
        let number = |field: Range<usize>| file[field].iter().rev().fold(0, |sum, &byte| sum << 8 | u64::from(byte));
        let truncated = |expected| FormatError::Truncated { found: file.len(), expected };
        if file.is_empty() {
            return Err(FormatError::Empty);
        } else if !self.magic.starts_with(&file[..file.len().min(8)]) {
            return Err(FormatError::Foreign);
        } else if file.len() < HEADER_BYTES {
            return Err(truncated(HEADER_BYTES as u64));
        } else if number(VERSION) > self.version.into() {
            return Err(FormatError::Newer { found: number(VERSION) as u32, supported: self.version });
        }
        // Bytes past the stated length are ignored: programs often hand over a buffer with room to spare.
        let file = file.get(..number(LENGTH) as usize).ok_or(truncated(number(LENGTH)))?;
        let damaged = || FormatError::Damaged("its checksum does not match".into());
        let head = file.get(HEADER_BYTES..).and_then(|body| body.get(..number(HEAD_LENGTH) as usize));
        let head = head.ok_or_else(damaged)?;
        let checksum = checksum(file, hash(&file[HEADER_BYTES..]));
        if checksum != file[CHECKSUM] {
            return Err(damaged());
        }
        Ok(Opened { head, checksum })
    }
}

impl From<prost::DecodeError> for FormatError {
    fn from(error: prost::DecodeError) -> Self {
        Self::Damaged(error.to_string())
    }
}
