//! Profiles, as operators last applied them. They are sealed, because their values can be secret.

use towline_model::{Profile, ProfileName};

use super::Difference;
use crate::store::connection::{Record, args};
use crate::store::schema::PROFILES;
use crate::store::{Result, Tx};

const NAME_COLUMN: usize = 0;
const CREATED_COLUMN: usize = 1;

/// Returns the label under which a profile is sealed.
fn seal_label(name: &str) -> String {
    format!("profile/{name}")
}

impl Tx {
    /// Returns every profile with the time at which it was first applied, sorted by name.
    pub async fn profiles_with_creation_times(&mut self) -> Result<Vec<(Profile, i64)>> {
        let rows = self.checked_rows(&PROFILES).await?;
        rows.into_iter().map(|row| self.open_profile(row)).collect()
    }

    /// Returns the profile that has this name, with the time at which it was first applied.
    pub async fn profile_with_creation_time(
        &mut self,
        name: &ProfileName,
    ) -> Result<Option<(Profile, i64)>> {
        let row = self.checked_row(&PROFILES, args![name.as_str()]).await?;
        row.map(|row| self.open_profile(row)).transpose()
    }

    fn open_profile(&self, row: Record) -> Result<(Profile, i64)> {
        let created = row.int(CREATED_COLUMN)?;
        let label = seal_label(row.text(NAME_COLUMN)?);
        Ok((self.key.unseal(&label, row.into_sealed()?)?, created))
    }

    /// Returns every profile, sorted by name.
    pub async fn profiles(&mut self) -> Result<Vec<Profile>> {
        let dated = self.profiles_with_creation_times().await?;
        Ok(dated.into_iter().map(|(profile, _)| profile).collect())
    }

    /// Returns the profile that has this name.
    pub async fn profile(&mut self, name: &ProfileName) -> Result<Option<Profile>> {
        let dated = self.profile_with_creation_time(name).await?;
        Ok(dated.map(|(profile, _)| profile))
    }

    /// Creates or replaces a profile. One that is replaced keeps its time of creation.
    pub async fn save_profile(&mut self, profile: &Profile, now: i64) -> Result<()> {
        self.save_profiles(&[profile], now).await?;
        Ok(())
    }

    /// Saves those of `profiles` that differ from the stored ones, and returns how each differed.
    /// No two may have the same name.
    pub async fn save_profiles(
        &mut self,
        profiles: &[&Profile],
        now: i64,
    ) -> Result<Vec<Difference>> {
        let keys = profiles
            .iter()
            .map(|profile| args![profile.name.as_str()])
            .collect();
        let stored_rows = self.checked_rows_by_key(&PROFILES, keys).await?;

        let mut differences = Vec::new();
        let mut rows = Vec::new();
        for (profile, row) in profiles.iter().zip(stored_rows) {
            let (stored, created) = row.map(|row| self.open_profile(row)).transpose()?.unzip();
            let difference = Difference::between(stored.as_ref(), *profile);
            if difference != Difference::Same {
                self.note_inputs_changed();
                let name = profile.name.as_str();
                let sealed = self.key.seal(&seal_label(name), profile)?;
                rows.push(args![name, created.unwrap_or(now), sealed]);
            }
            differences.push(difference);
        }
        self.put_rows(&PROFILES, rows).await?;
        Ok(differences)
    }

    /// Deletes a profile, and returns whether it existed.
    pub async fn delete_profile(&mut self, name: &ProfileName) -> Result<bool> {
        self.note_inputs_changed();
        let deleted_count = self
            .delete_where(&PROFILES, "name = $1", args![name.as_str()])
            .await?;
        Ok(deleted_count > 0)
    }
}
