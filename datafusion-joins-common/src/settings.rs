//! Declares a group of settings that `SET` and `SHOW` reach: see [`settings!`](crate::settings!).

use std::fmt::Display;

use datafusion::common::{DataFusionError, Result, config_datafusion_err};

use crate::size::{format_size, parse_size};

/// How a setting's value is written in `SET` and `SHOW`.
pub struct Syntax<T> {
    /// Completes the error "the setting must be ...".
    pub expected: &'static str,
    /// Reads trimmed text, or refuses it.
    pub parse: fn(&str) -> Option<T>,
    /// Writes text that `parse` reads back.
    pub show: fn(&T) -> String,
}

/// `true` or `false`, in any letter case.
pub const BOOL: Syntax<bool> = Syntax::new("true or false", |text| {
    text.to_ascii_lowercase().parse().ok()
});

/// A whole number that is not negative.
pub const COUNT: Syntax<u64> = Syntax::new("a whole number, 0 or more", |text| text.parse().ok());

/// A number of bytes, with or without a unit.
pub const SIZE: Syntax<u64> = Syntax {
    expected: "a size, such as 1048576, 64M or 1G",
    parse: |text| match text.parse::<f64>() {
        // `0.8` lacks its unit, or was meant for another setting.
        Ok(number) if number.fract() != 0.0 => None,
        _ => parse_size(text),
    },
    show: |bytes| format_size(*bytes),
};

impl<T> Syntax<T> {
    /// The syntax of a value that is shown in its [`Display`] form.
    pub const fn new(expected: &'static str, parse: fn(&str) -> Option<T>) -> Self
    where
        T: Display,
    {
        let show = T::to_string;
        Self {
            expected,
            parse,
            show,
        }
    }

    /// Parses `text` as the value of the setting whose full name is `key`.
    pub fn read(&self, key: &str, text: &str) -> Result<T> {
        (self.parse)(text.trim()).ok_or_else(|| self.refusal(key, text))
    }

    /// The error for a `value` that the setting `key` cannot take.
    pub fn refusal(&self, key: &str, value: &str) -> DataFusionError {
        let value = value.replace(char::is_control, " ");
        config_datafusion_err!("{key} must be {}, not '{value}'", self.expected)
    }
}

/// Declares a struct of settings, with its `Default`, its `ConfigExtension` and `of(options)`.
///
/// Each setting has a default, a [`Syntax`], the description that `SHOW` gives, and optionally the
/// name of a builder method. DataFusion's `extensions_options!` would list the settings without
/// their prefix, where `SHOW` cannot find them.
///
/// ```
/// use datafusion::config::ConfigOptions;
/// use datafusion_joins_common::settings::{BOOL, SIZE};
///
/// datafusion_joins_common::settings! {
///     /// The `spool.*` settings.
///     pub struct SpoolConfig in "spool" {
///         /// Whether rows are spooled.
///         pub enabled: bool = true => BOOL, "Spool rows", with_enabled;
///         /// The most bytes in a spool.
///         pub limit: u64 = 1 << 20 => SIZE, "The largest spool";
///     }
/// }
///
/// let mut options = ConfigOptions::new();
/// options.extensions.insert(SpoolConfig::default().with_enabled(false));
/// options.set("spool.limit", "2k")?;
/// assert_eq!(SpoolConfig::of(&options).limit, 2048);
/// # Ok::<(), datafusion::error::DataFusionError>(())
/// ```
///
/// Two clauses may follow the struct. `private { name: Type }` adds fields that are no settings.
/// `check = function;` lets `function(&changed, name, text)` refuse a `SET`.
#[macro_export]
macro_rules! settings {
    (
        $(#[$meta:meta])*
        $vis:vis struct $config:ident in $prefix:literal {$(
            $(#[$field_meta:meta])*
            $field_vis:vis $field:ident: $type:ty = $default:expr
                => $syntax:expr, $description:literal $(, $with:ident)?;
        )+}
        $(private {$($(#[$private_meta:meta])* $private:ident: $private_type:ty),+ $(,)?})?
        $(check = $check:expr;)?
    ) => {
        $(#[$meta])*
        #[derive(Clone, Debug, PartialEq)]
        $vis struct $config {
            $($(#[$field_meta])* $field_vis $field: $type,)+
            $($($(#[$private_meta])* $private: $private_type,)+)?
        }

        impl Default for $config {
            fn default() -> Self {
                Self {
                    $($field: $default,)+
                    $($($private: Default::default(),)+)?
                }
            }
        }

        impl $config {
            /// The settings in `options`, or the defaults if it has none.
            pub fn of(options: &::datafusion::config::ConfigOptions) -> Self {
                options.extensions.get::<Self>().cloned().unwrap_or_default()
            }

            $($(
                #[doc = concat!("Sets [`Self::", stringify!($field), "`].")]
                pub fn $with(mut self, $field: $type) -> Self {
                    self.$field = $field;
                    self
                }
            )?)+
        }

        impl ::datafusion::config::ConfigExtension for $config {
            const PREFIX: &'static str = $prefix;
        }

        impl ::datafusion::config::ExtensionOptions for $config {
            fn as_any(&self) -> &dyn ::std::any::Any {
                self
            }

            fn as_any_mut(&mut self) -> &mut dyn ::std::any::Any {
                self
            }

            fn cloned(&self) -> Box<dyn ::datafusion::config::ExtensionOptions> {
                Box::new(self.clone())
            }

            fn set(&mut self, name: &str, text: &str) -> ::datafusion::common::Result<()> {
                let (key, mut changed) = (format!("{}.{name}", $prefix), self.clone());
                match name {
                    $(stringify!($field) => changed.$field = $syntax.read(&key, text)?,)+
                    _ => {
                        let known = [$(concat!($prefix, ".", stringify!($field))),+].join(", ");
                        return ::datafusion::common::config_err!(
                            "there is no setting {key}; there are {known}"
                        );
                    }
                }
                $($check(&changed, name, text)?;)?
                *self = changed;
                Ok(())
            }

            fn entries(&self) -> Vec<::datafusion::config::ConfigEntry> {
                vec![$(::datafusion::config::ConfigEntry {
                    key: concat!($prefix, ".", stringify!($field)).to_owned(),
                    value: Some(($syntax.show)(&self.$field)),
                    description: $description,
                }),+]
            }
        }
    };
}
