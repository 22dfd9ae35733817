//! Gives a manifest's partition fields plain names, before the library parses it.
//!
//! Writers escape a name such as `order-id` in the Avro schema. The library looks for it unescaped, and
//! would read every value as NULL. It also refuses the `void` fields that format 1 keeps for dropped ones.

use apache_avro::types::Value;
use apache_avro::{Schema, from_avro_datum, to_avro_datum};
use datafusion::common::{Result, exec_datafusion_err};
use serde_json::Value as Json;

use crate::location::library_error;

const MAGIC: &[u8] = b"Obj\x01";
const AVRO_SCHEMA: &str = "avro.schema";
const SPEC: &str = "partition-spec";

pub fn with_plain_names(manifest: &[u8]) -> Result<Vec<u8>> {
    let damaged = || exec_datafusion_err!("its header is not that of a manifest");
    let (mut rest, layout) = (
        manifest.strip_prefix(MAGIC).ok_or_else(damaged)?,
        Schema::map(Schema::Bytes),
    );
    let Value::Map(mut header) =
        from_avro_datum(&layout, &mut rest, None).map_err(library_error)?
    else {
        return Err(damaged());
    };
    let json = |key| match header.get(key)? {
        Value::Bytes(text) => serde_json::from_slice::<Json>(text).ok(),
        _ => None,
    };
    let (mut schema, mut spec) = json(AVRO_SCHEMA).zip(json(SPEC)).ok_or_else(damaged)?;
    rename(&mut schema, &mut spec).ok_or_else(damaged)?;
    for (key, json) in [(AVRO_SCHEMA, schema), (SPEC, spec)] {
        header.insert(key.into(), Value::Bytes(json.to_string().into()));
    }
    let header = to_avro_datum(&layout, Value::Map(header)).map_err(library_error)?;
    Ok([MAGIC, &header, rest].concat())
}

/// The partition's record has the fields of `spec`, in its order.
fn rename(schema: &mut Json, spec: &mut Json) -> Option<()> {
    let spec = spec.as_array_mut()?;
    if spec.is_empty() {
        return Some(());
    }
    let partition = field_type(field_type(schema, "data_file")?, "partition")?;
    let stored = partition.get_mut("fields")?.as_array_mut()?;
    (stored.len() == spec.len()).then_some(())?;
    for (position, fields) in stored.iter_mut().zip(spec.iter_mut()).enumerate() {
        for field in [fields.0, fields.1] {
            *field.get_mut("name")? = format!("__partition_{position}").into();
        }
    }
    spec.retain(|field| field["transform"] != "void");
    Some(())
}

fn field_type<'a>(record: &'a mut Json, name: &str) -> Option<&'a mut Json> {
    let mut fields = record.get_mut("fields")?.as_array_mut()?.iter_mut();
    match fields
        .find(|field| field["name"] == name)?
        .get_mut("type")?
    {
        // Some writers let it be null.
        Json::Array(union) => union.iter_mut().find(|it| it.is_object()),
        record => Some(record),
    }
}
