//! The file formats, judged by other tools' readers wherever there is one.

mod example;
mod output;
mod writers;
