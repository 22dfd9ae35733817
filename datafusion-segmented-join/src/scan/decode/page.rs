//! One data page, of which only the rows that are asked for are decoded.

use bytes::Bytes;
use datafusion::arrow::array::{ArrayRef, UInt32Array, new_null_array};
use datafusion::arrow::buffer::ScalarBuffer;
use datafusion::common::Result;
use datafusion::parquet::basic::Encoding;
use datafusion::parquet::column::page::Page;

use super::hybrid::{self, Cursor};
use super::plain::{Layout, Plain};
use super::validity::{SPARE, Validity};
use super::{Rows, damaged};

/// Unpacking all codes is quicker than picking out more than one in so many.
const SPARSE: usize = 6;

pub struct DataPage {
    /// Its first row, in the row group.
    start: usize,
    pub end: usize,
    validity: Option<Validity>,
    values: Values,
}

enum Values {
    Plain(Plain),
    Packed {
        runs: Bytes,
        width: usize,
        from: Cursor,
    },
    /// A code for each row.
    Unpacked(ScalarBuffer<u32>),
    AllNull,
}

pub enum Picked {
    Values(ArrayRef),
    /// Positions in the dictionary. That of a NULL is one too, or zero.
    Codes(UInt32Array),
}

impl DataPage {
    pub fn new(page: Page, start: usize, is_optional: bool, layout: &Layout) -> Result<Self> {
        let (bytes, rows) = (page.buffer(), page.num_values() as usize);
        let levels = match &page {
            Page::DataPageV2 {
                rep_levels_byte_len: skipped,
                def_levels_byte_len: length,
                ..
            } => *skipped as usize..*skipped as usize + *length as usize,
            _ if !is_optional => 0..0,
            Page::DataPage {
                def_level_encoding: Encoding::RLE,
                ..
            } => 4..4 + hybrid::word_at(bytes, 0) as u32 as usize,
            _ => return Err(damaged("its levels are not in runs")),
        };
        let (values, levels) = (levels.end, bytes.get(levels));
        let levels = levels.ok_or_else(|| damaged("its levels end early"))?;
        let validity = is_optional.then(|| Validity::new(levels, rows));
        let validity = validity.transpose()?.flatten();
        let (bytes, count) = (
            bytes.slice(values..),
            validity.as_ref().map_or(rows, |it| it.values),
        );
        let values = match (page.encoding(), bytes.first()) {
            _ if count == 0 => Values::AllNull,
            (Encoding::PLAIN, _) => Values::Plain(Plain::new(bytes, count, layout)?),
            (Encoding::RLE_DICTIONARY | Encoding::PLAIN_DICTIONARY, Some(&width @ 0..=32)) => {
                Values::Packed {
                    runs: bytes.slice(1..),
                    width: width.into(),
                    from: Cursor::default(),
                }
            }
            _ => return Err(damaged("its encoding is not one that the footer lists")),
        };
        Ok(Self {
            start,
            end: start + rows,
            validity,
            values,
        })
    }

    /// `rows` lie in the page, and there is one at least. Codes are below `dictionary_length`.
    pub fn pick(
        &mut self,
        rows: &Rows,
        layout: &Layout,
        dictionary_length: usize,
    ) -> Result<Picked> {
        let (start, validity) = (self.start, self.validity.as_ref());
        let nulls = validity.map(|it| it.nulls(rows, start));
        let nulls = nulls.filter(|it| it.null_count() > 0);
        let count = validity.map_or(self.end - start, |it| it.values);
        let positions = || {
            let mut positions: Vec<u32> = match rows {
                Rows::All(range) => (range.clone().map(|row| (row - start) as u32)).collect(),
                Rows::Some(rows) => rows.iter().map(|row| row - start as u32).collect(),
            };
            validity.inspect(|it| it.to_positions(&mut positions));
            positions
        };
        let check = |codes: &[u32]| match codes.iter().fold(0, |most, &it| it.max(most)) as usize {
            most if most < dictionary_length => Ok(()),
            _ => Err(damaged("a code is not in its dictionary")),
        };
        let codes = match (&mut self.values, rows) {
            (Values::AllNull, _) => {
                return Ok(Picked::Values(new_null_array(
                    &layout.data_type,
                    rows.len(),
                )));
            }
            (Values::Plain(plain), Rows::All(range)) if validity.is_none() => {
                let at = Rows::All(range.start - start..range.end - start);
                return plain.pick(&at, None, layout).map(Picked::Values);
            }
            (Values::Plain(plain), _) => {
                let values = plain.pick(&Rows::Some(&positions()), nulls, layout);
                return values.map(Picked::Values);
            }
            (Values::Packed { runs, width, from }, Rows::Some(rows))
                if SPARSE * (rows.len() - 1) <= (rows[rows.len() - 1] - rows[0]) as usize =>
            {
                let mut codes = positions();
                hybrid::pick(runs, *width, count, from, &mut codes)?;
                check(&codes)?;
                codes.into()
            }
            (Values::Packed { runs, width, .. }, _) => {
                let mut codes = hybrid::unpack(runs, *width, count, SPARE)?;
                check(&codes)?;
                if let Some(validity) = validity {
                    codes = validity.spread(&codes, self.end - start);
                }
                self.values = Values::Unpacked(codes.into());
                return self.pick(rows, layout, dictionary_length);
            }
            (Values::Unpacked(codes), Rows::All(range)) => {
                codes.slice(range.start - start, range.len())
            }
            (Values::Unpacked(codes), Rows::Some(rows)) => {
                let codes: &[u32] = codes;
                let picked = rows.iter().map(|&row| codes[row as usize - start]);
                picked.collect::<Vec<_>>().into()
            }
        };
        Ok(Picked::Codes(UInt32Array::new(codes, nulls)))
    }
}
