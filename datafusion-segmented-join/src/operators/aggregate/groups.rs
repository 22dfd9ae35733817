//! Numbers the groups of an aggregate. The columns of a key are packed into a few words, so that a
//! lookup compares them all at once.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayData, ArrayRef, AsArray, StringViewArray, make_array};
use datafusion::arrow::buffer::{BooleanBuffer, Buffer, NullBuffer};
use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::common::{Result, exec_err};

use super::slots::Slots;
use super::strings::Strings;
use super::{FAR_AHEAD, NEAR_AHEAD};
use crate::hardware::prefetch_whole;
use crate::table::mix;

const MAX_WORDS: usize = 6;
const SEED: u64 = 0x4528_21E6_38D0_1377;

/// Where the columns lie in a key.
#[derive(Debug)]
pub struct Layout {
    columns: Vec<Packed>,
    words: usize,
}

#[derive(Debug)]
struct Packed {
    data_type: DataType,
    width: usize,
    /// The word and the bit at which the value starts.
    value: (usize, u32),
    /// Likewise for the flag of a NULL, whose value is zero.
    null: Option<(usize, u32)>,
}

impl Layout {
    /// `None` unless equal keys have equal bytes, and those are few.
    pub fn of(fields: &[FieldRef]) -> Option<Self> {
        let mut used: Vec<u32> = Vec::new();
        let mut place = |bits: u32| match used.iter().position(|used| used + bits <= 64) {
            Some(word) => {
                used[word] += bits;
                (word, used[word] - bits)
            }
            None => {
                let word = used.len();
                used.resize(word + bits.div_ceil(64) as usize, bits.min(64));
                (word, 0)
            }
        };
        let mut columns = Vec::new();
        for field in fields {
            let width = match field.data_type() {
                DataType::Utf8View => 16,
                other if other.is_floating() => return None,
                other => other.primitive_width().filter(|&it| it <= 16)?,
            };
            let value = place(8 * width as u32);
            columns.push(Packed {
                data_type: field.data_type().clone(),
                width,
                value,
                null: field.is_nullable().then(|| place(1)),
            });
        }
        let words = used.len();
        (1..=MAX_WORDS)
            .contains(&words)
            .then_some(Self { columns, words })
    }
}

pub struct Groups {
    layout: Arc<Layout>,
    slots: Slots,
    /// The key of each group.
    keys: Vec<u64>,
    /// One for each column.
    strings: Vec<Strings>,
    batch_keys: Vec<u64>,
    hashes: Vec<u32>,
}

impl Groups {
    pub fn new(layout: Arc<Layout>) -> Self {
        Self {
            slots: Slots::default(),
            keys: Vec::new(),
            strings: layout.columns.iter().map(|_| Strings::default()).collect(),
            batch_keys: Vec::new(),
            hashes: Vec::new(),
            layout,
        }
    }

    pub fn len(&self) -> usize {
        self.slots.len()
    }

    pub fn bytes(&self) -> usize {
        let strings: usize = self.strings.iter().map(Strings::bytes).sum();
        self.slots.bytes() + 8 * (self.keys.capacity() + self.batch_keys.capacity()) + strings
    }

    /// Gives the group of each row in `numbers`, and about how many rows differ from the one before.
    pub fn assign(&mut self, columns: &[ArrayRef], numbers: &mut Vec<usize>) -> Result<usize> {
        let (rows, words) = (columns[0].len(), self.layout.words);
        self.batch_keys.clear();
        self.batch_keys.resize(rows * words, 0);
        for ((packed, strings), array) in self
            .layout
            .columns
            .iter()
            .zip(&mut self.strings)
            .zip(columns)
        {
            packed.pack(array, strings, &mut self.batch_keys, words)?;
        }
        self.slots.reserve(rows);
        numbers.resize(rows, 0);
        match words {
            1 => self.find_all::<1>(numbers),
            2 => self.find_all::<2>(numbers),
            3 => self.find_all::<3>(numbers),
            4 => self.find_all::<4>(numbers),
            5 => self.find_all::<5>(numbers),
            _ => self.find_all::<MAX_WORDS>(numbers),
        }
        let changes = self.hashes.iter().zip(self.hashes.iter().skip(1));
        Ok(1 + changes.filter(|(a, b)| a != b).count())
    }

