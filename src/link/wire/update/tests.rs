//! Takes updates from the hub's half to the agent's.

use bytes::Bytes;
use prost::Message;
use towline_model::{
    AssignedRemedy, Assignment, ChartRef, Digest, HealthRuleBody, HealthScript, ObjectsById,
    PlainObjects, Release, ReleaseContent, ReleaseKey, Remedy, Removal, Stamp, Values, carrier,
};

use super::*;
use crate::wire::{decode_assignment, encode_assignment, v1};

const BASE_COUNTER: u64 = 5;
const NEXT_COUNTER: u64 = 8;

fn stamp(counter: u64) -> Stamp {
    Stamp {
        counter,
        id: format!("id{counter}"),
    }
}

/// Returns text of 65 bytes for each line, which compresses only by half.
fn noise(lines: u32) -> String {
    let line = |number: u32| Digest::of(&number.to_be_bytes()).hex() + "\n";
    (0..lines).map(line).collect()
}

fn chart(name: &str, version: &str) -> ChartRef {
    ChartRef {
        name: name.to_owned(),
        version: version.to_owned(),
        digest: Digest::of(name.as_bytes()),
        size: 1,
    }
}

fn chart_release(name: &str, values: String, generation: u64) -> Release {
    let key = ReleaseKey::parse("ns", name).unwrap();
    let content = ReleaseContent::chart(chart("web", "1.0.0"), Values::new(values));
    Release {
        generation,
        ..Release::new(key, "p".parse().unwrap(), content)
    }
}

/// Returns a release of 2,000 plain objects, of which the first has the text `first`.
fn plain_release(first: &str, generation: u64) -> Release {
    let ids = (0..).map(|number| format!("ConfigMap ns/c{number:04}"));
    let texts = format!("{first}\n{}", noise(1_999));
    let by_id: ObjectsById = ids.zip(texts.lines().map(str::to_owned)).collect();
    let objects = PlainObjects::new(by_id, chart(carrier::NAME, carrier::VERSION));
    let profile = "plain".parse().unwrap();
    let key = ReleaseKey::for_resources(&profile);
    Release {
        generation,
        ..Release::new(key, profile, ReleaseContent::Objects(objects))
    }
}

fn rule(script: String) -> HealthRuleBody {
    HealthRuleBody {
        name: "widgets".parse().unwrap(),
        group: "example.com".to_owned(),
        kind: "Widget".to_owned(),
        script: HealthScript::Lua(script),
    }
}

/// Returns an assignment of 1,000 releases. The first has 200 kB of values and a remedy, and the
/// second has plain objects.
fn base() -> Assignment {
    let large = chart_release("large", noise(3_000), BASE_COUNTER);
    let remedy = AssignedRemedy {
        key: large.key.clone(),
        remedy: Remedy {
            skip_hooks: true,
            ..Remedy::default()
        },
    };
    let mut releases = vec![large, plain_release("a", 2)];
    releases.extend((2..1_000).map(|number| chart_release(&format!("r{number}"), noise(2), 1)));
    Assignment {
        stamp: stamp(BASE_COUNTER),
        releases,
        rules: vec![rule(noise(500))],
        rules_generation: 1,
        remedies: vec![remedy],
        ..Assignment::default()
    }
}

/// Does what a hub does to take an agent from `base` to `next`. Returns the update, and the bytes
/// that have travelled both ways.
fn send(base: &Assignment, next: &Assignment) -> (Bytes, usize) {
    let mut shared = next.clone();
    let generations: Vec<_> = shared.generations_mut().map(std::mem::take).collect();
    let payloads: Vec<_> = shared
        .releases
        .iter_mut()
        .map(Release::take_payload)
        .collect();
    let numbers = Numbers {
        stamp: &next.stamp,
        generations: &generations,
        rules_generation: next.rules_generation,
    };

    let mut draft = UpdateDraft::new(&base.stamp, &shared, &numbers);
    let indexes = draft.sent_indexes().into_iter();
    draft.set_payloads(indexes.map(|index| payloads[index].pack().into()).collect());
    draft.set_scripts(&PackedScripts::of(next), Some(digest_of_scripts(base)));
    let mut sums_bytes = 0;
    if let Some(request) = draft.sums_request() {
        let sums = base_sums(request, base);
        sums_bytes = sums.encoded_len();
        draft.use_deltas(&sums);
    }
    let update = draft.encode();
    let total = update.len() + sums_bytes;
    (update, total)
}

