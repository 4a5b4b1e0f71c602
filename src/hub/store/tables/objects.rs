//! The kinds that are kept whole and sealed, and are found only by name.

use std::collections::BTreeSet;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use towline_model::{
    Classifier, Document, DocumentId, HealthRule, ObjectId, RevisionHistory, Rollout, Secret,
    SecretRef,
};

use super::db::{Record, args};
use super::tables::OBJECTS;
use super::{Result, Tx};

pub trait Kept: Serialize + DeserializeOwned + Send + Sync {
    const KIND: &str;

    fn id(&self) -> String;
}

/// The objects that were applied under one name, so that those which are left out next time can be pruned.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Set {
    pub name: String,
    pub members: BTreeSet<ObjectId>,
}

impl Kept for Classifier {
    const KIND: &str = "Classifier";

    fn id(&self) -> String {
        self.name.to_string()
    }
}

impl Kept for Document {
    const KIND: &str = "Document";

    fn id(&self) -> String {
        self.id.to_string()
    }
}

impl Kept for HealthRule {
    const KIND: &str = "HealthRule";

    fn id(&self) -> String {
        self.rule.name.to_string()
    }
}

impl Kept for RevisionHistory {
    const KIND: &str = "History";

    fn id(&self) -> String {
        self.profile.to_string()
    }
}

impl Kept for Rollout {
    const KIND: &str = "Rollout";

    fn id(&self) -> String {
        self.name.to_string()
    }
}

impl Kept for Secret {
    const KIND: &str = "Secret";

    fn id(&self) -> String {
        self.id.to_string()
    }
}

impl Kept for Set {
    const KIND: &str = "Set";

    fn id(&self) -> String {
        self.name.clone()
    }
}

impl Tx {
    /// By name.
    pub async fn all<T: Kept>(&mut self) -> Result<Vec<T>> {
        let rows = self.checked_rows(&OBJECTS, Some(T::KIND)).await?;
        let open = |row: Record| {
            self.key
                .open(&format!("{}/{}", T::KIND, row.text(1)?), row.into_sealed()?)
        };
        rows.into_iter().map(open).collect()
    }

    pub async fn get<T: Kept>(&mut self, id: &str) -> Result<Option<T>> {
        // A template can ask for any name, and PostgreSQL refuses this one character.
        let row = if id.contains('\0') {
            None
        } else {
            self.checked_row(&OBJECTS, args![T::KIND, id]).await?
        };
        row.map(|row| {
            self.key
                .open(&format!("{}/{id}", T::KIND), row.into_sealed()?)
        })
        .transpose()
    }

    pub async fn put<T: Kept>(&mut self, object: &T) -> Result<()> {
        self.change_inputs();
        let sealed = self
            .key
            .seal(&format!("{}/{}", T::KIND, object.id()), object)?;
        self.put_row(&OBJECTS, args![T::KIND, object.id(), sealed])
            .await
    }

    /// Whether there was one.
    pub async fn remove<T: Kept>(&mut self, id: &str) -> Result<bool> {
        self.change_inputs();
        Ok(self
            .delete_where(&OBJECTS, "kind = $1 AND id = $2", args![T::KIND, id])
            .await?
            > 0)
    }

    pub async fn secret(&mut self, id: Option<&SecretRef>) -> Result<Option<Secret>> {
        if let Some(id) = id {
            self.get(&id.to_string()).await
        } else {
            Ok(None)
        }
    }

    /// Also finds Secrets.
    pub async fn document(&mut self, id: &DocumentId) -> Result<Option<Document>> {
        if !id.is_secret() {
            return self.get(&id.to_string()).await;
        }
        Ok(self
            .get::<Secret>(&format!("{}/{}", id.namespace, id.name))
            .await?
            .as_ref()
            .map(Document::from))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A kind is part of a row's key and of its encryption, so it must not follow a type's name.
    #[test]
    fn kinds_keep_their_stored_names() {
        assert_eq!(Classifier::KIND, "Classifier");
        assert_eq!(Document::KIND, "Document");
        assert_eq!(HealthRule::KIND, "HealthRule");
        assert_eq!(RevisionHistory::KIND, "History");
        assert_eq!(Rollout::KIND, "Rollout");
        assert_eq!(Secret::KIND, "Secret");
        assert_eq!(Set::KIND, "Set");
    }
}
