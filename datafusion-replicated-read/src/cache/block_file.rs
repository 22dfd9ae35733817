//! The stored form of one block, version 1. Numbers are little-endian.
//!
//! ```text
//! "DFRR"  version: u32  checksum: u64  index: u64  label length: u32  label  payload
//! ```
//!
//! The checksum is the XXH64, with seed 0, of all that follows it. The label names the object and its
//! version, so a file under a wrong name is noticed too.

use std::hash::{BuildHasher, Hasher};

use bytes::{Buf, BufMut, Bytes};

const MAGIC: &[u8] = b"DFRR";
pub const VERSION: u32 = 1;
const CHECKED_FROM: usize = 16;

pub fn xxh64(parts: &[&[u8]]) -> u64 {
    let mut hasher = foyer::DefaultHasher::default().build_hasher();
    parts.iter().for_each(|part| hasher.write(part));
    hasher.finish()
}

pub struct BlockFile {
    pub index: u64,
    pub label: String,
    pub payload: Bytes,
}

impl BlockFile {
    /// What goes before the payload.
    pub fn header(&self) -> Vec<u8> {
        let mut checked = Vec::new();
        checked.put_u64_le(self.index);
        checked.put_u32_le(self.label.len() as u32);
        checked.put_slice(self.label.as_bytes());
        let checksum = xxh64(&[&checked, &self.payload]);
        [
            MAGIC,
            &VERSION.to_le_bytes(),
            &checksum.to_le_bytes(),
            &checked,
        ]
        .concat()
    }

    /// `None` if `file` is damaged in any way.
    pub fn decode(mut file: Bytes) -> Option<Self> {
        let checksum = xxh64(&[file.get(CHECKED_FROM..)?]);
        let is_whole = file.split_to(MAGIC.len()) == MAGIC
            && file.get_u32_le() == VERSION
            && file.get_u64_le() == checksum;
        if !is_whole {
            return None;
        }
        let index = file.try_get_u64_le().ok()?;
        let length = file.try_get_u32_le().ok()? as usize;
        Some(Self {
            index,
            label: String::from_utf8(file.get(..length)?.to_vec()).ok()?,
            payload: file.slice(length..),
        })
    }
}
