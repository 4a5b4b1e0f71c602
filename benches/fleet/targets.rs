//! Prints the figures beside their targets, as a table in Markdown.

use crate::measure::{Cost, Figures};

/// The figures of the full fleet, and of a tenth of it if that was measured.
struct Table<'a> {
    small: Option<&'a Figures>,
    large: &'a Figures,
}

pub fn print_table(small: Option<&Figures>, large: &Figures) {
    let clusters = large.shape.clusters;
    println!();
    println!(
        "| What | {} clusters | {clusters} clusters | Target | |",
        clusters / 10
    );
    println!("| --- | ---: | ---: | ---: | --- |");

    let table = Table { small, large };
    table.print_first_plan();
    table.print_changes_to_one_cluster();
    table.print_same_folder();
    table.print_profile_change();
    table.print_other_command();
    table.print_memory();
}

impl Table<'_> {
    fn print_first_plan(&self) {
        let cost = |figures: &Figures| figures.hub.first_plan;
        self.row(
            "The first plan, until `apply` returns",
            "s",
            None,
            |figures| cost(figures).command_seconds,
        );
        let until_reported = |figures: &Figures| cost(figures).seconds;
        self.row(
            "The same, until all have reported",
            "s",
            None,
            until_reported,
        );
        self.growth_row(12.0, until_reported);
        self.row("Its CPU", "s", None, |figures| cost(figures).cpu_seconds);
    }

    fn print_changes_to_one_cluster(&self) {
        for (index, (subject, _)) in self.large.hub.one_cluster.iter().enumerate() {
            let cost = |figures: &Figures| -> Cost { figures.hub.one_cluster[index].1 };
            let what = format!("A change to one cluster's {subject}, until the site has it");
            self.row(&what, "s", None, |figures| cost(figures).seconds);
            self.growth_row(2.0, |figures| cost(figures).seconds);
            self.row(
                "… of the first plan's `apply`",
                "%",
                Some(2.0),
                |figures| 100.0 * cost(figures).seconds / figures.hub.first_plan.command_seconds,
            );

            self.row("Its CPU", "s", None, |figures| cost(figures).cpu_seconds);
            self.growth_row(2.0, |figures| cost(figures).cpu_seconds);
            self.row("… of the first plan's CPU", "%", Some(2.0), |figures| {
                100.0 * cost(figures).cpu_seconds / figures.hub.first_plan.cpu_seconds
            });
        }
    }

    fn print_same_folder(&self) {
        let cost = |figures: &Figures| figures.hub.same_folder;
        self.row("The same folder again", "s", None, |figures| {
            cost(figures).seconds
        });
        self.row("Its plans", "", Some(0.0), |figures| {
            cost(figures).plans as f64
        });
        self.row("Its expansions", "", Some(0.0), |figures| {
            cost(figures).expansions as f64
        });
    }

    fn print_profile_change(&self) {
        let seconds = |figures: &Figures| figures.hub.profile_change.seconds;
        self.row(
            "A change to one profile, until all have reported",
            "s",
            None,
            seconds,
        );
        self.growth_row(12.0, seconds);
        self.row(
            "… against the bare fan-out of whole assignments",
            "×",
            Some(3.0),
            |figures| seconds(figures) / figures.bare.whole_seconds,
        );
        self.row(
            "… against that of the bytes that travelled",
            "×",
            Some(3.0),
            |figures| seconds(figures) / figures.bare.update_seconds,
        );
        self.row("Its CPU", "s", None, |figures| {
            figures.hub.profile_change.cpu_seconds
        });
        self.row("Its disk, for each cluster", "KiB", Some(4.0), |figures| {
            figures.hub.profile_change_bytes / 1024.0 / figures.shape.clusters as f64
        });
    }

    fn print_other_command(&self) {
        let limit = Some(f64::max(1.0, 10.0 * self.large.hub.idle_command_seconds));
        self.row("Another command, when idle", "s", None, |figures| {
            figures.hub.idle_command_seconds
        });
        self.row("The slowest during the first plan", "s", limit, |figures| {
            figures.hub.slowest_command_during_first_plan
        });
        self.row(
            "The slowest during a change to a profile",
            "s",
            limit,
            |figures| figures.hub.slowest_command_during_change,
        );
    }

    fn print_memory(&self) {
        let mebibytes = |figures: &Figures| figures.hub.mebibytes_at_rest;
        self.row("Memory at rest of all replicas", "MiB", None, mebibytes);
        self.growth_row(12.0, mebibytes);
        self.row("… for each cluster", "KiB", Some(100.0), |figures| {
            1024.0 * mebibytes(figures) / figures.shape.clusters as f64
        });
    }

    /// Prints one figure for both sizes. The `limit` is for the full size.
    fn row(&self, what: &str, unit: &str, limit: Option<f64>, read: impl Fn(&Figures) -> f64) {
        print_row(what, unit, self.small.map(&read), read(self.large), limit);
    }

    /// Prints how a figure grows with ten times the clusters.
    fn growth_row(&self, limit: f64, read: impl Fn(&Figures) -> f64) {
        if let Some(small) = self.small {
            let growth = read(self.large) / read(small);
            print_row(
                "… against a tenth of the clusters",
                "×",
                None,
                growth,
                Some(limit),
            );
        }
    }
}

fn print_row(what: &str, unit: &str, small: Option<f64>, large: f64, limit: Option<f64>) {
    let cell = |figure: Option<f64>| match figure {
        Some(figure) => format!("{} {unit}", format_figure(figure)),
        None => String::new(),
    };
    let verdict = match limit {
        Some(limit) if large <= limit => "met",
        Some(_) => "MISSED",
        None => "",
    };
    println!(
        "| {what:<58} | {:>10} | {:>10} | {:>9} | {verdict} |",
        cell(small),
        cell(Some(large)),
        cell(limit)
    );
}

/// Writes about three digits, and no fraction for a whole number.
fn format_figure(figure: f64) -> String {
    let decimals = match figure.abs() {
        size if size >= 100.0 || size.fract() == 0.0 => 0,
        size if size >= 10.0 => 1,
        size if size >= 1.0 => 2,
        _ => 3,
    };
    format!("{figure:.decimals$}")
}
