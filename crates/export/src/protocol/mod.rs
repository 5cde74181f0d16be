//! The protocols: how each spells a profile, and what each answer means.

mod answer;
mod failures;
pub(crate) mod grpc;
mod interval;
mod otlp;
mod parca;
mod part;
mod pyroscope;
mod series;

use unspool_profile::Profile;

pub(crate) use self::answer::{Answer, NEEDS_TLS, Verdict, header, wants_tls};
pub(crate) use self::failures::Failures;
pub(crate) use self::interval::Interval;
pub(crate) use self::otlp::{IS_GRPC_PORT, IS_HTTP_PORT};
pub(crate) use self::part::{Body, Part};

/// Pyroscope's default limit. It drops a deeper stack's leaves, and does not say so.
const PYROSCOPE_DEPTH: usize = 1000;

/// What a server speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    /// OpenTelemetry's profiles, as protobuf over HTTP.
    Otlp,
    /// The same, over gRPC.
    OtlpGrpc,
    /// Pyroscope's push API, over Connect.
    Pyroscope,
    /// Parca's `WriteRaw`, over gRPC-Web.
    Parca,
}

impl Protocol {
    /// Whether it is OTLP, over either transport.
    pub(crate) fn is_otlp(self) -> bool {
        matches!(self, Self::Otlp | Self::OtlpGrpc)
    }

    /// Its flag's name.
    pub fn name(self) -> &'static str {
        match self {
            Self::Otlp => "otlp",
            Self::OtlpGrpc => "otlp-grpc",
            Self::Pyroscope => "pyroscope",
            Self::Parca => "parca",
        }
    }

    /// What follows a server's URL.
    pub(crate) fn path(self) -> &'static str {
        match self {
            Self::Otlp => "/v1development/profiles",
            Self::OtlpGrpc => {
                "/opentelemetry.proto.collector.profiles.v1development.ProfilesService/Export"
            }
            Self::Pyroscope => "/push.v1.PusherService/Push",
            Self::Parca => "/parca.profilestore.v1alpha1.ProfileStoreService/WriteRaw",
        }
    }

    pub(crate) fn usual_port(self) -> u16 {
        match self {
            Self::Otlp => 4318,
            Self::OtlpGrpc => 4317,
            Self::Pyroscope => 4040,
            Self::Parca => 7070,
        }
    }

    pub(crate) fn headers(self) -> &'static [(&'static str, &'static str)] {
        match self {
            Self::Otlp => &[("content-type", "application/x-protobuf")],
            Self::OtlpGrpc => &[
                ("content-type", "application/grpc"),
                ("te", "trailers"),
                ("grpc-accept-encoding", "gzip"),
            ],
            Self::Pyroscope => {
                &[("content-type", "application/proto"), ("connect-protocol-version", "1")]
            }
            Self::Parca => &[("content-type", "application/grpc-web+proto"), ("x-grpc-web", "1")],
        }
    }

    /// Divides `profile` into this protocol's series. Fails unless a sampler made it.
    pub(crate) fn interval(self, profile: Profile) -> Option<Interval> {
        match self {
            // A collector may pass it on to Pyroscope.
            Self::Otlp | Self::OtlpGrpc => {
                Interval::new(profile, otlp::series_labels, PYROSCOPE_DEPTH)
            }
            Self::Pyroscope => Interval::new(
                pyroscope::fit_labels(profile),
                series::series_labels,
                PYROSCOPE_DEPTH,
            ),
            Self::Parca => Interval::new(profile, series::series_labels, usize::MAX),
        }
    }

    pub(crate) fn encode(self, part: &Part<'_>) -> Body {
        match self {
            Self::Otlp | Self::OtlpGrpc => otlp::encode(part),
            Self::Pyroscope => pyroscope::encode(part),
            Self::Parca => parca::encode(part),
        }
    }

    /// What `answer` means, and what the server has to say.
    pub(crate) fn judge(self, answer: &Answer) -> (Verdict, String) {
        let is_page = header(answer, "content-type").is_some_and(|t| t.starts_with("text/html"));
        if answer.status().is_redirection() {
            return (Verdict::Misdirected, "redirects are not followed".to_owned());
        }
        if is_page && answer.status().is_success() {
            return (Verdict::Misdirected, "it is a web page".to_owned());
        }
        if wants_tls(answer) {
            return (Verdict::Misdirected, NEEDS_TLS.to_owned());
        }
        let (verdict, message) = match self {
            Self::Otlp => otlp::judge_http(answer),
            Self::OtlpGrpc => otlp::judge_grpc(answer),
            Self::Pyroscope => pyroscope::judge(answer),
            Self::Parca => parca::judge(answer),
        };
        (verdict, if is_page { String::new() } else { message })
    }
}
