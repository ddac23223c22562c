//! Rows of the table.

use std::fmt;

use itertools::Itertools;

use crate::load::Measured;

#[derive(Clone, Copy)]
pub enum Target {
    AtLeast(f64),
    AtMost(f64),
    None,
}

/// A number with its unit, and any remark after it.
#[derive(Clone)]
pub struct Figure(pub f64, pub String);

pub fn figure(value: f64, unit: &str) -> Figure {
    Figure(value, unit.into())
}

/// Three significant digits, and a comma before each three.
pub fn rounded(value: f64) -> String {
    match value {
        999.5.. => {
            let step = 10_f64.powf(value.round().log10().floor() - 2.0);
            let digits = format!("{:.0}", (value / step).round() * step);
            digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).join(",")
        }
        100.0.. => format!("{value:.0}"),
        10.0.. => format!("{value:.1}"),
        _ => format!("{value:.2}"),
    }
}

impl Measured {
    /// In files a second, where each request moves this many.
    pub fn files(&self, per_request: usize) -> Figure {
        self.each(per_request, "files/s")
    }

    pub fn each(&self, per_request: usize, unit: &str) -> Figure {
        let cost =
            self.cpu_seconds_per_gb.map(|seconds| format!(", {} CPU s/GB", rounded(seconds))).unwrap_or_default();
        let remark = format!("{unit} (p50 {} ms, p99 {} ms{cost})", rounded(self.p50_millis), rounded(self.p99_millis));
        Figure(self.per_second * per_request as f64, remark)
    }
}

impl fmt::Display for Figure {
    fn fmt(&self, output: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(output, "{} {}", rounded(self.0), self.1)
    }
}

fn verdict(value: f64, target: Target) -> String {
    let exact = |bound: f64| if bound < 1000.0 { bound.to_string() } else { rounded(bound) };
    let (text, is_met) = match target {
        Target::AtLeast(least) => (format!("≥ {}", exact(least)), value >= least),
        Target::AtMost(most) => (format!("≤ {}", exact(most)), value <= most),
        Target::None => return String::new(),
    };
    if is_met { text } else { format!("{text}, **missed**") }
}

pub fn begin(job: &str) {
    println!("\n### {job}\n\n| Work | batchvault | Beside | Ratio | Target |\n|---|---|---|---|---|");
}

pub fn ratio(work: &str, ours: &Figure, (peer, theirs): (&str, &Figure), target: Target) {
    let ratio = ours.0 / theirs.0;
    let ours = if work.is_empty() { String::new() } else { ours.to_string() };
    println!("| {work} | {ours} | {peer}: {theirs} | {} | {} |", rounded(ratio), verdict(ratio, target));
}

pub fn alone(work: &str, ours: &Figure, target: Target) {
    println!("| {work} | {ours} | | | {} |", verdict(ours.0, target));
}
