//! The exporter against a receiver that decodes with others' code.

mod answers;
mod credentials;
mod example;
mod grpc;
mod metrics;
mod protocols;
mod pyroscope;
mod rig;
mod settings;
mod storage;
