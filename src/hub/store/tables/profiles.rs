//! Profiles, as operators last applied them. They are sealed, because their values can be secret.

use towline_model::{Profile, ProfileName};

use crate::store::connection::args;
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
        let mut profiles = Vec::new();
        for row in self.checked_rows(&PROFILES).await? {
            let created = row.int(CREATED_COLUMN)?;
            let label = seal_label(row.text(NAME_COLUMN)?);
            let profile = self.key.unseal(&label, row.into_sealed()?)?;
            profiles.push((profile, created));
        }
        Ok(profiles)
    }

    /// Returns every profile, sorted by name.
    pub async fn profiles(&mut self) -> Result<Vec<Profile>> {
        let dated = self.profiles_with_creation_times().await?;
        Ok(dated.into_iter().map(|(profile, _)| profile).collect())
    }

    /// Returns the profile that has this name.
    pub async fn profile(&mut self, name: &ProfileName) -> Result<Option<Profile>> {
        let name = name.as_str();
        let Some(row) = self.checked_row(&PROFILES, args![name]).await? else {
            return Ok(None);
        };
        let profile = self.key.unseal(&seal_label(name), row.into_sealed()?)?;
        Ok(Some(profile))
    }

    /// Creates or replaces a profile. One that is replaced keeps its time of creation.
    pub async fn save_profile(&mut self, profile: &Profile, now: i64) -> Result<()> {
        self.note_inputs_changed();
        let name = profile.name.as_str();
        let sealed = self.key.seal(&seal_label(name), profile)?;
        let created = match self.checked_row(&PROFILES, args![name]).await? {
            Some(stored) => stored.int(CREATED_COLUMN)?,
            None => now,
        };
        self.put_row(&PROFILES, args![name, created, sealed]).await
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
