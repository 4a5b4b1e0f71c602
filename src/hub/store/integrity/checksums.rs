//! The tables' checksums.
//!
//! A table's checksum is the sum of its rows' digests. A write subtracts the rows that it replaces
//! and adds its own, so its cost depends only on the size of the change, and each commit stores the
//! sums. If anything else adds, changes or deletes a row, it leaves a difference that no later
//! write can hide.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use aws_lc_rs::digest::{Context, SHA256};
use serde::{Deserialize, Serialize};

use crate::store::commit_log::{self, CommitFlags};
use crate::store::connection::{SqlTx, Value, args};
use crate::store::schema::{CHECKSUMS, OBJECTS, Table};
use crate::store::{Damage, DataKey, Result};

const SEAL_LABEL: &str = "checksums";

/// Returns the first 128 bits of the SHA-256 of a row, or of a row's key. Each value is hashed with
/// its type and length, so that different rows never give the same bytes.
pub fn row_digest(table: &Table, values: &[Value]) -> u128 {
    let mut context = Context::new(&SHA256);
    context.update(table.name.as_bytes());
    for value in values {
        match value {
            Value::Int(number) => hash_value(&mut context, 0, *number, &[]),
            Value::Text(text) => hash_value(&mut context, 1, text.len() as i64, text.as_bytes()),
            Value::Bytes(bytes) => hash_value(&mut context, 2, bytes.len() as i64, bytes),
        }
    }

    let mut first_half = [0; size_of::<u128>()];
    first_half.copy_from_slice(&context.finish().as_ref()[..size_of::<u128>()]);
    u128::from_be_bytes(first_half)
}

fn hash_value(context: &mut Context, type_tag: u8, number_or_length: i64, content: &[u8]) {
    context.update(&[type_tag]);
    context.update(&number_or_length.to_be_bytes());
    context.update(content);
}

/// The checksum of a set of rows.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RowSum {
    /// The number of rows.
    pub rows: i64,
    /// The wrapping sum of the rows' digests.
    digests: u128,
}

impl RowSum {
    /// Fails, and says how `table` differs, unless this sum is the one that the hub wrote.
    pub fn verify(self, table: &Table, written: RowSum) -> Result<(), Damage> {
        if self == written {
            return Ok(());
        }
        let finding = match self.rows.cmp(&written.rows) {
            Ordering::Less => {
                let missing = written.rows - self.rows;
                format!("lacks {missing} of the rows that the hub wrote")
            }
            Ordering::Equal => "has other rows than the hub wrote".to_owned(),
            Ordering::Greater => "has more rows than the hub wrote".to_owned(),
        };
        Err(table.damage(finding))
    }
}

/// The checksums by table name. The table `objects` is read one kind at a time, so it has a sum for
/// each kind, named `objects/KIND`.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct TableSums(BTreeMap<String, RowSum>);

fn object_kind_sum_name(kind: &str) -> String {
    format!("{}/{kind}", OBJECTS.name)
}

fn belongs_to(sum_name: &str, table: &Table) -> bool {
    sum_name.split('/').next() == Some(table.name)
}

impl TableSums {
    fn sum_for_row(&mut self, table: &Table, row: &[Value]) -> &mut RowSum {
        let name = match row.first() {
            Some(Value::Text(kind)) if table.name == OBJECTS.name => object_kind_sum_name(kind),
            _ => table.name.to_owned(),
        };
        self.0.entry(name).or_default()
    }

    /// Accounts for a row that was inserted.
    pub fn add(&mut self, table: &Table, row: &[Value]) {
        let sum = self.sum_for_row(table, row);
        sum.rows += 1;
        sum.digests = sum.digests.wrapping_add(row_digest(table, row));
    }

    /// Accounts for a row that was deleted or replaced.
    pub fn subtract(&mut self, table: &Table, row: &[Value]) {
        let sum = self.sum_for_row(table, row);
        sum.rows -= 1;
        sum.digests = sum.digests.wrapping_sub(row_digest(table, row));
    }

    /// Returns the checksum of a whole table.
    pub fn of_table(&self, table: &Table) -> RowSum {
        let mut total = RowSum::default();
        for (name, sum) in &self.0 {
            if belongs_to(name, table) {
                total.rows += sum.rows;
                total.digests = total.digests.wrapping_add(sum.digests);
            }
        }
        total
    }

    /// Returns the checksum of the rows of one kind in the table `objects`.
    pub fn of_object_kind(&self, kind: &str) -> RowSum {
        let name = object_kind_sum_name(kind);
        self.0.get(&name).copied().unwrap_or_default()
    }

    /// Replaces a table's sums with `new_sums`, which must cover only that table.
    pub fn replace_table(&mut self, table: &Table, new_sums: TableSums) {
        self.0.retain(|name, _| !belongs_to(name, table));
        self.0.extend(new_sums.0);
    }
}

/// The one row of the table `checksums`.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Checksums {
    /// The version of the last commit.
    pub version: i64,
    /// This is `None` after a commit by a release that keeps no checksums, until an inspection
    /// computes them again. Nothing is verified meanwhile.
    pub sums: Option<TableSums>,
}

impl Checksums {
    /// Reads the checksums, and fails if they do not go with the last commit.
    pub async fn read(db: &mut SqlTx, key: &DataKey) -> Result<Self> {
        let last_commit = commit_log::latest(db).await?;
        let select = "SELECT sealed FROM checksums WHERE id = 1";
        let stored: Result<Self, Damage> = match db.fetch_scalar::<Vec<u8>>(select, args![]).await?
        {
            Some(sealed) => key
                .unseal(SEAL_LABEL, sealed)
                .map_err(|_| CHECKSUMS.damage("cannot be decrypted with keys/data.key")),
            None => Err(CHECKSUMS.damage("is empty")),
        };

        let uncovered_commit = last_commit.filter(|commit| match &stored {
            Ok(stored) => stored.version < commit.version,
            Err(_) => true,
        });
        let Some(commit) = uncovered_commit else {
            return Ok(stored?);
        };
        if !commit.flags.has(CommitFlags::CHECKSUMMED) {
            return Ok(Self {
                version: commit.version,
                sums: None,
            });
        }

        // The last commit wrote checksums, and these are not the ones.
        let damage = match stored {
            Ok(_) => CHECKSUMS.damage("is older than the table commits says"),
            Err(damage) => damage,
        };
        Err(damage.into())
    }

    /// Replaces the stored checksums.
    pub async fn write(&self, db: &mut SqlTx, key: &DataKey) -> Result<()> {
        let upsert = "INSERT INTO checksums (id, sealed) VALUES (1, $1) \
            ON CONFLICT (id) DO UPDATE SET sealed = $1";
        let sealed = key.seal(SEAL_LABEL, self)?;
        db.execute(upsert, args![sealed]).await?;
        Ok(())
    }
}
