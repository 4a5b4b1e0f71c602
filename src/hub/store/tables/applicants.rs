//! Applicants, which are sites that wait for an operator to approve their enrolment.

use towline_model::{ClusterName, Digest};

use crate::store::connection::{Record, args};
use crate::store::schema::APPLICANTS;
use crate::store::{Result, Tx};

/// A site that has asked to enrol with a token that needs approval.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Applicant {
    /// The fingerprint of the site's key.
    pub key: Digest,
    /// The name that the site asks for. Several applicants can ask for the same name.
    pub name: ClusterName,
    pub token_id: String,
    /// When the site first asked.
    pub created: i64,
    /// Roughly when the site last asked.
    pub seen: i64,
}

impl Applicant {
    fn from_row(row: &Record) -> Result<Self> {
        Ok(Self {
            key: row.text(0)?.parse()?,
            name: row.text(1)?.parse()?,
            token_id: row.text(2)?.to_owned(),
            created: row.int(3)?,
            seen: row.int(4)?,
        })
    }
}

impl Tx {
    /// Returns all applicants, sorted by name and then by age.
    ///
    /// Approvals are made from this list. It is a checked read, so that an old row which was put
    /// back cannot revive a site that was rejected.
    pub async fn applicants(&mut self) -> Result<Vec<Applicant>> {
        let mut applicants = Vec::new();
        for row in self.checked_rows(&APPLICANTS).await? {
            applicants.push(Applicant::from_row(&row)?);
        }
        applicants.sort_by(|a, b| a.name.cmp(&b.name).then(a.created.cmp(&b.created)));
        Ok(applicants)
    }

    /// Returns the applicant that has this key.
    pub async fn applicant(&mut self, key: Digest) -> Result<Option<Applicant>> {
        let row = self.unchecked_row(&APPLICANTS, args![key]).await?;
        row.as_ref().map(Applicant::from_row).transpose()
    }

    /// Returns the number of applicants, without reading them.
    pub async fn count_applicants(&mut self) -> Result<u64> {
        let select = "SELECT COUNT(*) FROM applicants";
        Ok(self.db.fetch_int(select, args![]).await? as u64)
    }

    /// Creates or replaces an applicant. It fails if the applicant's token is unconfirmed.
    pub async fn save_applicant(&mut self, applicant: &Applicant) -> Result<()> {
        self.require_confirmed_token(&applicant.token_id).await?;
        let row = args![
            applicant.key,
            applicant.name.as_str(),
            &applicant.token_id,
            applicant.created,
            applicant.seen,
        ];
        self.put_row(&APPLICANTS, row).await
    }

    /// Deletes the applicant that has this key, if there is one.
    pub async fn delete_applicant(&mut self, key: Digest) -> Result<()> {
        self.delete_keys(&APPLICANTS, args![key]).await
    }

    /// Deletes the applicants that used a token.
    pub(super) async fn delete_applicants_with_token(&mut self, token_id: &str) -> Result<()> {
        self.delete_where(&APPLICANTS, "token = $1", args![token_id])
            .await?;
        Ok(())
    }

    /// Deletes the applicants that have not asked since `time`. A site that was only switched off
    /// applies again when it is back.
    pub async fn delete_applicants_silent_since(&mut self, time: i64) -> Result<()> {
        self.delete_where(&APPLICANTS, "seen < $1", args![time])
            .await?;
        Ok(())
    }
}
