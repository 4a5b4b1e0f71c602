//! Each kind of object as `get` shows it: a row of a table, and a JSON document that scripts rely on.

use serde_json::{Value, json};
use towline_console::display::{
    health, is_behind, labels, offline_state, or_none, since, state, timestamp,
};
use towline_link::client::Site;
use towline_link::wire::v1;
use towline_model::{DEFAULT_LABELS, PROFILE_API_VERSION, TOWLINE_API_VERSION as API_VERSION};

pub struct Row {
    pub cells: Vec<Cell>,
    pub json: Value,
}

pub struct Cell {
    pub heading: &'static str,
    pub text: String,
    /// Shown only with `-o wide`.
    pub wide: bool,
    /// An age, whose passing is no change to watch.
    pub ticks: bool,
}

fn cell(heading: &'static str, text: impl ToString) -> Cell {
    Cell {
        heading,
        text: text.to_string(),
        wide: false,
        ticks: false,
    }
}

fn wide(heading: &'static str, text: impl ToString) -> Cell {
    Cell {
        wide: true,
        ..cell(heading, or_none(text.to_string()))
    }
}

fn age(heading: &'static str, time: i64) -> Cell {
    Cell {
        ticks: true,
        ..cell(heading, since(time))
    }
}

fn stamp(stamp: Option<&v1::Stamp>) -> Value {
    stamp
        .filter(|stamp| stamp.counter > 0)
        .map(|stamp| json!({"counter": stamp.counter, "id": stamp.id}))
        .into()
}

impl From<v1::Cluster> for Row {
    fn from(cluster: v1::Cluster) -> Self {
        Site {
            cluster,
            applicants: Vec::new(),
        }
        .into()
    }
}

impl From<Site> for Row {
    fn from(
        Site {
            cluster,
            applicants,
        }: Site,
    ) -> Self {
        let applicant = |one: &v1::Applicant| json!({"keyFingerprint": one.key_fingerprint, "token": one.token_id, "since": timestamp(one.created)});
        let manifest: Value = serde_json::from_str(&cluster.manifest_json)
            .unwrap_or(json!({"metadata": {"annotations": {}}, "spec": {}}));
        // Every cluster has these two.
        let mut telling = cluster.labels.clone();
        telling.retain(|key, _| {
            !(DEFAULT_LABELS.contains(&key.as_str()) && cluster.derived_labels.contains(key))
        });
        let cells = vec![
            cell("NAME", &cluster.name),
            cell(
                "CONNECTED",
                offline_state(&cluster).unwrap_or(cluster.connected.to_string()),
            ),
            cell("HEALTH", health(cluster.health())),
            cell(
                "RELEASES",
                format!("{}/{}", cluster.healthy_releases, cluster.releases),
            ),
            age("SEEN", cluster.last_seen),
            wide("AGENT", &cluster.agent_version),
            wide("KUBERNETES", &cluster.kubernetes_version),
            cell("LABELS", labels(&telling)),
            cell("WARNINGS", cluster.warnings.join("; ")),
        ];
        let json = json!({
            "apiVersion": API_VERSION,
            "kind": "Cluster",
            "metadata": {
                "name": cluster.name,
                "namespace": cluster.namespace,
                "labels": cluster.labels,
                "annotations": manifest["metadata"]["annotations"],
                "creationTimestamp": timestamp(cluster.created),
            },
            "spec": manifest["spec"],
            "status": {
                "connected": cluster.connected,
                "offline": cluster.offline,
                "behind": is_behind(&cluster),
                "receipt": timestamp(cluster.receipt_acknowledged).map(|time| json!({"acknowledged": time, "made": timestamp(cluster.receipt_made)})),
                "lastSeen": timestamp(cluster.last_seen),
                "health": health(cluster.health()),
                "releases": cluster.releases,
                "healthyReleases": cluster.healthy_releases,
                "assignment": stamp(cluster.assigned.as_ref()),
                "reportedAssignment": stamp(cluster.reported.as_ref()),
                "held": cluster.held,
                "awaitingApproval": applicants.iter().map(applicant).collect::<Vec<_>>(),
                "paused": cluster.paused,
                "nameApproved": !cluster.name_unapproved,
                "derivedLabels": cluster.derived_labels,
                "warnings": cluster.warnings,
                "agent": {"version": cluster.agent_version, "instance": cluster.agent_instance, "capabilities": cluster.agent_capabilities},
                "kubernetesVersion": cluster.kubernetes_version,
                "keyFingerprint": cluster.key_fingerprint,
            },
        });
        Self { cells, json }
    }
}

