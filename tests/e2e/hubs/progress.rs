//! What an operator sees while the hub plans.

use std::fs::File;
use std::io::Read;
use std::os::fd::FromRawFd;
use std::process::{Child, Command, Stdio};
use std::ptr::null_mut;

use super::{apply_command, declare_shops, hub_with_chart, slow_profile};
use crate::support::*;

const CLUSTERS: usize = 900;

/// A command whose standard error is a terminal.
struct OnTerminal {
    process: Child,
    screen: File,
    shown: Vec<u8>,
}

impl OnTerminal {
    fn start(mut command: Command) -> Self {
        let mut screen = 0;
        let mut terminal = 0;
        // SAFETY: both pointers outlive the call, which opens two files that nothing else owns.
        let (screen, terminal) = unsafe {
            let code = libc::openpty(
                &mut screen,
                &mut terminal,
                null_mut(),
                null_mut(),
                null_mut(),
            );
            assert_eq!(code, 0);
            // A hub that another test starts must not keep the terminal open.
            libc::fcntl(terminal, libc::F_SETFD, libc::FD_CLOEXEC);
            (File::from_raw_fd(screen), File::from_raw_fd(terminal))
        };
        command.env("TERM", "xterm").env_remove("NO_COLOR");
        let process = command.stdout(Stdio::null()).stderr(terminal).spawn();
        Self {
            process: process.unwrap(),
            screen,
            shown: Vec::new(),
        }
    }

    /// Reads until the terminal has shown `text`, or the command has ended. Returns all so far.
    fn read_until(&mut self, text: &str) -> String {
        let mut buffer = [0; 4_096];
        while !String::from_utf8_lossy(&self.shown).contains(text)
            && let Ok(count @ 1..) = self.screen.read(&mut buffer)
        {
            self.shown.extend(&buffer[..count]);
        }
        String::from_utf8_lossy(&self.shown).into_owned()
    }
}

#[test]
fn a_long_plan_shows_a_bar_and_its_hubs_death_says_what_to_do() {
    let mut hub = hub_with_chart(&[]);
    declare_shops(&hub, CLUSTERS);

    let mut apply = OnTerminal::start(apply_command(&hub, &slow_profile()));
    let total = format!("/{CLUSTERS} clusters");
    assert_contains(apply.read_until(&total), &total);

    hub.kill();
    let advice = "it is safe to run the command again";
    let shown = apply.read_until(advice);
    assert_contains(&shown, "the connection to the hub broke");
    assert_contains(&shown, advice);
    assert_not_contains(&shown, "rustls");
    assert_eq!(apply.process.wait().unwrap().code(), Some(1));

    hub.restart();
    assert!(hub.items("profiles").is_empty());
}
