//! Profiles.

use towline_model::{Profile, ProfileName};

use super::db::{Record, args};
use super::tables::PROFILES;
use super::{Result, Tx};

impl Tx {
    /// By name, each with the time at which it was first applied.
    pub async fn dated_profiles(&mut self) -> Result<Vec<(Profile, i64)>> {
        let rows = self.checked_rows(&PROFILES, None).await?;
        let open = |row: Record| {
            let created = row.int(1)?;
            Ok((
                self.key
                    .open(&format!("profile/{}", row.text(0)?), row.into_sealed()?)?,
                created,
            ))
        };
        rows.into_iter().map(open).collect()
    }

    pub async fn profiles(&mut self) -> Result<Vec<Profile>> {
        Ok(self
            .dated_profiles()
            .await?
            .into_iter()
            .map(|(profile, _)| profile)
            .collect())
    }

    pub async fn profile(&mut self, name: &ProfileName) -> Result<Option<Profile>> {
        let row = self.checked_row(&PROFILES, args![name.as_str()]).await?;
        row.map(|row| {
            self.key
                .open(&format!("profile/{name}"), row.into_sealed()?)
        })
        .transpose()
    }

    pub async fn save_profile(&mut self, profile: &Profile, now: i64) -> Result<()> {
        self.change_inputs();
        let sealed = self
            .key
            .seal(&format!("profile/{}", profile.name), profile)?;
        let stored = self
            .checked_row(&PROFILES, args![profile.name.as_str()])
            .await?;
        let created = stored.map_or(Ok(now), |row| row.int(1))?;
        self.put_row(&PROFILES, args![profile.name.as_str(), created, sealed])
            .await
    }

    /// Whether there was one.
    pub async fn delete_profile(&mut self, name: &ProfileName) -> Result<bool> {
        self.change_inputs();
        Ok(self
            .delete_where(&PROFILES, "name = $1", args![name.as_str()])
            .await?
            > 0)
    }
}
