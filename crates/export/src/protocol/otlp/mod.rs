//! OpenTelemetry's profiles: a resource for each process, and attributes for each thread.

mod dictionary;
mod proto;

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use prost::Message;
use unspool_profile::label;

use self::dictionary::{Dictionary, any_value};
use super::{Answer, Body, Part, Verdict, by_status, header, text};
use crate::labels::attribute_name;

type Attributes<'a> = Vec<(&'a str, &'a str)>;

pub fn encode(part: &Part<'_>) -> Body {
    let source = part.profile;
    let mut dictionary = Dictionary::new(source);
    let mut processes = BTreeMap::<Attributes<'_>, Vec<proto::Sample>>::new();
    for rows in part.rows.chunk_by(|a, b| a.labels == b.labels) {
        let (thread, process): (Attributes<'_>, _) = (source.labels(rows[0].labels))
            .partition(|label| [label::TID, label::THREAD, label::STATE].contains(&label.0));
        let attribute = |(key, value)| dictionary.attribute(attribute_name(key), value);
        let attributes: Vec<_> = thread.into_iter().map(attribute).collect();
        processes.entry(process).or_default().extend(rows.iter().map(|row| proto::Sample {
            stack: dictionary.stack(row.stack),
            attributes: attributes.clone(),
            values: vec![row.value],
        }));
    }

    let unit = if part.is_cpu() { "count" } else { "nanoseconds" };
    let sample_type = Some(dictionary.value_type(&part.metric.name, unit));
    let period_type = part.is_cpu().then(|| dictionary.value_type("cpu", "nanoseconds"));
    let resource_profiles = processes.into_iter().map(|(labels, samples)| {
        let profile = proto::Profile {
            sample_type,
            samples,
            time_unix_nano: part.start().as_nanos() as u64,
            duration_nano: source.duration.unwrap_or_default().as_nanos() as u64,
            period_type,
            period: source.period.unwrap_or_default().as_nanos() as i64,
            profile_id: profile_id(part, &labels),
        };
        resource(&labels, profile)
    });
    let resource_profiles = resource_profiles.collect();
    let request = proto::Request { resource_profiles, dictionary: Some(dictionary.finish()) };
    let bytes = request.encode_to_vec();
    Body { unpacked: bytes.len(), bytes }
}

fn resource(labels: &Attributes<'_>, profile: proto::Profile) -> proto::ResourceProfiles {
    let attributes = labels.iter().map(|&(key, value)| {
        let key = attribute_name(key);
        proto::KeyValue { key: key.to_owned(), value: Some(any_value(key, value)) }
    });
    let scope = proto::Scope { name: "unspool".into(), version: env!("CARGO_PKG_VERSION").into() };
    proto::ResourceProfiles {
        resource: Some(proto::Resource { attributes: attributes.collect() }),
        scope_profiles: vec![proto::ScopeProfiles { scope: Some(scope), profiles: vec![profile] }],
    }
}

/// The same each time that a part is sent, so that a server can tell a copy.
fn profile_id(part: &Part<'_>, labels: &Attributes<'_>) -> Vec<u8> {
    let mut hasher = DefaultHasher::new();
    (labels, &part.metric.name, part.ordinal, part.rows.len()).hash(&mut hasher);
    [part.start().as_nanos() as u64, hasher.finish()].map(u64::to_be_bytes).concat()
}

/// The specification names four statuses to retry, and forbids it for all others.
pub fn judge(answer: &Answer) -> (Verdict, String) {
    let verdict = match (answer.status().as_u16(), by_status(answer.status())) {
        (429 | 502 | 503 | 504, _) => Verdict::Unavailable,
        (_, Verdict::Unavailable | Verdict::Failed) => Verdict::Refused,
        (_, Verdict::Misdirected) => Verdict::Barred,
        (_, verdict) => verdict,
    };
    let body = answer.body().as_slice();
    if verdict == Verdict::Accepted {
        let remark = proto::Response::decode(body).ok().and_then(|all| all.partial_success);
        return match remark.unwrap_or_default() {
            proto::Remark { number: ..=0, message } => (Verdict::Accepted, message),
            proto::Remark { number, message } => {
                (Verdict::PartlyAccepted, format!("it rejected {number} profiles: {message}"))
            }
        };
    }
    let is_protobuf = header(answer, "content-type").is_some_and(|name| name.contains("protobuf"));
    let status = proto::Remark::decode(body).ok().filter(|_| is_protobuf);
    (verdict, status.map_or_else(|| text(answer), |status| status.message))
}