impl From<v1::Profile> for Row {
    fn from(profile: v1::Profile) -> Self {
        let spec: Value = serde_json::from_str(&profile.spec_json).unwrap_or_default();
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let charts = spec["helmCharts"].as_array().into_iter().flatten();
        let charts: Vec<_> = charts
            .map(|chart| {
                format!(
                    "{}@{}",
                    text(&chart["chartName"]),
                    text(&chart["chartVersion"])
                )
            })
            .collect();
        let cells = vec![
            cell("NAME", &profile.name),
            cell("MATCHED", profile.matched),
            cell("APPLIED", profile.applied),
            cell("HEALTHY", profile.healthy),
            cell("FAILED", profile.failed),
            cell("UNREACHABLE", profile.unreachable),
            age("AGE", profile.created),
            wide("REVISION", profile.revision),
            wide("CHARTS", charts.join(",")),
            cell("MESSAGE", &profile.message),
        ];
        let (namespace, name) = profile
            .name
            .split_once('/')
            .map_or((None, profile.name.as_str()), |(namespace, name)| {
                (Some(namespace), name)
            });
        let mut json = json!({
            "apiVersion": PROFILE_API_VERSION,
            "kind": if namespace.is_some() { "Profile" } else { "ClusterProfile" },
            "metadata": {
                "name": name,
                "labels": profile.labels,
                "annotations": profile.annotations,
                "creationTimestamp": timestamp(profile.created),
            },
            "spec": spec,
            "status": {
                "matched": profile.matched,
                "applied": profile.applied,
                "healthy": profile.healthy,
                "failed": profile.failed,
                "unreachable": profile.unreachable,
                "message": profile.message,
                "revision": profile.revision,
                "rolling": profile.rolling,
            },
        });
        if let Some(namespace) = namespace {
            json["metadata"]["namespace"] = namespace.into();
        }
        Self { cells, json }
    }
}

impl From<v1::Release> for Row {
    fn from(release: v1::Release) -> Self {
        let v1::ReleaseKey { namespace, name } = release.key.clone().unwrap_or_default();
        let cells = vec![
            cell("CLUSTER", &release.cluster),
            cell("NAMESPACE", &namespace),
            cell("NAME", &name),
            cell("PROFILE", &release.profile),
            wide("CHART", &release.chart),
            cell("VERSION", or_none(release.version.clone())),
            wide(
                "REVISION",
                release
                    .installed
                    .as_ref()
                    .map_or(0, |installed| installed.revision),
            ),
            cell("STATE", state(&release)),
            cell("HEALTH", health(release.health())),
            cell("MESSAGE", &release.message),
        ];
        let finding = |finding: &v1::Finding| json!({"object": finding.object, "health": health(finding.health()), "message": finding.message});
        let installed = |installed: &v1::Installed| json!({"chart": installed.chart, "version": installed.version, "revision": installed.revision});
        let last_report = |time| json!({"time": time, "health": health(release.reported_health()), "generation": release.reported_generation});
        let json = json!({
            "apiVersion": API_VERSION,
            "kind": "Release",
            "metadata": {"name": name, "namespace": namespace, "generation": release.generation},
            "spec": {"cluster": release.cluster, "profile": release.profile, "chart": release.chart, "version": release.version, "digest": release.digest},
            "status": {
                "state": state(&release),
                "health": health(release.health()),
                "message": release.message,
                "since": timestamp(release.since),
                "drifted": release.drifted,
                "held": release.held,
                "objects": release.findings.iter().map(finding).collect::<Vec<_>>(),
                "installed": release.installed.as_ref().map(installed),
                "lastReport": timestamp(release.reported).map(last_report),
            },
        });
        Self { cells, json }
    }
}

