//! The JSON of a [`Release`], in which its content is a chart and values whichever kind it is.

use std::borrow::Cow;
use std::collections::BTreeSet;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{
    ChartRef, DataReference, Patch, ProfileName, Release, ReleaseContent, ReleaseKey,
    ReleaseOptions, Sensitive, Values,
};

/// Digests are taken of this JSON, so the names and the order of the fields are fixed. The fields
/// borrow from the release when it is written.
#[derive(Serialize, Deserialize)]
struct ReleaseJson<'a> {
    key: Cow<'a, ReleaseKey>,
    profile: Cow<'a, ProfileName>,
    generation: u64,
    chart: Cow<'a, ChartRef>,
    values: Cow<'a, str>,
    #[serde(default)]
    site_values: Cow<'a, [DataReference]>,
    #[serde(default)]
    patches: Cow<'a, Sensitive<Vec<Patch>>>,
    #[serde(default)]
    secrets: Cow<'a, Option<Sensitive<Vec<String>>>>,
    options: Cow<'a, ReleaseOptions>,
    independent: bool,
    requires: Cow<'a, BTreeSet<String>>,
}

impl Serialize for Release {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let json = ReleaseJson {
            key: Cow::Borrowed(&self.key),
            profile: Cow::Borrowed(&self.profile),
            generation: self.generation,
            chart: Cow::Borrowed(self.content.encoded_chart()),
            values: self.content.encoded_values(),
            site_values: Cow::Borrowed(self.content.site_values()),
            patches: Cow::Borrowed(&self.patches),
            secrets: Cow::Borrowed(&self.secrets),
            options: Cow::Borrowed(&self.options),
            independent: self.independent,
            requires: Cow::Borrowed(&self.requires),
        };
        json.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Release {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let json = ReleaseJson::deserialize(deserializer)?;
        let content = ReleaseContent::decode(
            &json.key,
            json.chart.into_owned(),
            Values::new(json.values.into_owned()),
            json.site_values.into_owned(),
        );
        Ok(Self {
            key: json.key.into_owned(),
            profile: json.profile.into_owned(),
            generation: json.generation,
            content,
            patches: json.patches.into_owned(),
            secrets: json.secrets.into_owned(),
            options: json.options.into_owned(),
            independent: json.independent,
            requires: json.requires.into_owned(),
        })
    }
}
