//! What a file's name says of its format.

const COMPRESSIONS: [(&str, &str); 4] = [
    ("gz", "gzip"),
    ("bz2", "bzip2"),
    ("xz", "xz"),
    ("zst", "zstd"),
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Kind {
    /// As in `STORED AS`.
    pub format: &'static str,
    pub compression: Option<&'static str>,
    pub has_tabs: bool,
    /// The bytes that the extensions take, with their dots.
    pub suffix_length: usize,
}

impl Kind {
    pub(crate) fn of(name: &str) -> Option<Self> {
        let (mut stem, mut extension) = name.rsplit_once('.')?;
        let compression = (COMPRESSIONS.iter()).find(|it| extension.eq_ignore_ascii_case(it.0));
        if compression.is_some() {
            (stem, extension) = stem.rsplit_once('.')?;
        }
        let format = match extension.to_ascii_lowercase().as_str() {
            "csv" | "tsv" => "CSV",
            "json" | "jsonl" | "ndjson" => "JSON",
            "parquet" if compression.is_none() => "PARQUET",
            _ => return None,
        };
        Some(Self {
            format,
            compression: compression.map(|it| it.1),
            has_tabs: extension.eq_ignore_ascii_case("tsv"),
            suffix_length: name.len() - stem.len(),
        })
    }

    pub(crate) fn of_folder(format: &'static str) -> Self {
        Self {
            format,
            compression: None,
            has_tabs: false,
            suffix_length: 0,
        }
    }

    pub(crate) fn is_text(&self) -> bool {
        matches!(self.format, "CSV" | "JSON")
    }
}
