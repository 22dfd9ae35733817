//! Byte sizes on the command line.

/// Parses `4096`, `64m`, `1.5G`, `10 GB` or `2GiB`. Units are powers of 1024.
pub(crate) fn parse_size(text: &str) -> Result<usize, String> {
    let invalid = || "expected a size such as 512m or 10g (units: b, k, m, g, t)".to_string();
    let text = text.trim().to_ascii_lowercase();
    let digits = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let shift = match &text[digits.len()..] {
        "" | "b" => 0,
        "k" | "kb" | "kib" => 10,
        "m" | "mb" | "mib" => 20,
        "g" | "gb" | "gib" => 30,
        "t" | "tb" | "tib" => 40,
        _ => return Err(invalid()),
    };
    let number: f64 = digits.trim_end().parse().map_err(|_| invalid())?;
    let bytes = number * (1u64 << shift) as f64;
    if bytes.is_sign_negative() {
        Err(invalid())
    } else if bytes >= usize::MAX as f64 {
        Err("the size is too large".to_string())
    } else {
        Ok(bytes as usize)
    }
}

#[cfg(test)]
mod tests {
    use super::parse_size;

    #[test]
    fn units_are_binary_in_any_spelling() {
        assert_eq!(parse_size("4096"), Ok(4096));
        assert_eq!(parse_size("64m"), Ok(67_108_864));
        assert_eq!(parse_size(" 1.5 GiB"), Ok(1_610_612_736));
        assert_eq!(parse_size("2KB"), Ok(2048));
    }

    #[test]
    fn nonsense_is_refused() {
        for text in ["", "g", "-1g", "1x", "nan", "inf", "1é", "99999999999t"] {
            assert!(parse_size(text).is_err(), "{text}");
        }
    }
}