impl From<(&str, v1::UnmanagedRelease)> for Row {
    fn from((cluster, release): (&str, v1::UnmanagedRelease)) -> Self {
        let v1::UnmanagedRelease {
            key,
            chart,
            version,
            revision,
            status,
            manager,
        } = release;
        let v1::ReleaseKey { namespace, name } = key.unwrap_or_default();
        let cells = vec![
            cell("CLUSTER", cluster),
            cell("NAMESPACE", &namespace),
            cell("NAME", &name),
            cell("CHART", or_none(chart.clone())),
            cell("VERSION", or_none(version.clone())),
            cell("REVISION", revision),
            cell("STATUS", &status),
            cell("MANAGER", or_none(manager.clone())),
        ];
        let json = json!({
            "apiVersion": API_VERSION,
            "kind": "UnmanagedRelease",
            "metadata": {"name": name, "namespace": namespace},
            "spec": {"cluster": cluster, "chart": chart, "version": version},
            "status": {"revision": revision, "helmStatus": status, "manager": manager},
        });
        Self { cells, json }
    }
}

impl From<v1::Chart> for Row {
    fn from(chart: v1::Chart) -> Self {
        let cells = vec![
            cell("NAME", &chart.name),
            cell("VERSION", &chart.version),
            cell("SOURCE", &chart.source),
            cell("DIGEST", or_none(chart.digest.clone())),
            wide("SIZE", chart.size),
            wide("PUSHED", chart.pushed),
            cell("VALID", chart.valid),
            cell("MESSAGE", &chart.message),
        ];
        let json = json!({
            "apiVersion": API_VERSION,
            "kind": "Chart",
            "metadata": {"name": chart.name},
            "spec": {"version": chart.version, "source": chart.source},
            "status": {"digest": chart.digest, "size": chart.size, "pushed": chart.pushed, "valid": chart.valid, "message": chart.message},
        });
        Self { cells, json }
    }
}

