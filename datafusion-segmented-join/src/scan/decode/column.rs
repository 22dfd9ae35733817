//! One column of a row group. It is read from front to back, and skips pages that no row is asked of.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use bytes::buf::Reader;
use bytes::{Buf, Bytes};
use datafusion::arrow::array::{
    Array, ArrayRef, BooleanBufferBuilder, UInt32Array, new_null_array,
};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::{concat, take};
use datafusion::common::Result;
use datafusion::parquet::basic::Encoding;
use datafusion::parquet::column::page::{Page, PageReader};
use datafusion::parquet::errors::{ParquetError, Result as ParquetResult};
use datafusion::parquet::file::metadata::ColumnChunkMetaData;
use datafusion::parquet::file::reader::{ChunkReader, Length};
use datafusion::parquet::file::serialized_reader::SerializedPageReader;

use super::page::{DataPage, Picked};
use super::plain::{Layout, Plain};
use super::{Rows, damaged};

/// Whether the pages of `chunk` are plain or dictionary codes, with their levels in runs.
#[expect(
    deprecated,
    reason = "old writers list BIT_PACKED for levels that a flat column lacks"
)]
pub fn can_decode(chunk: &ColumnChunkMetaData) -> bool {
    use Encoding::{BIT_PACKED, PLAIN, PLAIN_DICTIONARY, RLE, RLE_DICTIONARY};
    let has_runs =
        chunk.column_descr().max_def_level() == 0 || chunk.encodings().any(|it| it == RLE);
    let has_levels = has_runs || chunk.encodings().all(|it| it != BIT_PACKED);
    let is_known = |it| {
        matches!(
            it,
            PLAIN | PLAIN_DICTIONARY | RLE_DICTIONARY | RLE | BIT_PACKED
        )
    };
    has_levels && chunk.encodings().all(is_known)
}

pub struct ColumnReader {
    source: SerializedPageReader<Chunk>,
    layout: Layout,
    is_optional: bool,
    rows: usize,
    dictionary: ArrayRef,
    pages: VecDeque<DataPage>,
    /// The first row of the next page in `source`.
    next_row: usize,
}

/// What a test says of NULL, and of each value in a column's dictionary.
pub type Verdicts = Option<(bool, Vec<bool>)>;

impl ColumnReader {
    /// `bytes` are those of `chunk`, which has `rows`.
    pub fn new(
        bytes: Bytes,
        chunk: &ColumnChunkMetaData,
        rows: usize,
        layout: Layout,
    ) -> Result<Self> {
        let start = chunk.byte_range().0;
        Ok(Self {
            source: SerializedPageReader::new(Arc::new(Chunk { start, bytes }), chunk, rows, None)?,
            is_optional: chunk.column_descr().max_def_level() > 0,
            dictionary: new_null_array(&layout.data_type, 0),
            pages: VecDeque::new(),
            next_row: 0,
            layout,
            rows,
        })
    }

    /// There is at least one of `rows`, and none lies before the first row of an earlier call.
    pub fn values(&mut self, rows: &Rows) -> Result<ArrayRef> {
        let parts = self
            .pick(rows)?
            .into_iter()
            .map(|part| self.values_of(part));
        match &parts.collect::<Result<Vec<_>>>()?[..] {
            [only] => Ok(only.clone()),
            parts => Ok(concat(
                &parts.iter().map(AsRef::as_ref).collect::<Vec<_>>(),
            )?),
        }
    }

    /// Which of `rows` pass `test`. If the dictionary has at most `max_tested` values, it is tested
    /// instead, once, into `verdicts`.
    pub fn passing(
        &mut self,
        rows: &Rows,
        test: &dyn Fn(ArrayRef) -> Result<BooleanBuffer>,
        verdicts: &mut Verdicts,
        max_tested: usize,
    ) -> Result<BooleanBuffer> {
        let mut passing = BooleanBufferBuilder::new(rows.len());
        for part in self.pick(rows)? {
            let has_codes = matches!(part, Picked::Codes(_));
            if has_codes && verdicts.is_none() && self.dictionary.len() <= max_tested {
                let of_null = test(new_null_array(&self.layout.data_type, 1))?.value(0);
                *verdicts = Some((of_null, test(self.dictionary.clone())?.iter().collect()));
            }
            passing.append_buffer(&match (part, &verdicts) {
                (Picked::Codes(codes), Some((of_null, table))) => look_up(&codes, *of_null, table),
                (part, _) => test(self.values_of(part)?)?,
            });
        }
        Ok(passing.finish())
    }

