//! Durations in nanoseconds, to and from text such as `1h30m`.

pub const SECOND: i64 = 1_000_000_000;
pub const MINUTE: i64 = 60 * SECOND;
pub const HOUR: i64 = 60 * MINUTE;

pub fn parse(text: &str) -> Option<i64> {
    let mut rest = text.strip_prefix(['-', '+']).unwrap_or(text);
    if rest == "0" {
        return Some(0);
    }
    let mut total = 0i128;
    loop {
        let in_number = |rune: char| rune == '.' || rune.is_ascii_digit();
        let (number, tail) = rest.split_at(rest.find(|rune| !in_number(rune))?);
        let (unit, tail) = tail.split_at(tail.find(in_number).unwrap_or(tail.len()));
        let unit = match unit {
            "ns" => 1,
            "us" | "µs" | "μs" => 1000,
            "ms" => 1_000_000,
            "s" => SECOND,
            "m" => MINUTE,
            "h" => HOUR,
            _ => return None,
        };
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        if whole.len() + fraction.len() == 0 || fraction.contains('.') {
            return None;
        }
        let digits = |digits: &str| {
            if digits.is_empty() {
                Some(0)
            } else {
                digits.parse::<u64>().ok()
            }
        };
        let fraction = &fraction[..fraction.len().min(18)];
        let part = digits(fraction)? as f64 * (unit as f64 / 10f64.powi(fraction.len() as i32));
        total = total.checked_add(i128::from(digits(whole)?) * i128::from(unit) + part as i128)?;
        if tail.is_empty() {
            return i64::try_from(if text.starts_with('-') { -total } else { total }).ok();
        }
        rest = tail;
    }
}

pub fn format(nanoseconds: i64) -> String {
    let decimal = |amount: u64, places: u32| {
        let text = format!(
            "{}.{:02$}",
            amount / 10u64.pow(places),
            amount % 10u64.pow(places),
            places as usize
        );
        text.trim_end_matches('0').trim_end_matches('.').to_owned()
    };
    let sign = if nanoseconds < 0 { "-" } else { "" };
    let amount = nanoseconds.unsigned_abs();
    let minutes = amount / MINUTE as u64;
    let seconds = decimal(amount % MINUTE as u64, 9);
    match amount {
        1..1000 => format!("{sign}{amount}ns"),
        1000..1_000_000 => format!("{sign}{}µs", decimal(amount, 3)),
        1_000_000..1_000_000_000 => format!("{sign}{}ms", decimal(amount, 6)),
        _ if minutes == 0 => format!("{sign}{seconds}s"),
        _ if minutes < 60 => format!("{sign}{minutes}m{seconds}s"),
        _ => format!("{sign}{}h{}m{seconds}s", minutes / 60, minutes % 60),
    }
}
