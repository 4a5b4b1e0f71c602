//! Sprig's float arithmetic, which is decimal and exact: `addf 0.1 0.2` is `0.3`.

use num_bigint::{BigInt, Sign};

use crate::golang::numbers::decimal_digits;
use crate::template::{Error, Result, limits};

const QUOTIENT_PLACES: i64 = 16;

#[derive(Clone, Copy)]
pub enum Operation {
    Add,
    Subtract,
    Multiply,
    Divide,
}

/// `digits × 10^exponent`.
struct Decimal {
    digits: BigInt,
    exponent: i64,
}

pub fn fold(
    first: f64,
    mut others: impl Iterator<Item = f64>,
    operation: Operation,
) -> Result<f64> {
    let Decimal { digits, exponent } = others.try_fold(Decimal::new(first)?, |left, right| {
        left.apply(operation, Decimal::new(right)?)
    })?;
    format!("{digits}e{exponent}").parse().map_err(Error::new)
}

impl Decimal {
    fn new(number: f64) -> Result<Self> {
        if !number.is_finite() {
            return Err(Error::new("cannot calculate with infinity or NaN"));
        }
        let (digits, first) = decimal_digits(number, None);
        let magnitude: BigInt = digits.parse().map_err(Error::new)?;
        Ok(Self {
            digits: if number < 0.0 { -magnitude } else { magnitude },
            exponent: i64::from(first) + 1 - digits.len() as i64,
        })
    }

    /// The digits for an exponent that is no larger.
    fn scaled(&self, exponent: i64) -> BigInt {
        &self.digits * BigInt::from(10).pow((self.exponent - exponent) as u32)
    }

    fn apply(self, operation: Operation, other: Self) -> Result<Self> {
        limits::spend((self.digits.bits() + self.exponent.unsigned_abs()) as usize)?;
        let exponent = self.exponent.min(other.exponent);
        Ok(match operation {
            Operation::Add => Self {
                digits: self.scaled(exponent) + other.scaled(exponent),
                exponent,
            },
            Operation::Subtract => Self {
                digits: self.scaled(exponent) - other.scaled(exponent),
                exponent,
            },
            Operation::Multiply => Self {
                digits: self.digits * other.digits,
                exponent: self.exponent + other.exponent,
            },
            Operation::Divide if other.digits.sign() == Sign::NoSign => {
                return Err(Error::new("decimal division by 0"));
            }
            Operation::Divide => {
                let dividend = self.scaled(exponent - QUOTIENT_PLACES);
                let divisor = other.scaled(exponent);
                // Halves round away from zero.
                let rounded = (dividend.magnitude() * 2u8 + divisor.magnitude())
                    / (divisor.magnitude() * 2u8);
                Self {
                    digits: BigInt::from_biguint(dividend.sign() * divisor.sign(), rounded),
                    exponent: -QUOTIENT_PLACES,
                }
            }
        })
    }
}
