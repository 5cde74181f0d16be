//! A page that needs nothing but itself.

use std::io::{self, Write};

use crate::Profile;

pub fn write(profile: &Profile, metric: usize, out: &mut dyn Write) -> io::Result<()> {
    let mut svg = Vec::new();
    super::svg::write(profile, metric, &mut svg)?;
    let svg = String::from_utf8_lossy(&svg);
    let element = &svg[svg.find("<svg").unwrap_or(0)..];
    writeln!(out, "<!doctype html>\n<meta charset=\"utf-8\">\n<title>unspool</title>\n{element}")
}
