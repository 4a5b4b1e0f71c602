//! The data directory: the keys, the database and `admin.yaml`.

use std::fmt::Display;
use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::Write;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use towline_link::net::HubUrl;
use towline_link::trust::{Authorities, OperatorConfig, PeerRole, PrivateKey};
use towline_model::text::age;
use towline_model::{Operator, OperatorRole};

use super::key_files::{self, IN_USE_FILE, KeyFiles, make_keys};
use super::now;
use crate::store::{self, DataKey, Event, Location, Store};

pub const DATABASE: &str = "hub.db";
/// Tells an older copy of the database from the present one.
pub const MARK_FILE: &str = "hub.mark";
const ADMIN_CONFIG: &str = "admin.yaml";
/// Keeps a start without `--database-url` from making an empty hub with the same keys.
const SHARED_MARK: &str = "postgresql";
/// It is there until a first start has committed, so that one that was killed half way is not taken for a lost hub.
const FIRST_START: &str = "first-start";
/// Each shows that a hub has run here.
const TRACES_OF_USE: [&str; 6] = [
    MARK_FILE,
    ADMIN_CONFIG,
    IN_USE_FILE,
    SHARED_MARK,
    "hub.db-wal",
    DATABASE,
];
/// A replica whose keys come from a Secret keeps no trace of its own. Keys this old are taken to have been used.
const MAX_UNUSED_KEY_AGE_SECONDS: i64 = 7 * 86_400;
/// In the audit log, for the commands that work on the data directory.
pub const CALLER: &str = "(data directory)";
pub const OPERATOR_LIFETIME: Duration = Duration::from_secs(10 * 365 * 86_400);

pub struct DataDir {
    path: PathBuf,
    location: Location,
    pub key_files: KeyFiles,
    pub store: Store,
}

/// Makes the directory, and keeps a second hub out of it for as long as the result lives.
pub fn lock(path: &Path) -> anyhow::Result<File> {
    let opened = DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(path.join("keys"))
        .and_then(|()| File::create(path.join("hub.lock")));
    let file =
        opened.with_context(|| format!("cannot use the data directory {}", path.display()))?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => {
            bail!(
                "another hub is running on {}; stop it, or use another --data-dir",
                path.display()
            )
        }
        Err(TryLockError::Error(error)) => {
            Err(error).with_context(|| format!("cannot lock {}", path.display()))
        }
    }
}

pub async fn new_admin_config(
    path: &Path,
    database: Option<&Location>,
    revoke_others: bool,
) -> anyhow::Result<String> {
    let data_dir = DataDir::open_beside_hub(path, database).await?;
    let config = data_dir.admin_config(None, revoke_others).await?;
    data_dir.store.close().await;
    Ok(config)
}

/// Goes on with what is left of a database that the hub refuses, even if that is nothing. Gives whether it was nothing.
pub async fn accept_loss(path: &Path, database: Option<&Location>) -> anyhow::Result<bool> {
    ensure!(
        KeyFiles::exist(path),
        "{} lacks a hub's keys; copy keys/ from a backup or a replica, or start a new hub on an empty directory",
        path.display()
    );
    let _lock = if database.is_none() {
        Some(lock(path)?)
    } else {
        None
    };
    check_kind(path, database)?;
    let data_dir = DataDir::connect(path, database).await?;
    let was_blank = match data_dir.store.is_blank().await {
        Err(store::Error::Damaged(store::Damage::Table { .. })) => false,
        other => other?,
    };
    if !was_blank {
        match data_dir.verify(false).await {
            Ok(()) => bail!(
                "{} is sound, so there is no loss to accept",
                data_dir.location
            ),
            Err(error) if is_damage(&error) => {}
            Err(error) => return Err(error),
        }
    }
    let mut tx = data_dir.store.write_unverified().await?;
    data_dir.key_files.install(&mut tx).await?;
    data_dir
        .key_files
        .verify(&mut tx, path, &data_dir.location)
        .await?;
    tx.start_over(now()).await?;
    tx.audit(now(), CALLER, "hub accept-loss", "").await?;
    tx.add_event(Event::new(
        now(),
        "",
        true,
        "HistoryLost",
        "an admin at the hub accepted the loss of stored data",
    ));
    tx.commit().await?;
    data_dir.store.close().await;
    Ok(was_blank)
}

fn is_damage(error: &anyhow::Error) -> bool {
    error.is::<store::Damage>() || matches!(error.downcast_ref(), Some(store::Error::Damaged(_)))
}

/// Why an empty database here is a lost one; `None` on a first start.
fn sign_of_use(path: &Path) -> Option<String> {
    if path.join(FIRST_START).exists() {
        return None;
    }
    if let Some(trace) = TRACES_OF_USE.iter().find(|trace| path.join(trace).exists()) {
        return Some(format!(
            "{} shows that a hub has run here",
            path.join(trace).display()
        ));
    }
    let key_age = now() - KeyFiles::read(path).ok()?.created()?;
    (key_age > MAX_UNUSED_KEY_AGE_SECONDS)
        .then(|| format!("the keys are {} old", age(key_age as u64)))
}

