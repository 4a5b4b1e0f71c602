//! Uses the checksums to tell whether rows have changed, without reading them.

use super::checksums::RowSum;
use crate::store::schema::{CHARTS, LOOKUPS, PROFILES};
use crate::store::{Result, StoredObject, Tx};

/// Stands for the content of some rows, in any transaction and at any hub. It is made of their
/// checksums, and is unknown while the database has none.
#[derive(Clone)]
pub struct RowsVersion(Option<Vec<RowSum>>);

impl RowsVersion {
    pub(in crate::store) fn is_known(&self) -> bool {
        self.0.is_some()
    }

    /// Returns whether the rows are known to be the same at both versions.
    pub fn is_same_as(&self, other: &Self) -> bool {
        self.is_known() && self.0 == other.0
    }
}

impl Tx {
    /// Returns the version of all objects of one kind.
    pub async fn kind_version<T: StoredObject>(&mut self) -> Result<RowsVersion> {
        self.kinds_version(&[T::KIND]).await
    }

    /// Returns the version of the profiles, the chart catalog and the objects of these kinds.
    pub async fn profiles_and_catalog_version(&mut self, kinds: &[&str]) -> Result<RowsVersion> {
        let mut version = self.kinds_version(kinds).await?;
        if let Some(row_sums) = &mut version.0
            && let Some(sums) = &self.checksums().await?.sums
        {
            row_sums.extend([&PROFILES, &CHARTS, &LOOKUPS].map(|table| sums.of_table(table)));
        }
        Ok(version)
    }

    async fn kinds_version(&mut self, kinds: &[&str]) -> Result<RowsVersion> {
        for kind in kinds {
            self.write_pending_objects_of(kind).await?;
        }
        let Some(sums) = &self.checksums().await?.sums else {
            return Ok(RowsVersion(None));
        };
        let row_sums = kinds.iter().map(|kind| sums.of_object_kind(kind));
        Ok(RowsVersion(Some(row_sums.collect())))
    }
}
