//! The checksum of a table is the sum of its rows' digests. A write takes off the rows that it replaces and adds its
//! own, so its cost follows the change, and each commit stores the sums. Rows that anything else has added, changed or
//! deleted leave a difference that no later write hides.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::db::{Db, Value, args};
use super::tables::{CHECKSUMS, OBJECTS, Table};
use super::{Damage, DataKey, Result, mirror};

const SEALED_AS: &str = "checksums";

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sum {
    pub rows: i64,
    digests: u128,
}

/// By the name of a table. `objects` is read one kind at a time, so it has a sum for each, named `objects/KIND`.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Sums(BTreeMap<String, Sum>);

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Checksums {
    /// The version of the last commit.
    pub version: i64,
    /// `None` after a commit by a release that keeps no checksums, until they are computed again.
    pub sums: Option<Sums>,
}

/// Of a whole row, or of its key.
pub fn digest(table: &Table, values: &[Value]) -> u128 {
    let mut context = aws_lc_rs::digest::Context::new(&aws_lc_rs::digest::SHA256);
    context.update(table.name.as_bytes());
    for value in values {
        let (tag, number, bytes) = match value {
            Value::Int(number) => (0, *number, &[][..]),
            Value::Text(text) => (1, text.len() as i64, text.as_bytes()),
            Value::Bytes(bytes) => (2, bytes.len() as i64, &bytes[..]),
        };
        context.update(&[tag]);
        context.update(&number.to_be_bytes());
        context.update(bytes);
    }
    let mut half = [0; 16];
    half.copy_from_slice(&context.finish().as_ref()[..16]);
    u128::from_be_bytes(half)
}

fn is_part_of(table: &Table, name: &str) -> bool {
    name.split('/').next() == Some(table.name)
}

impl Sums {
    fn entry(&mut self, table: &Table, row: &[Value]) -> &mut Sum {
        let name = match row.first() {
            Some(Value::Text(kind)) if table.name == OBJECTS.name => {
                format!("{}/{kind}", table.name)
            }
            _ => table.name.to_owned(),
        };
        self.0.entry(name).or_default()
    }

    pub fn add(&mut self, table: &Table, row: &[Value]) {
        let sum = self.entry(table, row);
        sum.rows += 1;
        sum.digests = sum.digests.wrapping_add(digest(table, row));
    }

    pub fn subtract(&mut self, table: &Table, row: &[Value]) {
        let sum = self.entry(table, row);
        sum.rows -= 1;
        sum.digests = sum.digests.wrapping_sub(digest(table, row));
    }

    pub fn of_table(&self, table: &Table) -> Sum {
        let mut total = Sum::default();
        for (_, sum) in self.0.iter().filter(|(name, _)| is_part_of(table, name)) {
            total.rows += sum.rows;
            total.digests = total.digests.wrapping_add(sum.digests);
        }
        total
    }

    pub fn of_kind(&self, kind: &str) -> Sum {
        self.0
            .get(&format!("{}/{kind}", OBJECTS.name))
            .copied()
            .unwrap_or_default()
    }

    /// `found` holds the sums of that table alone.
    pub fn replace(&mut self, table: &Table, found: Sums) {
        self.0.retain(|name, _| !is_part_of(table, name));
        self.0.extend(found.0);
    }
}

impl Sum {
    pub fn expect(self, table: &Table, written: Sum) -> std::result::Result<(), Damage> {
        if self == written {
            return Ok(());
        }
        let finding = match self.rows.cmp(&written.rows) {
            std::cmp::Ordering::Less => format!(
                "lacks {} of the rows that the hub wrote",
                written.rows - self.rows
            ),
            std::cmp::Ordering::Equal => "has other rows than the hub wrote".to_owned(),
            std::cmp::Ordering::Greater => "has more rows than the hub wrote".to_owned(),
        };
        Err(Damage::table(table, finding))
    }
}

impl Checksums {
    pub async fn read(db: &mut Db, key: &DataKey) -> Result<Self> {
        let last_commit = mirror::last_commit(db).await?;
        let sealed = db
            .value::<Vec<u8>>("SELECT sealed FROM checksums WHERE id = 1", args![])
            .await?;
        let stored = sealed.map(|sealed| key.open::<Self>(SEALED_AS, sealed));
        let stored_version = stored
            .as_ref()
            .and_then(|stored| stored.as_ref().ok())
            .map(|stored| stored.version);
        let later_commit = last_commit.filter(|commit| Some(commit.version) > stored_version);
        let finding = match (later_commit, stored) {
            (Some(commit), _) if commit.subjects & mirror::CHECKSUMMED == 0 => {
                return Ok(Self {
                    version: commit.version,
                    sums: None,
                });
            }
            (None, Some(Ok(stored))) => return Ok(stored),
            (Some(_), Some(Ok(_))) => "is older than the table commits says",
            (_, Some(Err(_))) => "cannot be decrypted with keys/data.key",
            (_, None) => "is empty",
        };
        Err(Damage::table(&CHECKSUMS, finding).into())
    }

    pub async fn write(&self, db: &mut Db, key: &DataKey) -> Result<()> {
        let upsert = "INSERT INTO checksums (id, sealed) VALUES (1, $1) ON CONFLICT (id) DO UPDATE SET sealed = $1";
        db.run(upsert, args![key.seal(SEALED_AS, self)?])
            .await
            .map(drop)
    }
}
