//! Small text values that are stored by name.

use crate::store::connection::{SqlTx, args};
use crate::store::schema::SETTINGS;
use crate::store::{Result, Tx};

const VALUE_COLUMN: usize = 1;

impl Tx {
    /// Returns a setting, or `None` if it was never set.
    pub async fn setting(&mut self, name: &str) -> Result<Option<String>> {
        let Some(row) = self.checked_row(&SETTINGS, args![name]).await? else {
            return Ok(None);
        };
        Ok(Some(row.text(VALUE_COLUMN)?.to_owned()))
    }

    /// Creates or replaces a setting.
    pub async fn set_setting(&mut self, name: &str, value: &str) -> Result<()> {
        self.put_row(&SETTINGS, args![name, value]).await
    }
}

/// Returns a setting without checking it against its digest. This is for callers that have already
/// verified the table, or that only note the value and do not act on it.
pub async fn unchecked_setting(db: &mut SqlTx, name: &str) -> Result<Option<String>> {
    db.fetch_scalar("SELECT value FROM settings WHERE name = $1", args![name])
        .await
}
