//! The order in which go-yaml writes keys: `a2` before `a10`, and `a_b` before `aB`.

use super::Dialect;
use crate::golang::letters::{chars, is_digit, is_letter};

/// A merge sort of our own, because the order has cycles (`10`, `1a`, `2`), at which the standard one may panic.
pub fn sort_by_key<T: Clone>(entries: &mut [T], key: &impl Fn(&T) -> &[u8], dialect: Dialect) {
    let before = |left: &T, right: &T| is_before(key(left), key(right), dialect);
    if entries.is_sorted_by(|left, right| !before(right, left)) {
        return;
    }
    let (left, right) = entries.split_at_mut(entries.len() / 2);
    sort_by_key(left, key, dialect);
    sort_by_key(right, key, dialect);
    let mut left = &*left;
    let mut right = &*right;
    let mut merged = Vec::new();
    while let (Some(first), Some(second)) = (left.first(), right.first()) {
        merged.extend(
            if before(second, first) {
                &mut right
            } else {
                &mut left
            }
            .split_off_first()
            .cloned(),
        );
    }
    merged.extend(left.iter().chain(right).cloned());
    entries.clone_from_slice(&merged);
}

fn is_before(left: &[u8], right: &[u8], dialect: Dialect) -> bool {
    let mut shared = left
        .iter()
        .zip(right)
        .take_while(|(left, right)| left == right)
        .count();
    while shared > 0 && left.get(shared).is_some_and(|byte| byte & 0xC0 == 0x80) {
        shared -= 1;
    }
    let prefix = &left[..shared];
    let left = &left[shared..];
    let right = &right[shared..];
    let (Some(first), Some(second)) = (chars(left).next(), chars(right).next()) else {
        return left.len() < right.len();
    };
    let mut digits_before = prefix.iter().rev().take_while(|byte| byte.is_ascii_digit());
    match (is_letter(first), is_letter(second)) {
        (true, true) => first < second,
        (false, false) => {
            // A zero that continues a number is not a leading zero.
            let carried = i64::from(
                (first == '0' || second == '0') && digits_before.any(|digit| *digit != b'0'),
            );
            let run = |text| {
                let digits = chars(text)
                    .take_while(|rune| is_digit(*rune))
                    .map(|digit| digit as i64 - '0' as i64);
                digits.fold((carried, 0), |(number, length), digit| {
                    (number.wrapping_mul(10).wrapping_add(digit), length + 1)
                })
            };
            (run(left), first) < (run(right), second)
        }
        (is_first_letter, _) => {
            is_first_letter == (dialect == Dialect::V3 && digits_before.next().is_some())
        }
    }
}
