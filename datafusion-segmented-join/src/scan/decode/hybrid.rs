//! Parquet's mix of repeated and bit-packed runs, which holds dictionary codes and definition levels.

use std::hint::select_unpredictable;

use datafusion::common::Result;

use super::damaged;

/// Eight values of up to 32 bits, and room to load a word at the last.
const GROUP_BYTES: usize = 40;
/// So many bits fit in a word beside those of a byte.
pub const SHORT_RUN: usize = 56;

#[derive(Clone, Copy)]
pub enum Run {
    Repeated(u32),
    /// The position of its first byte.
    Packed(usize),
}

/// A place between two runs.
#[derive(Clone, Copy, Default)]
pub struct Cursor {
    byte: usize,
    /// How many values lie before it.
    pub values: usize,
}

impl Cursor {
    /// Passes the next run of single bits and gives them, if it has at most [`SHORT_RUN`]. Scattered
    /// NULLs make many such runs, so this does not branch on their kind.
    #[inline(always)]
    pub fn next_short_of_bits(&mut self, bytes: &[u8], total: usize) -> Option<u64> {
        let word = u64::from_le_bytes(*bytes.get(self.byte..)?.first_chunk()?);
        let (is_packed, count, rest) = (word & 1 == 1, (word as u8 >> 1) as usize, word >> 8);
        let values = select_unpredictable(is_packed, 8 * count, count);
        if values > SHORT_RUN.min(total - self.values) {
            return None;
        }
        self.byte += 1 + select_unpredictable(is_packed, count, 1);
        self.values += values;
        Some(select_unpredictable(
            is_packed,
            rest,
            (rest & 1).wrapping_neg(),
        ))
    }

    /// Passes the next run, of which only the values before `total` count.
    #[inline(always)]
    pub fn next(&mut self, bytes: &[u8], width: usize, total: usize) -> Result<Run> {
        let (mut header, mut shift) = (0, 0);
        loop {
            let byte = bytes.get(self.byte).filter(|_| shift < 35);
            let byte = *byte.ok_or_else(|| damaged("its runs end early"))?;
            header |= usize::from(byte & 127) << shift;
            (self.byte, shift) = (self.byte + 1, shift + 7);
            if byte < 128 {
                break;
            }
        }
        let (start, left) = (self.byte, total - self.values);
        let (run, values, length) = match header & 1 {
            0 => {
                let length = width.div_ceil(8);
                let value = word_at(bytes, start) & ((1 << (8 * length)) - 1);
                (Run::Repeated(value as u32), (header >> 1).min(left), length)
            }
            _ => {
                let values = (8 * (header >> 1)).min(left);
                (Run::Packed(start), values, (values * width).div_ceil(8))
            }
        };
        (self.byte, self.values) = (start + length, self.values + values);
        match self.byte <= bytes.len() {
            true => Ok(run),
            false => Err(damaged("its runs end early")),
        }
    }
}

/// Eight bytes, with zeros for those past the end.
#[inline(always)]
pub fn word_at(bytes: &[u8], start: usize) -> u64 {
    let rest = bytes.get(start..).unwrap_or_default();
    u64::from_le_bytes(rest.first_chunk().copied().unwrap_or_else(|| padded(rest)))
}

#[cold]
fn padded<const N: usize>(bytes: &[u8]) -> [u8; N] {
    let mut padded = [0; N];
    padded[..bytes.len()].copy_from_slice(bytes);
    padded
}

/// All `total` values. `width` is at most 32.
pub fn unpack(bytes: &[u8], width: usize, total: usize, room: usize) -> Result<Vec<u32>> {
    let mut values = vec![0; total + room.max(16)];
    macro_rules! by_width {
        ($($width:literal)+) => {
            match width {
                $($width => unpack_into::<$width>(bytes, total, &mut values)?,)+
                _ => {}
            }
        };
    }
    by_width!(1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31 32);
    values[total..].fill(0);
    Ok(values)
}

/// Writes whole groups, so it may overwrite up to 16 values after a run.
fn unpack_into<const WIDTH: usize>(bytes: &[u8], total: usize, values: &mut [u32]) -> Result<()> {
    let mut cursor = Cursor::default();
    while cursor.values < total {
        let first = cursor.values;
        let run = cursor.next(bytes, WIDTH, total)?;
        let count = cursor.values - first;
        match run {
            Run::Repeated(value) if count <= 16 => values[first..first + 16].fill(value),
            Run::Repeated(value) => values[first..cursor.values].fill(value),
            Run::Packed(mut start) => {
                for group in values[first..][..count.next_multiple_of(8)]
                    .as_chunks_mut()
                    .0
                {
                    match bytes[start..].first_chunk() {
                        Some(packed) => unpack_group::<WIDTH>(packed, group),
                        None => unpack_group::<WIDTH>(&padded(&bytes[start..]), group),
                    }
                    start += WIDTH;
                }
            }
        }
    }
    Ok(())
}

#[inline(always)]
fn unpack_group<const WIDTH: usize>(packed: &[u8; GROUP_BYTES], group: &mut [u32; 8]) {
    for (position, value) in group.iter_mut().enumerate() {
        *value = value_at(packed, position * WIDTH, WIDTH);
    }
}

#[inline(always)]
fn value_at(bytes: &[u8], bit: usize, width: usize) -> u32 {
    (word_at(bytes, bit / 8) >> (bit % 8) & ((1 << width) - 1)) as u32
}

/// Replaces each of the rising `positions`, which are below `total`, with the value there.
///
/// `from` is left before the first, so that a later call need not start from the page's first run.
pub fn pick(
    bytes: &[u8],
    width: usize,
    total: usize,
    from: &mut Cursor,
    positions: &mut [u32],
) -> Result<()> {
    if width == 0 {
        positions.fill(0);
        return Ok(());
    }
    let is_ahead = positions
        .first()
        .is_some_and(|&it| it as usize >= from.values);
    let mut cursor = if is_ahead { *from } else { Cursor::default() };
    let (mut before, mut run) = (cursor, Run::Repeated(0));
    for (number, position) in positions.iter_mut().enumerate() {
        while *position as usize >= cursor.values {
            before = cursor;
            run = cursor.next(bytes, width, total)?;
        }
        if number == 0 {
            *from = before;
        }
        *position = match run {
            Run::Repeated(value) => value,
            Run::Packed(start) => value_at(
                bytes,
                8 * start + (*position as usize - before.values) * width,
                width,
            ),
        };
    }
    Ok(())
}
