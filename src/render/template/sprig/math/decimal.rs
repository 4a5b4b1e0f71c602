//! The arithmetic behind `addf`, `subf`, `mulf` and `divf`. Sprig computes these in exact decimals,
//! with the Go library `shopspring/decimal`, so `addf 0.1 0.2` is `0.3`.

use num_bigint::{BigInt, Sign};

use crate::golang::numbers::DecimalDigits;
use crate::template::{Error, Result, limits};

/// A quotient is rounded to this many decimal places.
const QUOTIENT_PLACES: i64 = 16;

/// What [`fold`] does with each operand.
#[derive(Clone, Copy)]
pub enum Operation {
    Add,
    Subtract,
    Multiply,
    Divide,
}

/// Applies `operation` from left to right, and rounds only the final result to a float.
pub fn fold(first: f64, others: impl Iterator<Item = f64>, operation: Operation) -> Result<f64> {
    let mut result = Decimal::from_float(first)?;
    for operand in others {
        let operand = Decimal::from_float(operand)?;
        limits::spend_steps(result.steps_per_operation())?;
        result = match operation {
            Operation::Add => result.plus(&operand),
            Operation::Subtract => result.plus(&operand.negated()),
            Operation::Multiply => result.times(&operand),
            Operation::Divide => result.divided_by(&operand)?,
        };
    }
    result.to_float()
}

/// The number `coefficient × 10^exponent`.
struct Decimal {
    coefficient: BigInt,
    exponent: i64,
}

impl Decimal {
    /// Takes the shortest decimal that reads back as `number`, and not its exact binary value.
    fn from_float(number: f64) -> Result<Self> {
        if !number.is_finite() {
            return Err(Error::new("cannot calculate with infinity or NaN"));
        }
        let shortest = DecimalDigits::shortest(number);
        let digits_after_first = shortest.digits.len() as i64 - 1;
        let magnitude = Self {
            coefficient: shortest.digits.parse().map_err(Error::new)?,
            exponent: i64::from(shortest.exponent) - digits_after_first,
        };
        Ok(if number < 0.0 {
            magnitude.negated()
        } else {
            magnitude
        })
    }

    fn to_float(&self) -> Result<f64> {
        let text = format!("{}e{}", self.coefficient, self.exponent);
        text.parse().map_err(Error::new)
    }

    /// A chain of operations can make a number very long, and the work grows with its length.
    fn steps_per_operation(&self) -> usize {
        (self.coefficient.bits() + self.exponent.unsigned_abs()) as usize
    }

    /// Returns the coefficient that this number has with `exponent`, which may not exceed its own.
    fn coefficient_at(&self, exponent: i64) -> BigInt {
        &self.coefficient * BigInt::from(10).pow((self.exponent - exponent) as u32)
    }

    fn negated(self) -> Self {
        Self {
            coefficient: -self.coefficient,
            exponent: self.exponent,
        }
    }

    fn plus(&self, other: &Self) -> Self {
        let exponent = self.exponent.min(other.exponent);
        Self {
            coefficient: self.coefficient_at(exponent) + other.coefficient_at(exponent),
            exponent,
        }
    }

    fn times(&self, other: &Self) -> Self {
        Self {
            coefficient: &self.coefficient * &other.coefficient,
            exponent: self.exponent + other.exponent,
        }
    }

    /// Divides to [`QUOTIENT_PLACES`] places, and rounds a half away from zero.
    fn divided_by(&self, other: &Self) -> Result<Self> {
        if other.coefficient.sign() == Sign::NoSign {
            return Err(Error::new("decimal division by 0"));
        }
        let exponent = self.exponent.min(other.exponent);
        let dividend = self.coefficient_at(exponent - QUOTIENT_PLACES);
        let divisor = other.coefficient_at(exponent);

        // This is `dividend / divisor + 1/2`, rounded down.
        let magnitude =
            (dividend.magnitude() * 2u8 + divisor.magnitude()) / (divisor.magnitude() * 2u8);
        Ok(Self {
            coefficient: BigInt::from_biguint(dividend.sign() * divisor.sign(), magnitude),
            exponent: -QUOTIENT_PLACES,
        })
    }
}
