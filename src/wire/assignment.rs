//! Assignments, as they travel and as agents store them.

use bytes::Bytes;
use prost::Message;

use super::{release_key, stamp, v1};
use crate::model::{Assignment, ChartRef, Invalid, MAX_CHART_BYTES, Release, ReleaseOptions, Removal, Values};

pub fn encode_assignment(assignment: &Assignment) -> Bytes {
    let release = |release: &Release| v1::AssignedRelease {
        key: Some((&release.key).into()),
        profile: release.profile.to_string(),
        generation: release.generation,
        chart: Some(v1::ChartRef {
            name: release.chart.name.clone(),
            version: release.chart.version.clone(),
            digest: release.chart.digest.to_string(),
            size: release.chart.size,
        }),
        values_yaml: release.values.expose().clone(),
        options: Some((&release.options).into()),
        independent: release.independent,
        requires: release.requires.iter().cloned().collect(),
    };
    let removal = |removal: &Removal| v1::Removal {
        key: Some((&removal.key).into()),
        profile: removal.profile.to_string(),
        generation: removal.generation,
        options: Some((&removal.options).into()),
        independent: removal.independent,
        requires: removal.requires.iter().cloned().collect(),
    };
    let message = v1::Assignment {
        stamp: Some((&assignment.stamp).into()),
        releases: assignment.releases.iter().map(release).collect(),
        removals: assignment.removals.iter().map(removal).collect(),
    };
    message.encode_to_vec().into()
}

pub fn decode_assignment(bytes: &[u8]) -> Result<Assignment, Invalid> {
    let message = v1::Assignment::decode(bytes).map_err(|error| Invalid(error.to_string()))?;
    let release = |release: v1::AssignedRelease| {
        let chart = release.chart.unwrap_or_default();
        if chart.size > MAX_CHART_BYTES as u64 {
            return Err(Invalid(format!("the chart {} is over the size limit", chart.name)));
        }
        Ok(Release {
            key: release_key(release.key)?,
            profile: release.profile.try_into()?,
            generation: release.generation,
            chart: ChartRef {
                digest: chart.digest.parse()?,
                name: chart.name,
                version: chart.version,
                size: chart.size,
            },
            values: Values::new(release.values_yaml),
            options: release.options.map(Into::into).unwrap_or_default(),
            independent: release.independent,
            requires: release.requires.into_iter().collect(),
        })
    };
    let removal = |removal: v1::Removal| {
        Ok(Removal {
            key: release_key(removal.key)?,
            profile: removal.profile.try_into()?,
            generation: removal.generation,
            options: removal.options.map(Into::into).unwrap_or_default(),
            independent: removal.independent,
            requires: removal.requires.into_iter().collect(),
        })
    };
    Ok(Assignment {
        stamp: stamp(message.stamp)?,
        releases: message.releases.into_iter().map(release).collect::<Result<_, Invalid>>()?,
        removals: message.removals.into_iter().map(removal).collect::<Result<_, Invalid>>()?,
    })
}

impl From<&ReleaseOptions> for v1::ReleaseOptions {
    fn from(options: &ReleaseOptions) -> Self {
        let ReleaseOptions {
            timeout_seconds,
            skip_crds,
            skip_schema_validation,
            disable_hooks,
            create_namespace,
            max_history,
        } = *options;
        Self { timeout_seconds, skip_crds, skip_schema_validation, disable_hooks, create_namespace, max_history }
    }
}

impl From<v1::ReleaseOptions> for ReleaseOptions {
    fn from(options: v1::ReleaseOptions) -> Self {
        let v1::ReleaseOptions {
            timeout_seconds,
            skip_crds,
            skip_schema_validation,
            disable_hooks,
            create_namespace,
            max_history,
        } = options;
        Self { timeout_seconds, skip_crds, skip_schema_validation, disable_hooks, create_namespace, max_history }
    }
}
