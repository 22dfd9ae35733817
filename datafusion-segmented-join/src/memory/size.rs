//! The bytes that rows would take if they were copied out, each with values of its own.

use std::ops::Range;

use datafusion::arrow::array::{
    Array, AsArray, GenericListViewArray, OffsetSizeTrait, RecordBatch, downcast_dictionary_array,
    downcast_run_array,
};
use datafusion::arrow::datatypes::{ArrowNativeType, DataType};

use crate::gather::fixed_width;
use crate::hardware::with_newer_instructions;

const VIEW_BYTES: usize = 16;
const INLINE_VIEW_BYTES: usize = 12;

pub fn batch_bytes(batch: &RecordBatch) -> usize {
    batch
        .columns()
        .iter()
        .map(|column| bytes(column, 0..batch.num_rows()))
        .sum()
}

pub fn row_bytes(batch: &RecordBatch, row: usize) -> usize {
    batch
        .columns()
        .iter()
        .map(|column| bytes(column, row..row + 1))
        .sum()
}

/// An upper bound on [`row_bytes`].
pub fn max_row_bytes(batch: &RecordBatch) -> usize {
    batch
        .columns()
        .iter()
        .map(|column| max_value_bytes(column))
        .sum()
}

/// `batch` cut evenly, without copying, into slices of at most `max_rows` and about `max_bytes`.
pub fn slices(
    batch: &RecordBatch,
    max_rows: usize,
    max_bytes: usize,
) -> impl Iterator<Item = RecordBatch> + use<> {
    let rows = batch.num_rows();
    let parts = batch_bytes(batch).div_ceil(max_bytes.max(1)).max(1);
    let step = rows.div_ceil(parts).clamp(1, max_rows);
    let batch = batch.clone();
    (0..rows)
        .step_by(step)
        .map(move |start| batch.slice(start, step.min(rows - start)))
}

fn bytes(array: &dyn Array, rows: Range<usize>) -> usize {
    use DataType::*;
    let count = rows.len();
    match array.data_type() {
        Utf8 => 4 * count + items(array.as_string::<i32>().offsets(), rows).len(),
        Binary => 4 * count + items(array.as_binary::<i32>().offsets(), rows).len(),
        LargeUtf8 => 8 * count + items(array.as_string::<i64>().offsets(), rows).len(),
        LargeBinary => 8 * count + items(array.as_binary::<i64>().offsets(), rows).len(),
        Utf8View => array.as_string_view().views()[rows]
            .iter()
            .map(view_bytes)
            .sum(),
        BinaryView => array.as_binary_view().views()[rows]
            .iter()
            .map(view_bytes)
            .sum(),
        List(_) => {
            let list = array.as_list::<i32>();
            4 * count + bytes(list.values(), items(list.offsets(), rows))
        }
        LargeList(_) => {
            let list = array.as_list::<i64>();
            8 * count + bytes(list.values(), items(list.offsets(), rows))
        }
        Map(..) => {
            let map = array.as_map();
            4 * count + bytes(map.entries(), items(map.offsets(), rows))
        }
        ListView(_) => list_view_bytes(array.as_list_view::<i32>(), rows),
        LargeListView(_) => list_view_bytes(array.as_list_view::<i64>(), rows),
        FixedSizeList(_, size) => {
            let size = *size as usize;
            bytes(
                array.as_fixed_size_list().values(),
                rows.start * size..rows.end * size,
            )
        }
        Struct(_) => array
            .as_struct()
            .columns()
            .iter()
            .map(|c| bytes(c, rows.clone()))
            .sum(),
        Dictionary(..) => downcast_dictionary_array!(
            array => rows.map(|row| 4 + array.key(row).map_or(0, |key| value_bytes(array.values(), key))).sum(),
            _ => 0
        ),
        RunEndEncoded(..) => downcast_run_array!(
            array => rows.map(|row| value_bytes(array.values(), array.get_physical_index(row))).sum(),
            _ => 0
        ),
        Union(..) => {
            let union = array.as_union();
            let value = |row| value_bytes(union.child(union.type_id(row)), union.value_offset(row));
            5 * count + rows.map(value).sum::<usize>()
        }
        other => fixed_width(other).unwrap_or(1) * count,
    }
}

fn value_bytes(array: &dyn Array, row: usize) -> usize {
    bytes(array, row..row + 1)
}

fn max_value_bytes(array: &dyn Array) -> usize {
    fn longest<O: OffsetSizeTrait>(offsets: &[O]) -> usize {
        let lengths = offsets
            .iter()
            .zip(&offsets[1..])
            .map(|(start, end)| *end - *start);
        size_of::<O>() + lengths.fold(O::zero(), Ord::max).as_usize()
    }
    fn longest_view(views: &[u128]) -> usize {
        let lengths = views.iter().map(|view| *view as u32);
        VIEW_BYTES + with_newer_instructions(|| lengths.fold(0, u32::max)) as usize
    }
    use DataType::*;
    match array.data_type() {
        Utf8 => longest(array.as_string::<i32>().offsets()),
        Binary => longest(array.as_binary::<i32>().offsets()),
        LargeUtf8 => longest(array.as_string::<i64>().offsets()),
        LargeBinary => longest(array.as_binary::<i64>().offsets()),
        Utf8View => longest_view(array.as_string_view().views()),
        BinaryView => longest_view(array.as_binary_view().views()),
        Struct(_) => array
            .as_struct()
            .columns()
            .iter()
            .map(|c| max_value_bytes(c))
            .sum(),
        Dictionary(..) if array.as_any_dictionary().values().len() <= array.len() => {
            4 + max_value_bytes(array.as_any_dictionary().values())
        }
        Null | Boolean => 1,
        other => fixed_width(other).unwrap_or_else(|| {
            (0..array.len())
                .map(|row| value_bytes(array, row))
                .max()
                .unwrap_or(0)
        }),
    }
}

fn items<O: ArrowNativeType>(offsets: &[O], rows: Range<usize>) -> Range<usize> {
    offsets[rows.start].as_usize()..offsets[rows.end].as_usize()
}

fn view_bytes(view: &u128) -> usize {
    let length = *view as u32 as usize;
    VIEW_BYTES
        + if length > INLINE_VIEW_BYTES {
            length
        } else {
            0
        }
}

fn list_view_bytes<O: OffsetSizeTrait>(
    list: &GenericListViewArray<O>,
    rows: Range<usize>,
) -> usize {
    rows.map(|row| {
        let start = list.value_offset(row).as_usize();
        2 * size_of::<O>()
            + bytes(
                list.values(),
                start..start + list.value_size(row).as_usize(),
            )
    })
    .sum()
}
