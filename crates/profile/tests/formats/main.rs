//! The file formats, judged by other tools' readers wherever there is one.

mod callgrind;
mod damage;
mod diff;
mod example;
mod foreign;
mod oracles;
mod output;
mod readers;
mod transform;
mod viewer;
mod writers;
