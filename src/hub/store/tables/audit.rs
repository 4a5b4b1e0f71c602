//! Who changed what. An entry is written in the transaction of its change, so neither exists without the other.

use towline_model::text::one_line;

use super::db::args;
use super::tables::AUDIT;
use super::{Result, Tx, mirror};

const MAX_SUBJECT_BYTES: usize = 16 << 10;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct AuditEntry {
    pub sequence: i64,
    pub time: i64,
    pub operator: String,
    pub action: String,
    pub subject: String,
}

impl Tx {
    pub async fn audit(
        &mut self,
        now: i64,
        operator: &str,
        action: &str,
        subject: &str,
    ) -> Result<()> {
        let sequence = self
            .db
            .value::<i64>("SELECT COALESCE(MAX(sequence), 0) FROM audit", args![])
            .await?
            .unwrap_or(0)
            + 1;
        self.subjects |= mirror::AUDITED;
        self.put_row(
            &AUDIT,
            args![
                sequence,
                now,
                operator,
                action,
                one_line(subject, MAX_SUBJECT_BYTES)
            ],
        )
        .await
    }

    /// The first `limit` after `after`, oldest first; of everyone if `operator` is empty.
    pub async fn audit_entries(
        &mut self,
        operator: &str,
        after: i64,
        limit: i64,
    ) -> Result<Vec<AuditEntry>> {
        let sql = "SELECT sequence, time, operator, action, subject FROM audit
                   WHERE sequence > $2 AND $1 IN ('', operator) ORDER BY sequence LIMIT $3";
        let entry = |(sequence, time, operator, action, subject)| AuditEntry {
            sequence,
            time,
            operator,
            action,
            subject,
        };
        Ok(self
            .db
            .all(sql, args![one_line(operator, 100), after, limit])
            .await?
            .into_iter()
            .map(entry)
            .collect())
    }
}
