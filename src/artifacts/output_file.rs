//! Writes bundles, image archives and receipts so that they appear whole or not at all.

use std::fs::{self, File, OpenOptions};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

const BUFFER_BYTES: usize = 256 << 10;
/// The kernel is asked to start writeback each time that this many bytes have been written, so that
/// the sync at the end has little left to do.
const WRITEBACK_BYTES: usize = 16 << 20;
const OWNER_ONLY: u32 = 0o600;

/// A file could not be created, written or moved into place.
#[derive(Debug, thiserror::Error)]
#[error("cannot write {}", path.display())]
pub struct OutputError {
    path: PathBuf,
    source: io::Error,
}

/// A file that is written as `PATH.partial`, and renamed once it is whole and on the disk. Only its
/// owner can read it. Dropping it without [`OutputFile::finish`] deletes what was written.
pub struct OutputFile {
    file: File,
    path: PathBuf,
    /// This is `None` for a device or a pipe, which is written directly.
    partial_path: Option<PathBuf>,
    bytes_since_writeback: usize,
}

impl OutputFile {
    /// Starts the file at `path`, where `-` means standard output.
    pub fn create(path: &Path) -> Result<BufWriter<Self>, OutputError> {
        let path = if path == Path::new("-") {
            PathBuf::from("/dev/stdout")
        } else {
            path.to_owned()
        };
        // The name is always the same, so that a second try replaces what a killed one left behind.
        let partial_path = if is_device_or_pipe(&path) {
            None
        } else {
            Some(path.with_added_extension("partial"))
        };

        let opened = OpenOptions::new()
            .write(true)
            .create(true)
            .truncate(true)
            .mode(OWNER_ONLY)
            .open(partial_path.as_ref().unwrap_or(&path));
        let file = match opened {
            Ok(file) => file,
            Err(source) => {
                // A leftover that cannot be opened would otherwise fail every later try too.
                remove_partial(partial_path.as_deref());
                return Err(OutputError { path, source });
            }
        };

        let output = Self {
            file,
            path,
            partial_path,
            bytes_since_writeback: 0,
        };
        Ok(BufWriter::with_capacity(BUFFER_BYTES, output))
    }

    /// Flushes and syncs the file, and renames it from `PATH.partial` to `PATH`.
    pub fn finish(mut writer: BufWriter<Self>) -> Result<(), OutputError> {
        let flushed = writer.flush();
        let output = writer.get_ref();
        let finished = flushed.and_then(|()| output.sync_and_rename());
        finished.map_err(|source| OutputError {
            path: output.path.clone(),
            source,
        })
    }

    /// Returns a folder for temporary files as large as this one. That is its own if it has one,
    /// since the system's may be in memory.
    pub fn scratch_folder(&self) -> PathBuf {
        let absolute = self
            .partial_path
            .as_ref()
            .and_then(|path| path.canonicalize().ok());
        let own = absolute.as_deref().and_then(Path::parent);
        own.map_or_else(std::env::temp_dir, Path::to_owned)
    }

    fn sync_and_rename(&self) -> io::Result<()> {
        let Some(partial_path) = &self.partial_path else {
            return Ok(());
        };
        // The file may be on a USB stick that is about to be pulled out.
        self.file.sync_all()?;
        fs::rename(partial_path, &self.path)?;

        if let Some(folder) = self.path.canonicalize()?.parent() {
            // Not every file system can sync a folder.
            _ = File::open(folder).and_then(|folder| folder.sync_all());
        }
        Ok(())
    }
}

impl Write for OutputFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.file.write(bytes)?;
        self.bytes_since_writeback += written;
        if self.bytes_since_writeback >= WRITEBACK_BYTES {
            self.bytes_since_writeback = 0;
            #[cfg(target_os = "linux")]
            start_writeback(&self.file);
        }
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

impl Drop for OutputFile {
    fn drop(&mut self) {
        remove_partial(self.partial_path.as_deref());
    }
}

fn remove_partial(partial_path: Option<&Path>) {
    if let Some(path) = partial_path {
        // After a successful rename there is nothing to remove.
        _ = fs::remove_file(path);
    }
}

fn is_device_or_pipe(path: &Path) -> bool {
    let is_in_dev = path.starts_with("/dev") && !path.starts_with("/dev/shm");
    is_in_dev || fs::metadata(path).is_ok_and(|metadata| !metadata.is_file())
}

/// Asks the kernel to start writing the file to the disk. The result is ignored, since the sync at
/// the end reports any failure.
#[cfg(target_os = "linux")]
fn start_writeback(file: &File) {
    use std::os::fd::AsRawFd;

    // SAFETY: the call takes no pointer, and the file is open.
    unsafe { libc::sync_file_range(file.as_raw_fd(), 0, 0, libc::SYNC_FILE_RANGE_WRITE) };
}
