//! Byte sizes as people write them, in settings and on the command line.

/// Largest first, each with the power of two that it stands for.
const UNITS: [(&str, u32); 4] = [("T", 40), ("G", 30), ("M", 20), ("K", 10)];

/// Parses `4096`, `64m`, `1.5G`, `10 GB` or `2TiB`. Units are powers of 1024.
///
/// Returns `None` for other text, and for a size that is negative or does not fit in 64 bits.
pub fn parse_size(text: &str) -> Option<u64> {
    let text = text.trim().to_ascii_uppercase();
    let number = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let shift = match &text[number.len()..] {
        "" | "B" => 0,
        suffix => {
            let is_named = |name| matches!(suffix.strip_prefix(name), Some("" | "B" | "IB"));
            UNITS.iter().find(|(name, _)| is_named(name))?.1
        }
    };
    let (number, unit) = (number.trim_end(), 1 << shift);
    // A float would round a whole number above 2^53.
    if let Ok(whole) = number.parse::<u64>() {
        return whole.checked_mul(unit);
    }
    let bytes = number.parse::<f64>().ok()? * unit as f64;
    (bytes.is_sign_positive() && bytes < u64::MAX as f64).then_some(bytes as u64)
}

/// The shortest text that [`parse_size`] reads back as exactly `bytes`.
pub(crate) fn format_size(bytes: u64) -> String {
    let mut units = UNITS.into_iter();
    match units.find(|(_, shift)| bytes > 0 && bytes.trailing_zeros() >= *shift) {
        Some((name, shift)) => format!("{}{name}", bytes >> shift),
        None => bytes.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn units_are_binary_in_any_spelling() {
        for (text, bytes, shortest) in [
            ("0", 0, "0"),
            ("1e3 b", 1000, "1000"),
            ("2KB", 2048, "2K"),
            ("64m", 67_108_864, "64M"),
            (" 1.5 GiB", 1_610_612_736, "1536M"),
            ("1T", 1_099_511_627_776, "1T"),
            ("18446744073709551615", u64::MAX, "18446744073709551615"),
        ] {
            assert_eq!(parse_size(text), Some(bytes), "{text}");
            assert_eq!(format_size(bytes), shortest);
        }
    }

    #[test]
    fn nonsense_is_refused() {
        for text in ["", "g", "-1g", "1x", "nan g", "inf", "1é", "99999999999t"] {
            assert_eq!(parse_size(text), None, "{text}");
        }
    }
}