    fn find_all<const WORDS: usize>(&mut self, numbers: &mut [usize]) {
        let Self {
            slots,
            keys,
            hashes,
            ..
        } = self;
        let batch = self.batch_keys.as_chunks::<WORDS>().0;
        // One round leaves keys that count up in crowded stretches of the table.
        let hash =
            |key: &[u64; WORDS]| mix(key.iter().fold(SEED, |all, &word| mix(all, word)), SEED);
        hashes.clear();
        hashes.extend(batch.iter().map(|key| (hash(key) >> 32) as u32));
        let is_cached = slots.is_cached();
        for (row, (key, number)) in batch.iter().zip(numbers).enumerate() {
            let known = keys.as_chunks::<WORDS>().0;
            if !is_cached && let Some(&far) = hashes.get(row + FAR_AHEAD) {
                slots.prefetch(far);
                prefetch_whole(known, slots.peek(hashes[row + NEAR_AHEAD]).min(known.len()));
            }
            let is_same =
                |it: usize| known[it].iter().zip(key).fold(0, |all, (a, b)| all | a ^ b) == 0;
            *number = slots.find_or_add(hashes[row], is_same);
            if *number == known.len() {
                keys.extend_from_slice(key);
            }
        }
    }

    /// The keys, in the order of their numbers.
    pub fn into_columns(self) -> Result<Vec<ArrayRef>> {
        drop(self.slots);
        let columns = self.layout.columns.iter().zip(self.strings);
        (columns.map(|(packed, strings)| packed.unpack(&self.keys, self.layout.words, strings)))
            .collect()
    }
}

impl Packed {
    fn pack(
        &self,
        array: &ArrayRef,
        strings: &mut Strings,
        keys: &mut [u64],
        words: usize,
    ) -> Result<()> {
        let (word, shift) = self.value;
        let (data, interned);
        let bytes: &[u8] = match array.as_string_view_opt() {
            Some(text) => {
                interned = strings.intern(text);
                bytemuck::cast_slice(&interned)
            }
            None => {
                data = array.to_data();
                &data.buffers()[0][data.offset() * self.width..]
            }
        };
        let rows = keys.chunks_exact_mut(words);
        macro_rules! pack {
            ($type:ty) => {
                for (key, value) in rows.zip(bytes.as_chunks().0) {
                    key[word] |= u64::from(<$type>::from_ne_bytes(*value)) << shift;
                }
            };
        }
        match self.width {
            1 => pack!(u8),
            2 => pack!(u16),
            4 => pack!(u32),
            8 => pack!(u64),
            _ => {
                for (key, value) in rows.zip(bytes.as_chunks().0) {
                    let value = u128::from_ne_bytes(*value);
                    (key[word], key[word + 1]) = (value as u64, (value >> 64) as u64);
                }
            }
        }
        let Some(nulls) = array.nulls().filter(|it| it.null_count() > 0) else {
            return Ok(());
        };
        let Some((null_word, null_shift)) = self.null else {
            return exec_err!("a GROUP BY key that is declared NOT NULL holds a NULL");
        };
        let mask = (u64::MAX >> (64 - 8 * self.width.min(8))) << shift;
        for row in (!nulls.inner()).set_indices() {
            let key = &mut keys[row * words..][..words];
            (key[word..][..self.width.div_ceil(8)].iter_mut()).for_each(|it| *it &= !mask);
            key[null_word] |= 1 << null_shift;
        }
        Ok(())
    }

    fn unpack(&self, keys: &[u64], words: usize, strings: Strings) -> Result<ArrayRef> {
        let ((word, shift), count) = (self.value, keys.len() / words);
        let nulls = self.null.map(|(word, shift)| {
            BooleanBuffer::collect_bool(count, |row| keys[row * words + word] >> shift & 1 == 0)
        });
        let nulls = nulls.map(NullBuffer::new).filter(|it| it.null_count() > 0);
        let rows = keys.chunks_exact(words);
        macro_rules! unpack {
            ($type:ty) => {
                Buffer::from_vec(rows.map(|key| (key[word] >> shift) as $type).collect())
            };
        }
        let values = match self.width {
            1 => unpack!(u8),
            2 => unpack!(u16),
            4 => unpack!(u32),
            8 => unpack!(u64),
            _ => {
                let value = |key: &[u64]| u128::from(key[word]) | u128::from(key[word + 1]) << 64;
                Buffer::from_vec(rows.map(value).collect())
            }
        };
        if self.data_type == DataType::Utf8View {
            return Ok(Arc::new(StringViewArray::try_new(
                values.into(),
                strings.into_buffers(),
                nulls,
            )?));
        }
        let data = ArrayData::builder(self.data_type.clone()).len(count);
        Ok(make_array(data.add_buffer(values).nulls(nulls).build()?))
    }
}
