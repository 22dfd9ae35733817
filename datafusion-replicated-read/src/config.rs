//! The `replicated_read.*` settings.

use std::any::Any;

use datafusion::common::{Result, config_datafusion_err, config_err};
use datafusion::config::{ConfigEntry, ConfigExtension, ConfigOptions, ExtensionOptions};
use datafusion::prelude::SessionContext;
use url::Url;

pub(crate) const DEFAULT_SCHEMES: [&str; 6] = ["s3", "s3a", "gs", "az", "abfs", "abfss"];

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
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct ReplicatedReadConfig {
    /// Whether small build sides are replicated.
    pub enabled: bool,
    /// Whether the cache is used. If not, every query reads from storage.
    pub cache: bool,
    /// The most bytes that the files of a replicated table may have together.
    pub max_table_size: u64,
    /// Set while a query is planned for a cluster, where each copy is one more read.
    #[doc(hidden)]
    pub is_for_workers: bool,
    schemes: Vec<String>,
    always: Vec<String>,
    never: Vec<String>,
}

impl Default for ReplicatedReadConfig {
    fn default() -> Self {
        Self {
            enabled: true,
            cache: true,
            max_table_size: 100 << 20,
            is_for_workers: false,
            schemes: DEFAULT_SCHEMES.map(String::from).into(),
            always: Vec::new(),
            never: Vec::new(),
        }
    }
}

impl ReplicatedReadConfig {
    /// Sets [`Self::enabled`].
    pub fn with_enabled(self, enabled: bool) -> Self {
        Self { enabled, ..self }
    }

    /// Sets [`Self::cache`].
    pub fn with_cache(self, cache: bool) -> Self {
        Self { cache, ..self }
    }

    /// Sets [`Self::max_table_size`].
    pub fn with_max_table_size(self, max_table_size: u64) -> Self {
        Self {
            max_table_size,
            ..self
        }
    }

    /// Adds a URL scheme, such as `file`, whose stores bear many readers.
    pub fn with_scheme(mut self, scheme: &str) -> Result<Self> {
        self.schemes.push(parse_scheme(scheme)?);
        Ok(self)
    }

    /// Replicates the table or store at `url` whatever its size and scheme, where that is right.
    pub fn with_always(mut self, url: &str) -> Result<Self> {
        self.always.push(parse_location("always", url)?);
        Ok(self)
    }

    /// Never replicates the table or store at `url`. The longest matching URL decides.
    pub fn with_never(mut self, url: &str) -> Result<Self> {
        self.never.push(parse_location("never", url)?);
        Ok(self)
    }

    pub(crate) fn of(options: &ConfigOptions) -> Self {
        let config = options.extensions.get::<Self>();
        config.cloned().unwrap_or_default()
    }

    pub(crate) fn has_scheme(&self, scheme: &str) -> bool {
        self.schemes.iter().any(|listed| listed == scheme)
    }

