//! The start of a table's first file.

use datafusion::common::Result;
use datafusion::datasource::file_format::file_compression_type::FileCompressionType;
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::execution::SessionState;
use datafusion::logical_expr::CreateExternalTable;
use futures::{StreamExt, TryStreamExt};
use object_store::{ObjectMeta, ObjectStoreExt};

use super::{COMPRESSION, Kind, set_default};

const HEAD_BYTES: usize = 32 << 10;

pub(super) struct Head {
    /// The table's files. The text is of the first.
    pub files: Vec<ObjectMeta>,
    pub text: String,
}

impl Head {
    /// Also gives `command` the compression and separator that the file's name shows. `None` if there is nothing to
    /// read, or it can be read only once.
    pub async fn of(
        state: &SessionState,
        command: &mut CreateExternalTable,
    ) -> Result<Option<Self>> {
        let Some(location) = command.locations.first() else {
            return Ok(None);
        };
        let url = ListingTableUrl::parse(location)?;
        let store = state.runtime_env().object_store(&url)?;
        let listed = url.list_all_files(state, store.as_ref(), "").await?;
        let mut files: Vec<ObjectMeta> = listed.try_collect().await?;
        let kind = |file: &ObjectMeta| Kind::of(file.location.as_ref());
        files.retain(|file| file.size > 0);
        if url.is_folder() && url.get_glob().is_none() {
            // DataFusion reads a folder's files of one extension, with one compression.
            let extension = format!(
                ".{}",
                command.file_type.to_lowercase().replace("ndjson", "json")
            );
            let is_plain = |file: &ObjectMeta| file.location.as_ref().ends_with(&extension);
            let is_packed = |file: &ObjectMeta| {
                let stem = file
                    .location
                    .as_ref()
                    .rsplit_once('.')
                    .unwrap_or_default()
                    .0;
                stem.ends_with(&extension) && kind(file).is_some_and(|it| it.compression.is_some())
            };
            let reads_plain =
                files.iter().any(is_plain) && !command.options.contains_key(COMPRESSION);
            if reads_plain && let Some(packed) = files.iter().find(|it| is_packed(it)) {
                log::warn!(
                    "{} is left out: its folder also has plain files",
                    packed.location
                );
            }
            files.retain(|file| {
                if reads_plain {
                    is_plain(file)
                } else {
                    is_packed(file)
                }
            });
        }
        files.sort_by(|a, b| a.location.cmp(&b.location));
        let Some(first) = files.first() else {
            return Ok(None);
        };
        if let Some(compression) = kind(first).and_then(|it| it.compression) {
            set_default(command, COMPRESSION, compression);
        }
        if kind(first).is_some_and(|it| it.has_tabs)
            && command.file_type.eq_ignore_ascii_case("CSV")
        {
            set_default(command, "format.delimiter", '\t');
        }
        let compression = command.options.get(COMPRESSION).map(|it| it.parse());
        let compression = compression.unwrap_or(Ok(FileCompressionType::UNCOMPRESSED))?;
        let chunks = store.get(&first.location).await?.into_stream();
        let mut chunks = compression.convert_stream(chunks.err_into().boxed())?;
        let mut bytes = Vec::new();
        while let Some(chunk) = chunks.try_next().await? {
            bytes.extend_from_slice(&chunk);
            if bytes.len() > HEAD_BYTES {
                let whole_lines = bytes[..HEAD_BYTES].iter().rposition(|&it| it == b'\n');
                bytes.truncate(whole_lines.map_or(HEAD_BYTES, |end| end + 1));
                break;
            }
        }
        let text = String::from_utf8_lossy(&bytes);
        let text = text.trim_start_matches('\u{feff}').to_owned();
        Ok(Some(Self { files, text }))
    }
}