fn next() -> Assignment {
    Assignment {
        stamp: stamp(NEXT_COUNTER),
        ..base()
    }
}

#[test]
fn an_update_is_small_and_gives_the_very_bytes_of_the_hubs_assignment() {
    type Edit = fn(&mut Assignment);
    let cases: [(&str, Edit, usize); 9] = [
        ("only the stamp", |_| {}, 4_200),
        ("the order", |next| next.releases.reverse(), 4_200),
        (
            "a release is left",
            |next| _ = next.releases.remove(9),
            4_200,
        ),
        ("a remedy ends", |next| next.remedies.clear(), 4_200),
        (
            "a new release, and one that changed in a missed assignment",
            |next| {
                next.releases[7] = chart_release("r7", "a: 1".to_owned(), BASE_COUNTER + 1);
                let new = chart_release("new", String::new(), NEXT_COUNTER);
                next.releases.insert(3, new);
            },
            4_700,
        ),
        (
            "a removal",
            |next| {
                let release = next.releases.remove(9);
                next.removals.push(Removal {
                    key: release.key,
                    profile: release.profile,
                    generation: NEXT_COUNTER,
                    options: release.options,
                    independent: false,
                    requires: release.requires,
                });
            },
            4_300,
        ),
        (
            "a line in large values",
            |next| {
                let values = format!("a: 1\n{}", noise(3_000));
                next.releases[0] = chart_release("large", values, NEXT_COUNTER);
            },
            7_000,
        ),
        (
            "one of many plain objects",
            |next| next.releases[1] = plain_release("b", NEXT_COUNTER),
            7_000,
        ),
        (
            "a line in a large rule",
            |next| next.rules = vec![rule(noise(501))],
            6_000,
        ),
    ];
    let stored = decode_assignment(&encode_assignment(&base())).unwrap();
    for (case, edit, most_bytes) in cases {
        let mut next = next();
        edit(&mut next);

        let (update, bytes) = send(&stored, &next);
        let rebuilt = AssignmentUpdate::decode(update).unwrap().rebuild(&stored);

        let is_same = encode_assignment(&rebuilt.unwrap()) == encode_assignment(&next);
        assert!(is_same, "{case}");
        assert!(bytes <= most_bytes, "{case}: {bytes}");
    }
}

#[test]
fn a_whole_update_needs_no_base_and_is_compressed() {
    let nothing = Assignment::default();
    let (update, bytes) = send(&nothing, &base());
    let update = AssignmentUpdate::decode(update).unwrap();
    assert!(update.is_whole());
    assert!(update.rebuild(&nothing).unwrap() == base());
    assert!(bytes < encode_assignment(&base()).len() * 2 / 3, "{bytes}");
}

#[test]
fn an_update_is_refused_by_any_other_base() {
    type Edit = fn(&mut Assignment);
    let cases: [(&str, Edit); 5] = [
        ("another history", |base| base.stamp.id.clear()),
        ("lost releases", |base| base.releases.clear()),
        ("another generation", |base| base.releases[9].generation = 2),
        ("other rules", |base| base.rules.clear()),
        ("other objects", |base| {
            base.releases[1] = plain_release("a longer text", 2);
        }),
    ];
    let mut next = next();
    next.releases[1] = plain_release("b", NEXT_COUNTER);
    let update = AssignmentUpdate::decode(send(&base(), &next).0).unwrap();
    for (case, edit) in cases {
        let mut other = base();
        edit(&mut other);
        assert!(update.rebuild(&other).is_err(), "{case}");
    }
}

#[test]
fn an_update_that_contradicts_itself_is_refused() {
    type Edit = fn(&mut v1::AssignmentUpdate);
    let cases: [(&str, Edit); 5] = [
        ("no payload", |update| update.payloads.clear()),
        ("an empty payload", |update| update.payloads[0].form = None),
        ("no position", |update| update.positions.clear()),
        ("a gap", |update| update.positions[0] = 1_000),
        ("a repeat", |update| update.kept[1] = update.kept[0]),
    ];
    let base = base();
    let mut next = next();
    next.releases[1] = plain_release("b", NEXT_COUNTER);
    let intact = v1::AssignmentUpdate::decode(send(&base, &next).0).unwrap();
    for (case, edit) in cases {
        let mut message = intact.clone();
        edit(&mut message);
        let decoded = AssignmentUpdate::decode(message.encode_to_vec().into());
        let rebuilt = decoded.and_then(|update| update.rebuild(&base));
        assert!(rebuilt.is_err(), "{case}");
    }
}
