//! What a release's status says while its images are not at the site.

use jiff::Timestamp;
use towline_model::text::format_bytes;
use towline_model::{AwaitedWindow, ImageProgress};

/// Why the images of a release are not all at the site yet.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct ImageWait {
    pub message: String,
    /// It counts what crosses the link. Both numbers are 0 until that is known.
    pub progress: ImageProgress,
    /// The Window for downloads that is closed, if one is.
    pub window: Option<AwaitedWindow>,
    /// Whether a person may have to act.
    pub is_failure: bool,
}

impl ImageWait {
    fn new(message: impl Into<String>, progress: ImageProgress) -> Self {
        Self {
            message: message.into(),
            progress,
            ..Self::default()
        }
    }

    pub fn listing() -> Self {
        Self::new("asking the hub for the images", ImageProgress::default())
    }

    /// `at_hub` counts what the hub fetches from registries.
    pub fn for_hub(at_hub: ImageProgress) -> Self {
        let message = format!("the hub is fetching the images{}", describe(at_hub));
        Self::new(message, ImageProgress::default())
    }

    pub fn for_deltas() -> Self {
        Self::new(
            "the hub is making deltas of the images",
            ImageProgress::default(),
        )
    }

    pub fn downloading(progress: ImageProgress) -> Self {
        Self::new(
            format!("getting the images{}", describe(progress)),
            progress,
        )
    }

    pub fn for_link(progress: ImageProgress) -> Self {
        let message = format!(
            "the images wait for the link to the hub{}",
            describe(progress)
        );
        Self::new(message, progress)
    }

    pub fn for_window(window: AwaitedWindow, progress: ImageProgress) -> Self {
        let opening = window
            .opens
            .and_then(|time| Timestamp::from_second(time).ok());
        let outlook = match opening {
            Some(time) => format!("downloads may begin at {time}"),
            None => "no time at which downloads may begin is in sight".to_owned(),
        };
        let name = &window.name;
        let message = format!(
            "the images wait for the window {name}{}; {outlook}",
            describe(progress)
        );
        Self {
            window: Some(window),
            ..Self::new(message, progress)
        }
    }

    pub fn failure(message: String, progress: ImageProgress) -> Self {
        Self {
            is_failure: true,
            ..Self::new(message, progress)
        }
    }
}

fn describe(progress: ImageProgress) -> String {
    if progress.total_bytes == 0 {
        return String::new();
    }
    let done = format_bytes(progress.done_bytes);
    format!(
        ": {done} done, {} left",
        format_bytes(progress.left_bytes())
    )
}
