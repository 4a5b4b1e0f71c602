//! What hubs that share a database say to one another. None of it waits for the write lock.

use serde::Serialize;
use serde::de::DeserializeOwned;
use towline_link::trust::random_id;

use super::db::args;
use super::pools::Pools;
use super::{Result, Signals, Store, mirror};

fn row(id: &str) -> String {
    format!("errand/{id}")
}

impl Store {
    /// `None` if no other hub can write.
    pub fn signals(&self) -> Option<Signals> {
        let Pools::Postgres { readers, .. } = &self.pools else {
            return None;
        };
        Some(Signals {
            pool: readers.clone(),
            listener: None,
        })
    }

    pub async fn mark_alive(&self, replica: &str, url: &str, now: i64) -> Result<()> {
        let _turn = if self.signals().is_none() {
            Some(self.queue.lock().await)
        } else {
            None
        };
        self.check_file_in_turn().await?;
        self.integrity.check()?;
        let mut db = self.pools.write_aside().await?;
        db.run(
            "INSERT INTO replicas (id, seen, url) VALUES ($1, $2, $3) ON CONFLICT (id) DO UPDATE SET seen = $2, url = $3",
            args![replica, now, url],
        )
        .await?;
        self.integrity.commit(db).await
    }

    /// Where other hubs can dial it.
    pub async fn url_of(&self, replica: &str) -> Result<Option<String>> {
        self.pools
            .read()
            .await?
            .value(
                "SELECT url FROM replicas WHERE id = $1",
                args![replica.replace('\0', "")],
            )
            .await
    }

    /// Gives its id.
    pub async fn send_errand(
        &self,
        replica: &str,
        errand: &(impl Serialize + Sync),
        now: i64,
    ) -> Result<String> {
        let id = random_id();
        let mut db = self.pools.write_aside().await?;
        db.run(
            "INSERT INTO errands (id, replica, state, created, sealed) VALUES ($1, $2, 'sent', $3, $4)",
            args![&id, replica, now, self.key.seal(&row(&id), errand)?],
        )
        .await?;
        mirror::notify(&mut db).await?;
        db.commit().await.map(|()| id)
    }

    /// Each is given once.
    pub async fn take_errands<T: DeserializeOwned>(
        &self,
        replica: &str,
    ) -> Result<Vec<(String, T)>> {
        let mut db = self.pools.write_aside().await?;
        let take = "UPDATE errands SET state = 'taken' WHERE replica = $1 AND state = 'sent' RETURNING id, sealed";
        let taken: Vec<(String, Vec<u8>)> = db.all(take, args![replica]).await?;
        db.commit().await?;
        // One from a later version is left for its sender to give up on.
        Ok(taken
            .into_iter()
            .filter_map(|(id, sealed)| {
                self.key
                    .open(&row(&id), sealed)
                    .ok()
                    .map(|errand| (id, errand))
            })
            .collect())
    }

    pub async fn answer_errand(&self, id: &str, answer: &(impl Serialize + Sync)) -> Result<()> {
        let mut db = self.pools.write_aside().await?;
        db.run(
            "UPDATE errands SET state = 'answered', sealed = $2 WHERE id = $1",
            args![id, self.key.seal(&row(id), answer)?],
        )
        .await?;
        db.commit().await
    }

    /// The errand ends if it has an answer, or if this is the last look.
    pub async fn take_answer<T: DeserializeOwned>(
        &self,
        id: &str,
        is_last: bool,
    ) -> Result<Option<T>> {
        let mut db = self.pools.write_aside().await?;
        let take = "DELETE FROM errands WHERE id = $1 AND (state = 'answered' OR $2 = 1) RETURNING state, sealed";
        let taken: Option<(String, Vec<u8>)> = db.all(take, args![id, is_last]).await?.pop();
        db.commit().await?;
        taken
            .filter(|(state, _)| state == "answered")
            .map(|(_, sealed)| self.key.open(&row(id), sealed))
            .transpose()
    }
}