    fn values_of(&self, part: Picked) -> Result<ArrayRef> {
        match part {
            Picked::Values(values) => Ok(values),
            Picked::Codes(codes) => Ok(take(&self.dictionary, &codes, None)?),
        }
    }

    /// A part for each page that has some of `rows`.
    fn pick(&mut self, rows: &Rows) -> Result<Vec<Picked>> {
        let first = rows.first().unwrap_or(0);
        self.pages.retain(|page| page.end > first);
        let (mut parts, mut rest) = (Vec::new(), rows.clone());
        while let Some(row) = rest.first() {
            let Some(page) = self.pages.iter_mut().find(|page| page.end > row) else {
                self.advance_to(row)?;
                continue;
            };
            let (own, later) = rest.split(page.end);
            parts.push(page.pick(&own, &self.layout, self.dictionary.len())?);
            rest = later;
        }
        Ok(parts)
    }

    /// Takes the next page, or skips it if it ends before `row`.
    fn advance_to(&mut self, row: usize) -> Result<()> {
        let too_few = || damaged("its column has fewer rows than the row group");
        // The `parquet` crate panics here on a header of one type with the fields of another.
        let next = catch_unwind(AssertUnwindSafe(|| self.source.peek_next_page()));
        let next = next.map_err(|_| damaged("its header contradicts itself"))??;
        let next = next.ok_or_else(too_few)?;
        if let Some(rows) = next.num_levels.filter(|_| !next.is_dict) {
            if rows > self.rows - self.next_row {
                return Err(damaged("its column has more rows than the row group"));
            } else if self.next_row + rows <= row {
                self.next_row += rows;
                return Ok(self.source.skip_next_page()?);
            }
        }
        match self.source.get_next_page()?.ok_or_else(too_few)? {
            Page::DictionaryPage { .. } if self.next_row > 0 || !self.dictionary.is_empty() => {
                return Err(damaged("its column has a dictionary out of place"));
            }
            Page::DictionaryPage {
                buf, num_values, ..
            } => {
                let values = Plain::new(buf, num_values as usize, &self.layout)?;
                self.dictionary =
                    values.pick(&Rows::All(0..num_values as usize), None, &self.layout)?;
            }
            page => {
                let page = DataPage::new(page, self.next_row, self.is_optional, &self.layout)?;
                self.next_row = page.end;
                self.pages.push_back(page);
            }
        }
        Ok(())
    }
}

fn look_up(codes: &UInt32Array, of_null: bool, verdicts: &[bool]) -> BooleanBuffer {
    let (groups, rest) = codes.values().as_chunks::<8>();
    let pack = |codes: &[u32]| {
        let bits = codes.iter().enumerate();
        bits.fold(0, |byte, (bit, &code)| {
            byte | u8::from(verdicts[code as usize]) << bit
        })
    };
    let mut bytes = Vec::with_capacity(groups.len() + 1);
    bytes.extend(groups.iter().map(|group| pack(group)));
    bytes.push(pack(rest));
    let passing = BooleanBuffer::new(bytes.into(), 0, codes.len());
    match codes.nulls() {
        None => passing,
        Some(known) if of_null => &passing | &!known.inner(),
        Some(known) => &passing & known.inner(),
    }
}

/// The bytes of a file from `start` on.
struct Chunk {
    start: u64,
    bytes: Bytes,
}

impl Length for Chunk {
    fn len(&self) -> u64 {
        self.start + self.bytes.len() as u64
    }
}

impl ChunkReader for Chunk {
    type T = Reader<Bytes>;

    fn get_read(&self, start: u64) -> ParquetResult<Self::T> {
        let length = self.len().saturating_sub(start) as usize;
        self.get_bytes(start, length).map(Buf::reader)
    }

    fn get_bytes(&self, start: u64, length: usize) -> ParquetResult<Bytes> {
        let start = start.checked_sub(self.start);
        let start =
            start.ok_or_else(|| ParquetError::General("a page lies before its column".into()))?;
        self.bytes.get_bytes(start, length)
    }
}
