//! Parses the sizes and rates in flags.

/// A rate below this would keep even a manifest waiting for minutes.
const MIN_BYTES_PER_SECOND: u64 = 100;

/// Reads a size as Kubernetes writes it, such as `20Gi` or `500M`. It may end in `B`.
pub fn parse_size(text: &str) -> Result<u64, String> {
    let bytes = parse_with_prefix(text.strip_suffix('B').unwrap_or(text));
    let bytes = bytes.filter(|bytes| *bytes > 0);
    bytes.ok_or_else(|| "write a size such as 20Gi or 500M".to_owned())
}

/// Reads a rate such as `2Mbit` or `250kB`, with or without `/s`, as bytes for each second. The
/// unit is required, since a bare number could be either.
pub fn parse_rate(text: &str) -> Result<u64, String> {
    let text = text.strip_suffix("/s").unwrap_or(text);
    let in_bits = text
        .strip_suffix("bit")
        .or_else(|| text.strip_suffix("bps"));
    let rate = match in_bits {
        Some(bits) => parse_with_prefix(bits).map(|bits| bits / 8),
        None => text.strip_suffix('B').and_then(parse_with_prefix),
    };
    let rate = rate.filter(|rate| *rate >= MIN_BYTES_PER_SECOND);
    rate.ok_or_else(|| "write a rate of 1kbit or more, such as 2Mbit or 250kB".to_owned())
}

fn parse_with_prefix(text: &str) -> Option<u64> {
    let end_of_number = text.find(char::is_alphabetic).unwrap_or(text.len());
    let (number, prefix) = text.split_at(end_of_number);
    let factor: u64 = match prefix.to_ascii_lowercase().as_str() {
        "" => 1,
        "k" => 1_000,
        "m" => 1_000_000,
        "g" => 1_000_000_000,
        "t" => 1_000_000_000_000,
        "ki" => 1 << 10,
        "mi" => 1 << 20,
        "gi" => 1 << 30,
        "ti" => 1 << 40,
        _ => return None,
    };
    let number: f64 = number.trim().parse().ok()?;
    Some((number * factor as f64) as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_and_rates_are_read_in_bytes() {
        for (text, expected) in [
            ("20Gi", Some(20 << 30)),
            ("1.5 GB", Some(1_500_000_000)),
            ("4096", Some(4_096)),
            ("0", None),
            ("-1G", None),
            ("lots", None),
        ] {
            assert_eq!(parse_size(text).ok(), expected, "{text}");
        }
        for (text, expected) in [
            ("2Mbit", Some(250_000)),
            ("2mbit/s", Some(250_000)),
            ("64kbps", Some(8_000)),
            ("1MiB/s", Some(1 << 20)),
            ("2M", None),
            ("2Mb", None),
            ("0kbit", None),
        ] {
            assert_eq!(parse_rate(text).ok(), expected, "{text}");
        }
    }
}
