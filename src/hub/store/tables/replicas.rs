//! What the hubs that share a database tell each other: heartbeats, and requests for an agent that
//! is connected to another hub. On PostgreSQL none of this waits for the write lock.
//!
//! A request is a row of the table `errands`. Its state goes from `sent` to `taken` to `answered`,
//! and its sender then deletes it.

use serde::Serialize;
use serde::de::DeserializeOwned;
use towline_link::trust::random_id;

use crate::store::connection::{Pools, args};
use crate::store::{Result, Store, WriteListener};

/// Returns the label under which a request, and later its answer, is sealed.
fn seal_label(request_id: &str) -> String {
    format!("errand/{request_id}")
}

impl Store {
    /// Returns a listener for other hubs' writes, or `None` on SQLite, where there are no others.
    pub fn write_listener(&self) -> Option<WriteListener> {
        match &self.pools {
            Pools::Postgres(pool) => Some(WriteListener::new(pool.clone())),
            Pools::Sqlite { .. } => None,
        }
    }

    /// Records a hub's heartbeat, with the URL at which other hubs can dial it.
    pub async fn record_heartbeat(&self, replica: &str, url: &str, now: i64) -> Result<()> {
        let _write_lock = match self.pools {
            Pools::Sqlite { .. } => Some(self.write_lock.lock().await),
            Pools::Postgres(_) => None,
        };
        self.check_file_locked().await?;
        self.integrity.check()?;

        let upsert = "INSERT INTO replicas (id, seen, url) VALUES ($1, $2, $3) \
            ON CONFLICT (id) DO UPDATE SET seen = $2, url = $3";
        let mut db = self.pools.begin_concurrent_write().await?;
        db.execute(upsert, args![replica, now, url]).await?;
        self.integrity.commit(db).await
    }

    /// Returns the URL at which a hub can be dialled, or `None` if there is no such hub.
    pub async fn replica_url(&self, replica: &str) -> Result<Option<String>> {
        // PostgreSQL refuses text that holds a NUL.
        let replica = replica.replace('\0', "");
        let mut db = self.pools.begin_read().await?;
        db.fetch_scalar("SELECT url FROM replicas WHERE id = $1", args![replica])
            .await
    }

    /// Sends a request to another hub, and returns the request's id.
    pub async fn send_replica_request(
        &self,
        replica: &str,
        request: &(impl Serialize + Sync),
        now: i64,
    ) -> Result<String> {
        let id = random_id();
        let sealed = self.key.seal(&seal_label(&id), request)?;

        let insert = "INSERT INTO errands (id, replica, state, created, sealed) \
            VALUES ($1, $2, 'sent', $3, $4)";
        let mut db = self.pools.begin_concurrent_write().await?;
        db.execute(insert, args![&id, replica, now, sealed]).await?;
        db.notify_other_hubs().await?;
        db.commit().await?;
        Ok(id)
    }

    /// Returns the new requests to a hub, with their ids. Each request is returned only once.
    pub async fn take_replica_requests<T: DeserializeOwned>(
        &self,
        replica: &str,
    ) -> Result<Vec<(String, T)>> {
        let update = "UPDATE errands SET state = 'taken' WHERE replica = $1 AND state = 'sent' \
            RETURNING id, sealed";
        let mut db = self.pools.begin_concurrent_write().await?;
        let rows: Vec<(String, Vec<u8>)> = db.fetch_all(update, args![replica]).await?;
        db.commit().await?;

        let mut requests = Vec::new();
        for (id, sealed) in rows {
            // A request from a later release may not decode. Its sender will give up on it.
            if let Ok(request) = self.key.unseal(&seal_label(&id), sealed) {
                requests.push((id, request));
            }
        }
        Ok(requests)
    }

    /// Stores the answer to a request. It does nothing if the sender has given up.
    pub async fn answer_replica_request(
        &self,
        id: &str,
        answer: &(impl Serialize + Sync),
    ) -> Result<()> {
        let sealed = self.key.seal(&seal_label(id), answer)?;
        let update = "UPDATE errands SET state = 'answered', sealed = $2 WHERE id = $1";
        let mut db = self.pools.begin_concurrent_write().await?;
        db.execute(update, args![id, sealed]).await?;
        db.commit().await
    }

    /// Returns the answer to a request, if there is one yet. The request is deleted if it has an
    /// answer, and also if this is the sender's last attempt.
    pub async fn take_replica_answer<T: DeserializeOwned>(
        &self,
        id: &str,
        is_last_attempt: bool,
    ) -> Result<Option<T>> {
        let delete = "DELETE FROM errands WHERE id = $1 AND (state = 'answered' OR $2 = 1) \
            RETURNING state, sealed";
        let mut db = self.pools.begin_concurrent_write().await?;
        let deleted: Option<(String, Vec<u8>)> = db
            .fetch_optional(delete, args![id, is_last_attempt])
            .await?;
        db.commit().await?;

        match deleted {
            Some((state, sealed)) if state == "answered" => {
                Ok(Some(self.key.unseal(&seal_label(id), sealed)?))
            }
            _ => Ok(None),
        }
    }
}