fn lost(what: impl Display, state: &str, sign_of_use: &str) -> anyhow::Error {
    anyhow!(
        "{what} is {state}, but {sign_of_use}; put the database back, or run `towline restore` with a backup; \
         to start afresh, use an empty data directory with new keys, or keep these with `towline hub accept-loss`"
    )
}

/// SQLite must not open such a file: it would make a new database of it, and drop its log.
fn state_of_lost_file(path: &Path) -> Option<&'static str> {
    match fs::metadata(path.join(DATABASE)) {
        Ok(file) if file.len() == 0 => Some("empty"),
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Some("missing"),
        _ => None,
    }
}

/// A directory is for SQLite or for PostgreSQL, and stays so.
fn check_kind(path: &Path, database: Option<&Location>) -> anyhow::Result<()> {
    let has_file = path.join(DATABASE).exists();
    if database.is_some() && has_file {
        bail!(
            "{} holds a SQLite hub; move it to PostgreSQL with `towline backup` and `towline restore`",
            path.display()
        );
    }
    if database.is_none() && !has_file && path.join(SHARED_MARK).exists() {
        bail!(
            "{} belongs to a hub on PostgreSQL; pass its --database-url",
            path.display()
        );
    }
    Ok(())
}

pub fn mark_shared(path: &Path) -> anyhow::Result<()> {
    write_private(
        &path.join(SHARED_MARK),
        "This hub's database is in PostgreSQL.\n",
    )
}

/// Makes the file if it is SQLite's and missing, since SQLite gives its other files the mode of that one.
pub fn locate(path: &Path, database: Option<&Location>) -> anyhow::Result<Location> {
    if database.is_none() && !path.join(DATABASE).exists() {
        write_private(&path.join(DATABASE), "")?;
    }
    Ok(database
        .cloned()
        .unwrap_or_else(|| Location::File(path.join(DATABASE))))
}

impl DataDir {
    /// For the hub, which gets the fleet in memory. Keys are made only for a new database, since new keys over an old one
    /// would lock every site out. A database is made only where no hub has run.
    pub async fn open_or_create(path: &Path, database: Option<&Location>) -> anyhow::Result<Self> {
        check_kind(path, database)?;
        let sign_of_use = sign_of_use(path);
        match (database, state_of_lost_file(path)) {
            (None, Some(state)) => {
                if let Some(sign) = &sign_of_use {
                    return Err(lost(path.join(DATABASE).display(), state, sign));
                }
                write_private(
                    &path.join(FIRST_START),
                    "The first start of this hub has not finished.\n",
                )?;
                make_keys(path)?;
            }
            (Some(database), _) if !KeyFiles::exist(path) => {
                let probe =
                    Store::open(database, DataKey::new(&[0; 32]).context("no key")?, None).await;
                let probe = probe.with_context(|| format!("cannot open {database}"))?;
                ensure!(
                    probe.is_blank().await?,
                    "{database} has a hub, and {} lacks its keys; copy keys/ca.pem and keys/data.key from another replica's",
                    path.display()
                );
                if let Some(sign) = &sign_of_use {
                    return Err(lost(database, "empty", sign));
                }
                make_keys(path)?;
            }
            _ => {}
        }
        let opened = Self::connect(path, database).await?;
        if opened.store.is_blank().await? {
            if let Some(sign) = &sign_of_use {
                return Err(lost(&opened.location, "empty", sign));
            }
            opened.initialise().await?;
        }
        if path.join(FIRST_START).exists() {
            fs::remove_file(path.join(FIRST_START))
                .with_context(|| format!("cannot use {}", path.display()))?;
        }
        opened.verify(true).await?;
        key_files::mark_in_use(path);
        if database.is_some() && !path.join(SHARED_MARK).exists() {
            mark_shared(path)?;
        }
        Ok(opened)
    }

    /// For a command that works whether the hub runs or not.
    pub async fn open_beside_hub(path: &Path, database: Option<&Location>) -> anyhow::Result<Self> {
        let no_hub = || {
            anyhow!(
                "{} holds no hub; start `towline hub` on it first, or pass its --database-url",
                path.display()
            )
        };
        if let (None, Some(state)) = (database, state_of_lost_file(path)) {
            let sign = sign_of_use(path).filter(|_| !path.join(SHARED_MARK).exists());
            return Err(sign.map_or_else(no_hub, |sign| {
                lost(path.join(DATABASE).display(), state, &sign)
            }));
        }
        let opened = Self::connect(path, database).await?;
        if opened.store.is_blank().await? {
            return Err(sign_of_use(path)
                .map_or_else(no_hub, |sign| lost(&opened.location, "empty", &sign)));
        }
        opened.verify(false).await?;
        Ok(opened)
    }