impl From<v1::ListSecretsResponse> for Row {
    fn from(listed: v1::ListSecretsResponse) -> Self {
        let v1::SecretName { namespace, name } = listed.secret.unwrap_or_default();
        let cells = vec![
            cell("NAMESPACE", &namespace),
            cell("NAME", &name),
            cell("TYPE", &listed.r#type),
            cell("KEYS", or_none(listed.keys.join(","))),
        ];
        // Not `v1` `Secret`, which `apply` would take for one with no data.
        let json = json!({
            "apiVersion": API_VERSION,
            "kind": "SecretSummary",
            "metadata": {"name": name, "namespace": namespace},
            "spec": {"type": listed.r#type},
            "status": {"keys": listed.keys},
        });
        Self { cells, json }
    }
}

impl From<v1::ListHealthRulesResponse> for Row {
    fn from(listed: v1::ListHealthRulesResponse) -> Self {
        let v1::Rule {
            name,
            group,
            kind,
            script,
        } = listed.rule.unwrap_or_default();
        let (language, text) = match script {
            Some(v1::rule::Script::Lua(text)) => ("lua", text),
            Some(v1::rule::Script::Cel(text)) => ("cel", text),
            None => ("unknown", String::new()),
        };
        let cells = vec![
            cell("NAME", &name),
            cell("GROUP", or_none(group.clone())),
            cell("KIND", &kind),
            cell("LANGUAGE", language),
        ];
        let json = json!({
            "apiVersion": API_VERSION,
            "kind": "HealthRule",
            "metadata": {"name": name, "labels": listed.labels, "annotations": listed.annotations},
            "spec": {"group": group, "kind": kind, language: text},
            "status": {},
        });
        Self { cells, json }
    }
}

impl From<v1::ListObjectsResponse> for Row {
    fn from(listed: v1::ListObjectsResponse) -> Self {
        let json: Value = serde_json::from_str(&listed.json).unwrap_or_default();
        let [namespace, name] = ["namespace", "name"].map(|key| json["metadata"][key].as_str());
        let cells = [
            namespace.map(|text| cell("NAMESPACE", text)),
            name.map(|text| cell("NAME", text)),
            Some(cell("SUMMARY", listed.summary)),
        ];
        Self {
            cells: cells.into_iter().flatten().collect(),
            json,
        }
    }
}

impl From<v1::Token> for Row {
    fn from(token: v1::Token) -> Self {
        let approval = if token.needs_approval {
            "manual"
        } else {
            "automatic"
        };
        let cells = vec![
            cell("ID", &token.id),
            cell("STATE", &token.state),
            cell("USED", format!("{}/{}", token.used, token.uses)),
            cell("EXPIRES", timestamp(token.expires).unwrap_or_default()),
            cell(
                "CLUSTER",
                if token.cluster.is_empty() {
                    "<any>"
                } else {
                    &token.cluster
                },
            ),
            cell("APPROVAL", approval),
            cell("LABELS", labels(&token.labels)),
        ];
        let json = json!({
            "apiVersion": API_VERSION,
            "kind": "JoinToken",
            "metadata": {"name": token.id},
            "spec": {"labels": token.labels, "cluster": token.cluster, "uses": token.uses, "approval": approval, "expires": timestamp(token.expires)},
            "status": {"state": token.state, "used": token.used},
        });
        Self { cells, json }
    }
}

impl From<v1::Event> for Row {
    fn from(event: v1::Event) -> Self {
        let type_ = if event.warning { "Warning" } else { "Normal" };
        let cells = vec![
            wide("SEQUENCE", event.sequence),
            age("AGE", event.time),
            cell("TYPE", type_),
            cell("CLUSTER", or_none(event.cluster.clone())),
            cell("REASON", &event.reason),
            cell("COUNT", event.count),
            cell("MESSAGE", &event.message),
        ];
        let json = json!({
            "apiVersion": API_VERSION,
            "kind": "Event",
            "metadata": {},
            "spec": {"cluster": event.cluster, "release": event.release, "type": type_, "reason": event.reason, "message": event.message},
            "status": {"time": timestamp(event.time), "count": event.count, "sequence": event.sequence},
        });
        Self { cells, json }
    }
}

impl From<v1::Operator> for Row {
    fn from(
        v1::Operator {
            name,
            role,
            created,
        }: v1::Operator,
    ) -> Self {
        let cells = vec![
            cell("NAME", &name),
            cell("ROLE", &role),
            age("AGE", created),
        ];
        let metadata = json!({"name": name, "creationTimestamp": timestamp(created)});
        Self {
            cells,
            json: json!({"apiVersion": API_VERSION, "kind": "Operator", "metadata": metadata, "spec": {"role": role}, "status": {}}),
        }
    }
}

impl From<v1::AuditEntry> for Row {
    fn from(
        v1::AuditEntry {
            sequence,
            time,
            operator,
            action,
            subject,
        }: v1::AuditEntry,
    ) -> Self {
        let time = timestamp(time).unwrap_or_default();
        let cells = vec![
            wide("NUMBER", sequence),
            cell("TIME", time),
            cell("OPERATOR", &operator),
            cell("ACTION", &action),
            cell("SUBJECT", &subject),
        ];
        let json = json!({
            "apiVersion": API_VERSION,
            "kind": "AuditEntry",
            "metadata": {"name": sequence.to_string()},
            "spec": {"operator": operator, "action": action, "subject": subject},
            "status": {"time": time},
        });
        Self { cells, json }
    }
}
