//! Random primes for RSA. Finding them is most of the cost of a chart that makes certificates, so this discards
//! composites as cheaply as it can. `crypto_primes` then decides: nothing here can make it accept one.

use std::sync::LazyLock;

use crypto_primes::{Flavor, is_prime};
use rsa::BoxedUint;

use crate::template::{Result, limits};

/// Past this, dividing by one more prime costs more than the tests that it saves.
const SIEVE_LIMIT: usize = 1 << 18;
/// How many odd numbers follow one random start. Nearly every such run holds a prime.
const RUN: usize = 4096;

static ODD_PRIMES: LazyLock<Vec<u32>> = LazyLock::new(|| {
    let mut is_composite = vec![false; SIEVE_LIMIT / 2];
    for number in (3..=SIEVE_LIMIT.isqrt()).step_by(2) {
        if !is_composite[number / 2] {
            is_composite
                .iter_mut()
                .skip(number * number / 2)
                .step_by(number)
                .for_each(|mark| *mark = true);
        }
    }
    (1..SIEVE_LIMIT / 2)
        .filter(|half| !is_composite[*half])
        .map(|half| 2 * half as u32 + 1)
        .collect()
});

/// A prime of `64 × LIMBS` bits with its top two set, so that a product of two has twice as many.
pub fn random_prime<const LIMBS: usize>(exponent: u32) -> Result<BoxedUint> {
    loop {
        // Least significant first. The lowest has room for the whole run.
        let mut start: [u64; LIMBS] = std::array::from_fn(|_| rand::random());
        start[0] = start[0].min(u64::MAX - 2 * RUN as u64) | 1;
        start[LIMBS - 1] |= 0b11 << 62;
        for offset in sieve(&start) {
            limits::spend(LIMBS * LIMBS)?;
            let mut candidate = start;
            candidate[0] += 2 * offset as u64;
            // Unoptimised, the filter costs far more than it saves.
            if remainder(&candidate, exponent.into()) != 1
                && (cfg!(debug_assertions) || passes_fermat(&candidate))
            {
                let bytes: Vec<_> = candidate
                    .iter()
                    .rev()
                    .flat_map(|limb| limb.to_be_bytes())
                    .collect();
                let number = BoxedUint::from_be_slice_vartime(&bytes);
                if is_prime(Flavor::Any, &number) {
                    return Ok(number);
                }
            }
        }
    }
}

fn remainder(number: &[u64], divisor: u64) -> u64 {
    number.iter().rev().fold(0, |rest, limb| {
        ((u128::from(rest) << 64 | u128::from(*limb)) % u128::from(divisor)) as u64
    })
}

/// The `n` for which `start + 2n` has no small factor.
fn sieve(start: &[u64]) -> impl Iterator<Item = usize> + use<> {
    let mut has_factor = vec![false; RUN];
    // Three of them fit one word, and so share one long division.
    for primes in ODD_PRIMES.chunks(3) {
        let shared = remainder(start, primes.iter().copied().map(u64::from).product());
        for prime in primes.iter().map(|prime| *prime as usize) {
            let short = (prime - (shared % prime as u64) as usize) % prime;
            let first = if short.is_multiple_of(2) {
                short / 2
            } else {
                (short + prime) / 2
            };
            has_factor
                .iter_mut()
                .skip(first)
                .step_by(prime)
                .for_each(|mark| *mark = true);
        }
    }
    (0..RUN).filter(move |offset| !has_factor[*offset])
}

/// Whether `2^number` is 2 modulo `number`, as it is for every prime. In Montgomery form, with base 2 so that each
/// step is a squaring and at most a doubling.
fn passes_fermat<const LIMBS: usize>(number: &[u64; LIMBS]) -> bool {
    let inverse = (0..6).fold(1u64, |inverse, _| {
        inverse.wrapping_mul(2u64.wrapping_sub(number[0].wrapping_mul(inverse)))
    });
    // The top bit of `number` is set, so 1 in Montgomery form is its negation.
    let two = doubled(&reduced([0; LIMBS], true, number), number);
    let mut power = two;
    for bit in (0..64 * LIMBS - 1).rev() {
        power = squared(&power, number, inverse.wrapping_neg());
        if number[bit / 64] >> (bit % 64) & 1 == 1 {
            power = doubled(&power, number);
        }
    }
    power == two
}

/// Of a value below twice the modulus, whose highest bit is `overflow`.
#[inline(always)]
fn reduced<const LIMBS: usize>(
    value: [u64; LIMBS],
    overflow: bool,
    modulus: &[u64; LIMBS],
) -> [u64; LIMBS] {
    let mut difference = value;
    let mut borrow = false;
    for (limb, subtracted) in difference.iter_mut().zip(modulus) {
        (*limb, borrow) = limb.borrowing_sub(*subtracted, borrow);
    }
    if borrow && !overflow {
        value
    } else {
        difference
    }
}

fn doubled<const LIMBS: usize>(value: &[u64; LIMBS], modulus: &[u64; LIMBS]) -> [u64; LIMBS] {
    let shifted =
        std::array::from_fn(|at| value[at] << 1 | if at == 0 { 0 } else { value[at - 1] >> 63 });
    reduced(shifted, value[LIMBS - 1] >> 63 == 1, modulus)
}