    async fn connect(path: &Path, database: Option<&Location>) -> anyhow::Result<Self> {
        let key_files = KeyFiles::read(path)?;
        let location = locate(path, database)?;
        let store = Store::open(
            &location,
            key_files.data_key()?,
            Some(&path.join(MARK_FILE)),
        )
        .await;
        let store = store.with_context(|| format!("cannot open {location}"))?;
        Ok(Self {
            path: path.to_owned(),
            location,
            key_files,
            store,
        })
    }

    async fn initialise(&self) -> anyhow::Result<()> {
        let mut tx = self.store.write_unverified().await?;
        // Another replica may have been first.
        if tx.is_blank().await? {
            self.key_files.install(&mut tx).await?;
            tx.commit().await?;
        }
        Ok(())
    }

    /// Rebuilds what is damaged and can be rebuilt, and fails for the rest.
    async fn verify(&self, loads_fleet: bool) -> anyhow::Result<()> {
        self.key_files
            .refuse_foreign_key(&self.store, &self.path, &self.location)
            .await?;
        if loads_fleet {
            self.store.load().await?;
        } else {
            self.store.recover().await?;
        }
        self.key_files
            .verify(&mut self.store.read().await?, &self.path, &self.location)
            .await
    }

    /// Records where the hub can be reached, and returns the path of `admin.yaml`.
    pub async fn announce(&self, urls: &[HubUrl]) -> anyhow::Result<PathBuf> {
        let mut tx = self.store.write().await?;
        tx.set_setting("urls", &spelt(urls)).await?;
        tx.commit().await?;
        self.renew_admin_config(urls).await?;
        Ok(self.path.join(ADMIN_CONFIG))
    }

    /// Writes `admin.yaml` if it is missing, if its CA is retired, or if lost history has made it useless.
    pub async fn renew_admin_config(&self, urls: &[HubUrl]) -> anyhow::Result<()> {
        let path = self.path.join(ADMIN_CONFIG);
        let text = fs::read_to_string(&path).ok();
        let is_due =
            match text.and_then(|text| serde_saphyr::from_str::<OperatorConfig>(&text).ok()) {
                Some(config) => self.is_outdated(&config).await?,
                None => !path.exists(),
            };
        if is_due {
            write_private(&path, &self.admin_config(Some(spelt(urls)), false).await?)?;
        }
        Ok(())
    }

    async fn is_outdated(&self, config: &OperatorConfig) -> anyhow::Result<bool> {
        let mut tx = self.store.read().await?;
        let authorities = Authorities::from_pems(&tx.authorities().await?)?;
        if authorities
            .all()
            .all(|ca| ca.certificate_pem().trim() != config.ca.trim())
        {
            return Ok(true);
        }
        let Ok(public) = config.key.public() else {
            return Ok(false);
        };
        let key = public.fingerprint();
        if tx.operator(key).await?.is_some() {
            return Ok(!tx.is_operator_confirmed(key).await?);
        }
        // One that an admin has revoked stays so.
        Ok(tx.trust_reset().await? > 0 && !tx.is_revoked(key).await?)
    }

    /// Without `urls`, for those of the hub that started last.
    async fn admin_config(
        &self,
        urls: Option<String>,
        revoke_others: bool,
    ) -> anyhow::Result<String> {
        let key = PrivateKey::generate()?;
        let public = key.public()?;
        let mut tx = self.store.write().await?;
        let admin = Operator {
            name: Operator::BUILT_IN.parse()?,
            rank: OperatorRole::Admin,
        };
        if revoke_others {
            tx.revoke_operators_named(&admin.name).await?;
        }
        tx.add_operator(public.fingerprint(), &admin, now()).await?;
        let subject = if revoke_others {
            "operator/admin, revoking the others"
        } else {
            "operator/admin"
        };
        tx.audit(now(), CALLER, "hub admin-config", subject).await?;
        let authority = Authorities::from_pems(&tx.authorities().await?)?.current;
        let urls = urls
            .or(tx.setting("urls").await?)
            .context("this hub has not finished its first start")?;
        let certificate = authority.certify(
            PeerRole::Operator,
            Operator::BUILT_IN,
            &public,
            OPERATOR_LIFETIME,
        )?;
        let hubs = urls.split(' ').map(str::to_owned).collect();
        let config = serde_saphyr::to_string(&OperatorConfig::new(
            hubs,
            authority.certificate_pem().to_owned(),
            certificate,
            key,
        ))?;
        tx.commit().await?;
        Ok(config)
    }
}

fn spelt(urls: &[HubUrl]) -> String {
    let mut urls = Vec::from_iter(urls.iter().map(HubUrl::to_string));
    urls.dedup();
    urls.join(" ")
}

/// The file appears whole or not at all, and only its owner can read it.
pub fn write_private(path: &Path, content: &str) -> anyhow::Result<()> {
    let write = || -> std::io::Result<()> {
        let folder = path.parent().unwrap_or(path);
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(content.as_bytes())?;
        file.persist(path)?.sync_all()?;
        File::open(folder)?.sync_all()
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}
