//! Decodes a Window.

use jiff::tz::TimeZone;

use super::{metadata, selector};
use crate::manifest::field::Field;
use crate::manifest::mapping::Mapping;
use crate::{
    Window, WindowAction, WindowSpec, WindowSubject, find_time_zone, parse_date_or_time,
    parse_schedule,
};

/// A schedule travels to every site, and no real one comes near this.
const MAX_SCHEDULE_BYTES: usize = 200;

/// Decodes the top-level fields of a Window.
pub fn decode(document: &mut Mapping) -> Option<Window> {
    let spec = document.required("spec", |field| field.decode_mapping(decode_spec));
    let metadata = metadata::decode(document, metadata::read_name, &[])?;
    Some(Window {
        name: metadata.id,
        labels: metadata.labels,
        annotations: metadata.annotations,
        spec: spec?,
    })
}

/// Reads the IANA name of a time zone.
pub fn read_time_zone(field: &Field) -> Option<String> {
    let name = field.text()?;
    field.ok_or_refuse(find_time_zone(name))?;
    Some(name.to_owned())
}

fn decode_spec(fields: &mut Mapping) -> Option<WindowSpec> {
    let mut spec = WindowSpec {
        cluster_selector: fields
            .nested("clusterSelector", selector::decode)
            .unwrap_or_default(),
        profile_selector: fields
            .nested("profileSelector", selector::decode)
            .unwrap_or_default(),
        time_zone: fields.or_default("timeZone", read_time_zone),
        action: fields.or_default("action", |field| {
            field.variant(&[WindowAction::Allow, WindowAction::Deny])
        }),
        subject: fields.or_default("for", |field| {
            field.variant(&[WindowSubject::Changes, WindowSubject::Downloads])
        }),
        ..WindowSpec::default()
    };

    match ["schedule", "duration", "from", "to"].map(|name| fields.take(name)) {
        [Some(schedule), Some(duration), None, None] => {
            let duration = duration.duration(1);
            spec.schedule = read_schedule(&schedule)?;
            spec.duration = duration?;
        }
        [None, None, Some(from), Some(to)] => {
            let zone = find_time_zone(&spec.time_zone).unwrap_or(TimeZone::UTC);
            check_period(&from, &to, &zone)?;
            spec.from = from.text()?.to_owned();
            spec.to = to.text()?.to_owned();
        }
        _ => return fields.refuse("give either `schedule` and `duration`, or `from` and `to`"),
    }
    Some(spec)
}

fn read_schedule(field: &Field) -> Option<String> {
    let text = field.text()?;
    if text.len() > MAX_SCHEDULE_BYTES {
        return field.refuse(format!(
            "it is longer than the limit of {MAX_SCHEDULE_BYTES} bytes"
        ));
    }
    field.ok_or_refuse(parse_schedule(text))?;
    Some(text.to_owned())
}

fn check_period(from: &Field, to: &Field, zone: &TimeZone) -> Option<()> {
    let read = |field: &Field| field.ok_or_refuse(parse_date_or_time(field.text()?, zone));
    let first = read(from);
    let [_, end] = read(to)?;
    let [start, _] = first?;
    if end <= start {
        return to.refuse("the window never opens, since it ends before `from`");
    }
    Some(())
}
