use super::*;
use crate::model::{CatalogEntry, ChartRef, Digest, Secret, SecretRef, Sensitive};

async fn open(folder: &tempfile::TempDir, key: u8) -> Result<Store> {
    Store::open(&folder.path().join("hub.db"), DataKey::new(&[key; 32]).unwrap()).await
}

#[tokio::test]
async fn a_row_that_cannot_be_read_is_an_error_and_not_an_empty_list() {
    let folder = tempfile::tempdir().unwrap();
    let id = SecretRef { namespace: "a".parse().unwrap(), name: "b".parse().unwrap() };
    let secret =
        Secret { id, labels: [].into(), annotations: [].into(), type_: "Opaque".into(), data: Sensitive::default() };
    let mut tx = open(&folder, 1).await.unwrap().write().await.unwrap();
    tx.save_secret(&secret).await.unwrap();
    tx.commit().await.unwrap();

    assert_eq!(open(&folder, 1).await.unwrap().read().await.unwrap().secrets().await.unwrap(), [secret]);
    assert!(matches!(open(&folder, 2).await.unwrap().read().await.unwrap().secrets().await, Err(Error::WrongKey(_))));
}

#[tokio::test]
async fn a_database_from_a_later_version_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let later = "INSERT INTO _sqlx_migrations (version, description, success, checksum, execution_time) VALUES (999, '', 1, x'', 0)";
    sqlx::query(later).execute(&open(&folder, 1).await.unwrap().writer).await.unwrap();
    assert!(matches!(open(&folder, 1).await, Err(Error::TooNew(999))));
}

#[tokio::test]
async fn an_archive_is_read_from_any_offset() {
    let folder = tempfile::tempdir().unwrap();
    let archive: Vec<u8> = (0..600_000).map(|index| (index % 251) as u8).collect();
    let chart = ChartRef {
        name: "web".into(),
        version: "1.0.0".into(),
        digest: Digest::of(&archive),
        size: archive.len() as u64,
    };
    let entry = CatalogEntry { repository: "https://charts.example.com".parse().unwrap(), chart, pushed: true };
    let mut tx = open(&folder, 1).await.unwrap().write().await.unwrap();
    tx.save_chart(&entry, &archive).await.unwrap();
    for (offset, end) in [(0, 262_144), (262_143, 262_144), (524_288, 600_000), (600_000, 600_000)] {
        assert_eq!(tx.chart_bytes(entry.chart.digest, offset as u64).await.unwrap(), archive[offset..end], "{offset}");
    }
}

#[tokio::test]
async fn events_are_bounded_and_repeats_are_counted() {
    let folder = tempfile::tempdir().unwrap();
    let mut tx = open(&folder, 1).await.unwrap().write().await.unwrap();
    let event = |message: String| Event {
        time: 1,
        cluster: "a".into(),
        warning: false,
        reason: "Test".into(),
        message,
        count: 1,
    };
    for number in 0..10_199 {
        tx.add_event(&event(number.to_string())).await.unwrap();
    }
    assert_eq!(tx.add_event(&event("5000".into())).await.unwrap(), 2);
    let events = tx.events("").await.unwrap();
    assert_eq!((events.len(), events[9_999].message.as_str()), (10_000, "5000"));
}