/// A sum of products, three words wide and least significant first.
#[derive(Default, Clone, Copy)]
struct Sum([u64; 3]);

impl Sum {
    #[inline(always)]
    fn add_product(&mut self, left: u64, right: u64) {
        let product = u128::from(left) * u128::from(right);
        self.add(Self([product as u64, (product >> 64) as u64, 0]));
    }

    #[inline(always)]
    fn add(&mut self, other: Self) {
        let carry = add_with_carry(&mut self.0[0], other.0[0], 0);
        let carry = add_with_carry(&mut self.0[1], other.0[1], carry);
        add_with_carry(&mut self.0[2], other.0[2], carry);
    }

    #[inline(always)]
    fn shift_out(&mut self) -> u64 {
        let [lowest, middle, highest] = self.0;
        self.0 = [middle, highest, 0];
        lowest
    }
}

/// The compiler keeps the carry in the processor's flag only when told to.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn add_with_carry(word: &mut u64, added: u64, carry: u8) -> u8 {
    std::arch::x86_64::_addcarry_u64(carry, *word, added, word)
}

#[cfg(not(target_arch = "x86_64"))]
#[inline(always)]
fn add_with_carry(word: &mut u64, added: u64, carry: u8) -> u8 {
    let (sum, carried) = word.carrying_add(added, carry != 0);
    *word = sum;
    carried.into()
}

/// Squares and reduces column by column, so that the running sum stays in registers.
fn squared<const LIMBS: usize>(
    value: &[u64; LIMBS],
    modulus: &[u64; LIMBS],
    factor: u64,
) -> [u64; LIMBS] {
    let mut square = Square {
        value,
        modulus,
        factor,
        sum: Sum::default(),
        multiples: [0; LIMBS],
        result: [0; LIMBS],
    };
    // Spelt out, because only then are the bounds of the inner loops known, and those unrolled.
    macro_rules! columns {
        ($($eights:literal)*) => { $(columns!($eights: 0 1 2 3 4 5 6 7);)* };
        ($eights:literal: $($ones:literal)*) => { $(square.add_column::<{ 8 * $eights + $ones }>();)* };
    }
    const { assert!(LIMBS <= 32) };
    columns!(0 1 2 3 4 5 6 7);
    reduced(square.result, square.sum.0[0] != 0, modulus)
}

struct Square<'a, const LIMBS: usize> {
    value: &'a [u64; LIMBS],
    modulus: &'a [u64; LIMBS],
    /// The negated inverse of the modulus, in one word.
    factor: u64,
    sum: Sum,
    /// Of the modulus; adding them clears the lower half.
    multiples: [u64; LIMBS],
    result: [u64; LIMBS],
}

impl<const LIMBS: usize> Square<'_, LIMBS> {
    #[inline(always)]
    fn add_column<const COLUMN: usize>(&mut self) {
        let Self {
            value,
            modulus,
            factor,
            sum,
            multiples,
            result,
        } = self;
        let column = COLUMN;
        let first = (COLUMN + 1).saturating_sub(LIMBS);
        let mut crossed = Sum::default();
        if column >= 2 * LIMBS {
            return;
        }
        for at in first..column.div_ceil(2) {
            crossed.add_product(value[at], value[column - at]);
        }
        sum.add(crossed);
        sum.add(crossed);
        if column.is_multiple_of(2) {
            sum.add_product(value[column / 2], value[column / 2]);
        }
        for at in first..column.min(LIMBS) {
            sum.add_product(multiples[at], modulus[column - at]);
        }
        if let Some(multiple) = multiples.get_mut(column) {
            *multiple = sum.0[0].wrapping_mul(*factor);
            sum.add_product(*multiple, modulus[0]);
        }
        let lowest = sum.shift_out();
        if let Some(limb) = result.get_mut(column.wrapping_sub(LIMBS)) {
            *limb = lowest;
        }
    }
}

#[test]
fn the_filters_let_primes_through_and_stop_composites() {
    // The two largest primes below 2^128 end in these.
    let near_top = |below: u64| [below.wrapping_neg(), u64::MAX];
    let start = near_top(2 * RUN as u64 + 1);
    let survivors = sieve(&start)
        .map(|offset| [start[0] + 2 * offset as u64, start[1]])
        .filter(passes_fermat);
    let survivors: Vec<_> = survivors.collect();
    assert_eq!(
        survivors[survivors.len() - 2..],
        [near_top(173), near_top(159)]
    );

    // The same for the sizes that keys use: the largest primes below 2^1024 and 2^2048, and their neighbours.
    fn passes<const LIMBS: usize>(below: u64) -> bool {
        passes_fermat::<LIMBS>(&std::array::from_fn(|at| {
            if at == 0 {
                below.wrapping_neg()
            } else {
                u64::MAX
            }
        }))
    }
    assert!(passes::<16>(105) && !passes::<16>(103) && passes::<32>(1557) && !passes::<32>(1555));
}
