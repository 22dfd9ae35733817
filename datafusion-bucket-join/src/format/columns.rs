//! Columns as they are recorded, and when two are one.

use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema};
use datafusion::common::{Column as Name, Result, plan_datafusion_err};
use datafusion::logical_expr::{Expr, SortExpr};
use serde::{Deserialize, Serialize};

use crate::hash::value_type;

/// The type is parsed only where it is needed, so that no exotic column makes a table unreadable.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Column {
    pub name: String,
    #[serde(rename = "type")]
    pub type_name: String,
}

impl Column {
    pub fn of(field: &Field) -> Self {
        Self {
            name: field.name().clone(),
            type_name: plain_type(field.data_type()).to_string(),
        }
    }

    pub fn all(fields: &Fields) -> Vec<Self> {
        fields.iter().map(|field| Self::of(field)).collect()
    }

    pub fn field(&self) -> Result<Field> {
        let (name, type_name) = (&self.name, &self.type_name);
        let data_type = type_name.parse().map_err(|_| {
            plan_datafusion_err!("column '{name}' is recorded with the unknown type {type_name}")
        })?;
        Ok(Field::new(name, data_type, true))
    }
}

pub(crate) fn schema(columns: &[Column]) -> Result<Schema> {
    let fields = columns.iter().map(Column::field);
    Ok(Schema::new(fields.collect::<Result<Vec<_>>>()?))
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct SortColumn {
    name: String,
    descending: bool,
    nulls_first: bool,
}

impl SortColumn {
    /// The leading part of `order` that is made of plain columns.
    pub fn all(order: &[SortExpr]) -> Vec<Self> {
        let column = |sort: &SortExpr| {
            Some(Self {
                name: sort.expr.try_as_col()?.name.clone(),
                descending: !sort.asc,
                nulls_first: sort.nulls_first,
            })
        };
        order.iter().map_while(column).collect()
    }

    /// `None` if `fields` lacks the column.
    pub fn expr(&self, fields: &Fields) -> Option<SortExpr> {
        let column = Name::new_unqualified(find(fields, &self.name)?.name());
        Some(Expr::Column(column).sort(!self.descending, self.nulls_first))
    }
}

/// `data_type` without the choices that only matter in memory.
pub(crate) fn plain_type(data_type: &DataType) -> DataType {
    match value_type(data_type) {
        DataType::Utf8View | DataType::LargeUtf8 => DataType::Utf8,
        DataType::BinaryView | DataType::LargeBinary => DataType::Binary,
        other => other.clone(),
    }
}

/// Whether two names are the same but for letter case, as Spark and Hive compare them.
pub(crate) fn same_name(a: &str, b: &str) -> bool {
    let (a, b) = (a.chars(), b.chars());
    (a.flat_map(char::to_lowercase)).eq(b.flat_map(char::to_lowercase))
}

/// Which of `names` stands for `wanted`: the exact one, or else the only one in another letter case.
pub(crate) fn position<'a>(
    names: impl Iterator<Item = &'a str> + Clone,
    wanted: &str,
) -> Option<usize> {
    names.clone().position(|name| name == wanted).or_else(|| {
        let mut alike = names.enumerate().filter(|(_, it)| same_name(it, wanted));
        Some(alike.next().filter(|_| alike.next().is_none())?.0)
    })
}

pub(crate) fn find<'a>(fields: &'a Fields, name: &str) -> Option<&'a FieldRef> {
    let names = fields.iter().map(|field| field.name().as_str());
    Some(&fields[position(names, name)?])
}

/// Which of `known` the column `name` of a file adds to. One that the file has beside it is taken.
pub(crate) fn counterpart<'a>(
    mut known: impl Iterator<Item = &'a str> + Clone,
    name: &str,
    mut in_file: impl Iterator<Item = &'a str>,
) -> Option<usize> {
    let index = position(known.clone(), name)?;
    let spelling = known.nth(index)?;
    (spelling == name || in_file.all(|other| other != spelling)).then_some(index)
}

/// A column that can hold both, if they are one type that writers have encoded differently.
pub(crate) fn merged(known: &Field, other: &Field) -> Option<Field> {
    let mut field = known.clone();
    field.set_nullable(known.is_nullable() || other.is_nullable());
    let mut widened = field.clone();
    match (known.data_type(), other.data_type()) {
        (a, b) if a == b => {}
        (DataType::Timestamp(a, zone), DataType::Timestamp(b, other_zone)) => {
            let zone = zone.clone().or_else(|| other_zone.clone());
            field.set_data_type(DataType::Timestamp(*a.max(b), zone));
        }
        (DataType::Decimal128(a, scale), DataType::Decimal128(b, other)) if scale == other => {
            field.set_data_type(DataType::Decimal128(*a.max(b), *scale));
        }
        _ if widened.try_merge(other).is_ok() => field = widened,
        (a, b) if is_same_type(a, b) => {}
        _ => return None,
    }
    Some(field)
}

/// Whether the types differ at most in encodings, the letter case of fields, and timestamps' units.
fn is_same_type(a: &DataType, b: &DataType) -> bool {
    compare_types(a, b, &|a, b| {
        matches!((a, b), (DataType::Timestamp(..), DataType::Timestamp(..)))
    })
}

/// Whether each value of type `stored` reads as `declared` with nothing lost.
pub(crate) fn reads_whole(stored: &DataType, declared: &DataType) -> bool {
    compare_types(
        stored,
        declared,
        &|stored, declared| match (stored, declared) {
            (DataType::Timestamp(a, _), DataType::Timestamp(b, _)) => a <= b,
            (DataType::Decimal128(a, scale), DataType::Decimal128(b, other)) => {
                a <= b && scale == other
            }
            _ => false,
        },
    )
}

fn compare_types(a: &DataType, b: &DataType, alike: &dyn Fn(&DataType, &DataType) -> bool) -> bool {
    use DataType::{LargeList, List, Map, Struct};
    let inner = |a: &Field, b: &Field| compare_types(a.data_type(), b.data_type(), alike);
    match (&plain_type(a), &plain_type(b)) {
        (List(a) | LargeList(a), List(b) | LargeList(b)) => inner(a, b),
        (Map(a, _), Map(b, _)) => match (a.data_type(), b.data_type()) {
            (Struct(a), Struct(b)) => a.iter().zip(b).all(|(a, b)| inner(a, b)),
            _ => false,
        },
        (Struct(a), Struct(b)) => {
            (a.iter()).all(|a| find(b, a.name()).is_some_and(|b| inner(a, b)))
        }
        (a, b) => a == b || alike(a, b),
    }
}
