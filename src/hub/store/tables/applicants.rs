//! Sites that wait for an operator's approval.

use towline_model::{ClusterName, Digest};

use super::db::{Record, args};
use super::tables::APPLICANTS;
use super::{Result, Tx};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Applicant {
    pub key: Digest,
    pub name: ClusterName,
    pub token_id: String,
    pub created: i64,
    /// Roughly when it last asked.
    pub seen: i64,
}

fn applicant(row: &Record) -> Result<Applicant> {
    Ok(Applicant {
        key: row.text(0)?.parse()?,
        name: row.text(1)?.parse()?,
        token_id: row.text(2)?.to_owned(),
        created: row.int(3)?,
        seen: row.int(4)?,
    })
}

impl Tx {
    /// By name. Approvals are made from this, so an older row cannot bring back a site that was rejected.
    pub async fn applicants(&mut self) -> Result<Vec<Applicant>> {
        let rows = self.checked_rows(&APPLICANTS, None).await?;
        let mut applicants = rows.iter().map(applicant).collect::<Result<Vec<_>>>()?;
        applicants
            .sort_by(|left, right| (&left.name, left.created).cmp(&(&right.name, right.created)));
        Ok(applicants)
    }

    pub async fn applicant(&mut self, key: Digest) -> Result<Option<Applicant>> {
        self.stored_rows(&APPLICANTS, vec![args![key]])
            .await?
            .first()
            .map(applicant)
            .transpose()
    }

    pub async fn count_applicants(&mut self) -> Result<u64> {
        Ok(self
            .db
            .value::<i64>("SELECT COUNT(*) FROM applicants", args![])
            .await?
            .unwrap_or(0) as u64)
    }

    pub async fn save_applicant(
        &mut self,
        Applicant {
            key,
            name,
            token_id,
            created,
            seen,
        }: &Applicant,
    ) -> Result<()> {
        self.require_confirmed_token(token_id).await?;
        self.put_row(
            &APPLICANTS,
            args![*key, name.as_str(), token_id, *created, *seen],
        )
        .await
    }

    pub async fn drop_applicant(&mut self, key: Digest) -> Result<()> {
        self.delete_keys(&APPLICANTS, args![key]).await
    }

    pub async fn drop_applicants_of(&mut self, token_id: &str) -> Result<()> {
        self.delete_where(&APPLICANTS, "token = $1", args![token_id])
            .await
            .map(drop)
    }

    /// One that was only switched off applies again when it is back.
    pub async fn drop_applicants_silent_since(&mut self, time: i64) -> Result<()> {
        self.delete_where(&APPLICANTS, "seen < $1", args![time])
            .await
            .map(drop)
    }
}
