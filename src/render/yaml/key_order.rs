//! The order in which go-yaml writes the keys of a map. Runs of digits compare as numbers, so `a2`
//! comes before `a10`. Other characters come before letters, so `a_b` comes before `aB`.

use super::style::Dialect;
use crate::golang::letters::{chars, is_digit, is_letter};

/// Sorts `entries` in go-yaml's order of their keys.
///
/// This is a merge sort of our own. The order has cycles, such as `10`, `1a` and `2`, and the
/// standard library's sort may panic on an order that is not total.
pub fn sort_by_key<T: Clone>(entries: &mut [T], key: &impl Fn(&T) -> &[u8], dialect: Dialect) {
    let is_before = |left: &T, right: &T| key_is_before(key(left), key(right), dialect);
    if entries.is_sorted_by(|left, right| !is_before(right, left)) {
        return;
    }

    let (left, right) = entries.split_at_mut(entries.len() / 2);
    sort_by_key(left, key, dialect);
    sort_by_key(right, key, dialect);

    let mut merged = Vec::with_capacity(left.len() + right.len());
    let mut left = &*left;
    let mut right = &*right;
    while let (Some(next_left), Some(next_right)) = (left.first(), right.first()) {
        if is_before(next_right, next_left) {
            merged.push(next_right.clone());
            right = &right[1..];
        } else {
            merged.push(next_left.clone());
            left = &left[1..];
        }
    }
    merged.extend_from_slice(left);
    merged.extend_from_slice(right);
    entries.clone_from_slice(&merged);
}

/// Compares two keys by the first character in which they differ, as go-yaml's `keyList.Less` does.
fn key_is_before(left: &[u8], right: &[u8], dialect: Dialect) -> bool {
    let (prefix, left_rest) = left.split_at(common_prefix_length(left, right));
    let right_rest = &right[prefix.len()..];
    let (Some(left_char), Some(right_char)) = (chars(left_rest).next(), chars(right_rest).next())
    else {
        return left.len() < right.len();
    };

    let mut digits_before = prefix.iter().rev().take_while(|byte| byte.is_ascii_digit());
    match (is_letter(left_char), is_letter(right_char)) {
        (true, true) => left_char < right_char,
        (false, false) => {
            // A zero that continues a number is not a leading zero, so both numbers then start at
            // 1.
            let has_zero = left_char == '0' || right_char == '0';
            let continues_number = has_zero && digits_before.any(|digit| *digit != b'0');
            let initial = i64::from(continues_number);
            (DigitRun::read(left_rest, initial), left_char)
                < (DigitRun::read(right_rest, initial), right_char)
        }
        (is_left_letter, _) => {
            // A letter comes last, except that version 3 puts it first after a digit.
            let is_letter_first = dialect == Dialect::V3 && digits_before.next().is_some();
            is_left_letter == is_letter_first
        }
    }
}

/// Returns the length in bytes of the whole characters with which both keys start.
fn common_prefix_length(left: &[u8], right: &[u8]) -> usize {
    let is_utf8_continuation = |byte: &u8| byte & 0xC0 == 0x80;
    let mut length = left
        .iter()
        .zip(right)
        .take_while(|(left, right)| left == right)
        .count();
    while length > 0 && left.get(length).is_some_and(is_utf8_continuation) {
        length -= 1;
    }
    length
}

/// The digits at the start of a text. Runs compare by their value, and then by their length.
#[derive(PartialEq, PartialOrd)]
struct DigitRun {
    value: i64,
    length: usize,
}

impl DigitRun {
    /// Appends the digits to the number `initial`. As in Go, a long number wraps around.
    fn read(text: &[u8], initial: i64) -> Self {
        let mut run = Self {
            value: initial,
            length: 0,
        };
        for digit in chars(text).take_while(|character| is_digit(*character)) {
            let digit_value = digit as i64 - '0' as i64;
            run.value = run.value.wrapping_mul(10).wrapping_add(digit_value);
            run.length += 1;
        }
        run
    }
}