    /// Whether any table in `store` could be replicated, and so needs its versions checked.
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

fn parse_scheme(text: &str) -> Result<String> {
    match Url::parse(&format!("{text}://host")) {
        Ok(url) if url.scheme().eq_ignore_ascii_case(text) => Ok(url.scheme().into()),
        _ => config_err!(
            "replicated_read.schemes must list URL schemes, such as 's3,gs,file', not '{text}'"
        ),
    }
}

/// `scheme://host/path` as the plan's files are spelled, without a slash at the end.
fn parse_location(setting: &str, text: &str) -> Result<String> {
    let refused = || {
        config_datafusion_err!(
            "replicated_read.{setting} must list URLs of stores or tables, such as 's3://lake/stores/', not '{text}'"
        )
    };
    let url = Url::parse(text).map_err(|_| refused())?;
    if url.cannot_be_a_base() {
        return Err(refused());
    }
    let path = object_store::path::Path::from_url_path(url.path()).map_err(|_| refused())?;
    let location = format!("{}{path}", crate::storage::prefix_of(&url));
    Ok(location.strip_suffix('/').unwrap_or(&location).into())
}

fn parse_list(value: &str, parse: impl Fn(&str) -> Result<String>) -> Result<Vec<String>> {
    let items = value.split(',').map(str::trim);
    items.filter(|item| !item.is_empty()).map(parse).collect()
}

fn parse_switch(key: &str, value: &str) -> Result<bool> {
    value.trim().to_ascii_lowercase().parse().map_err(|_| {
        config_datafusion_err!("replicated_read.{key} must be true or false, not '{value}'")
    })
}

fn parse_size(key: &str, value: &str) -> Result<u64> {
    let text = value.trim().to_ascii_uppercase();
    let with_unit = || {
        // DataFusion's parser cuts off the last byte, and so needs ASCII.
        let size = text
            .is_ascii()
            .then(|| SessionContext::parse_capacity_limit(key, &text));
        size?.ok().map(|size| size as u64)
    };
    text.parse().ok().or_else(with_unit).ok_or_else(|| {
        config_datafusion_err!(
            "replicated_read.{key} must be a size, such as 1048576, 64M or 1G, not '{value}'"
        )
    })
}

/// The shortest text that [`parse_size`] reads back exactly.
fn format_size(bytes: u64) -> String {
    let units = [(30, "G"), (20, "M"), (10, "K")].into_iter();
    match units
        .into_iter()
        .find(|(shift, _)| bytes > 0 && bytes.trailing_zeros() >= *shift)
    {
        Some((shift, unit)) => format!("{}{unit}", bytes >> shift),
        None => bytes.to_string(),
    }
}

impl ConfigExtension for ReplicatedReadConfig {
    const PREFIX: &'static str = "replicated_read";
}

impl ExtensionOptions for ReplicatedReadConfig {
    fn as_any(&self) -> &dyn Any {
        self
    }

    fn as_any_mut(&mut self) -> &mut dyn Any {
        self
    }

    fn cloned(&self) -> Box<dyn ExtensionOptions> {
        Box::new(self.clone())
    }

    fn set(&mut self, key: &str, value: &str) -> Result<()> {
        match key {
            "enabled" => self.enabled = parse_switch(key, value)?,
            "cache" => self.cache = parse_switch(key, value)?,
            "max_table_size" => self.max_table_size = parse_size(key, value)?,
            "schemes" => self.schemes = parse_list(value, parse_scheme)?,
            "always" => self.always = parse_list(value, |url| parse_location(key, url))?,
            "never" => self.never = parse_list(value, |url| parse_location(key, url))?,
            _ => {
                return config_err!(
                    "there is no setting replicated_read.{key}; there are enabled, cache, max_table_size, schemes, always and never"
                );
            }
        }
        Ok(())
    }

    // `SHOW` finds a setting only under its full name.
    fn entries(&self) -> Vec<ConfigEntry> {
        let urls = |urls: &[String]| {
            let escaped = urls
                .iter()
                .map(|url| url.replace('%', "%25").replace(',', "%2C"));
            escaped.collect::<Vec<_>>().join(",")
        };
        let entries = [
            (
                "enabled",
                self.enabled.to_string(),
                "Read small build sides whole in each process",
            ),
            (
                "cache",
                self.cache.to_string(),
                "Keep their bytes and hash tables between queries",
            ),
            (
                "max_table_size",
                format_size(self.max_table_size),
                "The largest table that is replicated",
            ),
            (
                "schemes",
                self.schemes.join(","),
                "URL schemes of the stores that bear many readers",
            ),
            (
                "always",
                urls(&self.always),
                "URLs of tables or stores that are replicated whatever their size and scheme",
            ),
            (
                "never",
                urls(&self.never),
                "URLs of tables or stores that are never replicated",
            ),
        ];
        let entry = |(name, value, description)| ConfigEntry {
            key: format!("{}.{name}", Self::PREFIX),
            value: Some(value),
            description,
        };
        entries.map(entry).into()
    }
}
