//! The `replicated_read.*` settings.

use datafusion::common::Result;
use datafusion_joins_common::settings;
use datafusion_joins_common::settings::{BOOL, SIZE, Syntax};
use url::Url;

const DEFAULT_SCHEMES: [&str; 6] = ["s3", "s3a", "gs", "az", "abfs", "abfss"];

const SCHEMES: Syntax<Vec<String>> = Syntax {
    expected: "a list of URL schemes, such as 's3,gs,file'",
    parse: |text| parse_list(text, parse_scheme),
    show: |schemes| schemes.join(","),
};

const LOCATIONS: Syntax<Vec<String>> = Syntax {
    expected: "a list of URLs of stores or tables, such as 's3://lake/stores/'",
    parse: |text| parse_list(text, parse_location),
    show: |urls| {
        let escape = |url: &String| url.replace('%', "%25").replace(',', "%2C");
        urls.iter().map(escape).collect::<Vec<_>>().join(",")
    },
};

settings! {
    /// The `replicated_read.*` settings, which `SET` and `SHOW` reach too.
    ///
    /// ```
    /// # use datafusion::prelude::SessionConfig;
    /// # use datafusion_replicated_read::ReplicatedReadConfig;
    /// let settings = ReplicatedReadConfig::default()
    ///     .with_max_table_size(500 << 20)
    ///     .with_never("s3://throttled")?;
    /// let config = SessionConfig::new().with_option_extension(settings);
    /// # Ok::<(), datafusion::error::DataFusionError>(())
    /// ```
    #[non_exhaustive]
    pub struct ReplicatedReadConfig in "replicated_read" {
        /// Whether small build sides are replicated.
        pub enabled: bool = true => BOOL,
            "Read small build sides whole in each process", with_enabled;
        /// Whether the cache is used. If not, every query reads from storage.
        pub cache: bool = true => BOOL,
            "Keep their bytes and hash tables between queries", with_cache;
        /// The most bytes that the files of a replicated table may have together.
        pub max_table_size: u64 = 100 << 20 => SIZE,
            "The largest table that is replicated", with_max_table_size;
        schemes: Vec<String> = DEFAULT_SCHEMES.map(String::from).into() => SCHEMES,
            "URL schemes of the stores that bear many readers";
        always: Vec<String> = Vec::new() => LOCATIONS,
            "URLs of tables or stores that are replicated whatever their size and scheme";
        never: Vec<String> = Vec::new() => LOCATIONS,
            "URLs of tables or stores that are never replicated";
    }
}

impl ReplicatedReadConfig {
    /// Adds a URL scheme, such as `file`, whose stores bear many readers.
    pub fn with_scheme(mut self, scheme: &str) -> Result<Self> {
        let refusal = || SCHEMES.refusal("replicated_read.schemes", scheme);
        self.schemes.push(parse_scheme(scheme).ok_or_else(refusal)?);
        Ok(self)
    }

    /// Replicates the table or store at `url` whatever its size and scheme, where that is right.
    pub fn with_always(mut self, url: &str) -> Result<Self> {
        let refusal = || LOCATIONS.refusal("replicated_read.always", url);
        self.always.push(parse_location(url).ok_or_else(refusal)?);
        Ok(self)
    }

    /// Never replicates the table or store at `url`. The longest matching URL decides.
    pub fn with_never(mut self, url: &str) -> Result<Self> {
        let refusal = || LOCATIONS.refusal("replicated_read.never", url);
        self.never.push(parse_location(url).ok_or_else(refusal)?);
        Ok(self)
    }

    /// Whether the small tables in stores of this URL scheme are replicated.
    pub fn has_scheme(&self, scheme: &str) -> bool {
        self.schemes.iter().any(|listed| listed == scheme)
    }

    /// Whether any table in `store` could be replicated.
    pub(crate) fn covers(&self, store: &Url, store_prefix: &str) -> bool {
        let is_forced = |url: &String| format!("{url}/").starts_with(store_prefix);
        self.enabled && (self.has_scheme(store.scheme()) || self.always.iter().any(is_forced))
    }

    /// Whether the application wants `file` replicated, if it has said.
    pub(crate) fn override_for(&self, file: &str) -> Option<bool> {
        let longest = |urls: &[String]| {
            let holds_file = |url: &&String| {
                let rest = file.strip_prefix(url.as_str());
                rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
            };
            urls.iter().filter(holds_file).map(String::len).max()
        };
        let (always, never) = (longest(&self.always), longest(&self.never));
        always.or(never).map(|_| always > never)
    }
}

fn parse_scheme(text: &str) -> Option<String> {
    let url = Url::parse(&format!("{text}://host")).ok()?;
    (url.scheme().eq_ignore_ascii_case(text)).then(|| url.scheme().into())
}

/// `scheme://host/path` as the plan's files are spelled, without a slash at the end.
fn parse_location(text: &str) -> Option<String> {
    let url = Url::parse(text).ok().filter(|it| !it.cannot_be_a_base())?;
    let path = object_store::path::Path::from_url_path(url.path()).ok()?;
    let location = format!("{}{path}", crate::storage::prefix_of(&url));
    Some(location.strip_suffix('/').unwrap_or(&location).into())
}

fn parse_list(text: &str, parse: fn(&str) -> Option<String>) -> Option<Vec<String>> {
    let items = text.split(',').map(str::trim);
    items.filter(|item| !item.is_empty()).map(parse).collect()
}
