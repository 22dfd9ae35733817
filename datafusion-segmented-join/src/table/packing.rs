//! Packs composite keys and short strings into a few words, so that a slot can hold the whole key.

use std::ops::Range;

use super::keys::Keys;

/// The widest packed key. Beyond this, following a pointer costs less than the larger table.
pub const MAX_WORDS: usize = 4;

/// Where each key column lies in the packed key.
pub struct Packing {
    fields: Vec<Field>,
    bytes: usize,
}

/// A value padded to `width`, then its length if it is a string, then a flag if NULL can match.
struct Field {
    column: usize,
    offset: usize,
    width: usize,
    is_string: bool,
    has_null_flag: bool,
}

impl Field {
    fn end(&self) -> usize {
        self.offset + self.width + usize::from(self.is_string) + usize::from(self.has_null_flag)
    }
}

impl Packing {
    /// The packing for these build keys, if they are short enough.
    pub fn choose(segments: &[Keys], null_matches: &[bool]) -> Option<Self> {
        let mut fields = Vec::new();
        for (column, &has_null_flag) in null_matches.iter().enumerate() {
            let fixed = segments.first()?.columns[column].fixed(0..0);
            let width = match fixed {
                Some((width, _)) => width,
                None => longest_string(segments, column)?,
            };
            fields.push(Field {
                column,
                offset: 0,
                width,
                is_string: fixed.is_none(),
                has_null_flag,
            });
        }
        // A string at offset zero is packed with whole-word loads.
        fields.sort_by_key(|field| !field.is_string);
        let mut bytes = 0;
        for field in &mut fields {
            field.offset = bytes;
            bytes = field.end();
        }
        (bytes <= MAX_WORDS * 8).then_some(Self { fields, bytes })
    }

    pub fn words(&self) -> usize {
        self.bytes.div_ceil(8).max(1)
    }

    pub fn pack<const N: usize>(&self, keys: &Keys, rows: Range<usize>, packed: &mut [[u64; N]]) {
        packed.fill([0; N]);
        for field in &self.fields {
            let column = &keys.columns[field.column];
            match column.fixed(rows.clone()) {
                Some((4, bytes)) => put_fixed::<4, N>(bytes, field.offset, packed),
                Some((8, bytes)) => put_fixed::<8, N>(bytes, field.offset, packed),
                Some((16, bytes)) => put_fixed::<16, N>(bytes, field.offset, packed),
                None if field.offset == 0 => put_leading_string(keys, field, rows.clone(), packed),
                _ => column.for_each(rows.clone(), |position, tail, len| {
                    put_bytes(field, &tail[..len], &mut packed[position]);
                }),
            }
            if let Some(nulls) = column.nulls.as_ref().filter(|_| field.has_null_flag) {
                for (key, _) in packed
                    .iter_mut()
                    .zip(rows.clone())
                    .filter(|(_, row)| nulls.is_null(*row))
                {
                    let bytes = &mut bytes_of(key)[field.offset..field.end()];
                    bytes.fill(0);
                    bytes[bytes.len() - 1] = 1;
                }
            }
        }
    }
}

fn longest_string(segments: &[Keys], column: usize) -> Option<usize> {
    let mut longest = 0;
    for keys in segments {
        keys.columns[column].for_each(0..keys.rows, |_, _, len| longest = longest.max(len));
        if longest >= MAX_WORDS * 8 {
            return None;
        }
    }
    Some(longest)
}

#[inline(always)]
fn bytes_of<const N: usize>(key: &mut [u64; N]) -> &mut [u8] {
    bytemuck::cast_slice_mut(key.as_mut_slice())
}

fn put_fixed<const WIDTH: usize, const N: usize>(
    bytes: &[u8],
    offset: usize,
    packed: &mut [[u64; N]],
) {
    for (key, value) in packed.iter_mut().zip(bytes.as_chunks::<WIDTH>().0) {
        bytes_of(key)[offset..offset + WIDTH].copy_from_slice(value);
    }
}

/// A probe string longer than the field is cut short, but its length then matches no build key.
#[inline(always)]
fn length_byte(len: usize) -> u8 {
    len.min(u8::MAX.into()) as u8
}

#[inline(always)]
fn put_bytes<const N: usize>(field: &Field, value: &[u8], key: &mut [u64; N]) {
    let bytes = &mut bytes_of(key)[field.offset..];
    let kept = value.len().min(field.width);
    bytes[..kept].copy_from_slice(&value[..kept]);
    if field.is_string {
        bytes[field.width] = length_byte(value.len());
    }
}

fn put_leading_string<const N: usize>(
    keys: &Keys,
    field: &Field,
    rows: Range<usize>,
    packed: &mut [[u64; N]],
) {
    let mut masks = [[0u64; N]; MAX_WORDS * 8];
    for (len, mask) in masks.iter_mut().enumerate().take(field.width + 1) {
        bytes_of(mask)[..len].fill(u8::MAX);
    }
    keys.columns[field.column].for_each(rows, |position, tail, len| {
        let key = &mut packed[position];
        let Some(words) = tail.as_chunks::<8>().0.first_chunk::<N>() else {
            return put_bytes(field, &tail[..len], key);
        };
        let mask = &masks[len.min(field.width)];
        *key = std::array::from_fn(|word| u64::from_ne_bytes(words[word]) & mask[word]);
        bytes_of(key)[field.width] = length_byte(len);
    });
}
