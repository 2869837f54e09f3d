//! The ratios as an SVG bar chart.

use std::fmt::Write;

use anyhow::{Result, ensure};

use crate::report::{Comparison, Target};

const WIDTH: f64 = 860.0;
const BARS_LEFT: f64 = 440.0;
const BARS_WIDTH: f64 = 350.0;
const TOP: f64 = 64.0;
const ROW_HEIGHT: f64 = 28.0;

pub(crate) fn draw(comparisons: &[Comparison]) -> Result<String> {
    let bars: Vec<_> = comparisons
        .iter()
        // A latency is no rate.
        .filter(|line| !matches!(line.target, Some(Target::RatioAtMost(_))))
        .filter_map(|line| Some((line, line.ratio()?)))
        .collect();
    ensure!(!bars.is_empty(), "the chart needs a cycle row and a peer");
    let ends = bars
        .iter()
        .map(|(line, ratio)| target(line).unwrap_or(1.0).max(*ratio));
    let longest = ends.fold(1.0, f64::max);
    let x = |ratio: f64| BARS_LEFT + BARS_WIDTH * ratio / longest;
    let bottom = TOP + ROW_HEIGHT * bars.len() as f64;

    let mut svg = format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" font-family="sans-serif" font-size="13" fill="#222">
<rect width="100%" height="100%" fill="#fff"/>
<text x="16" y="26" font-size="16" font-weight="bold">Lock cycles per second, as a multiple of the peer's</text>
<text x="16" y="46" fill="#555">The peer is the faster of Redis and Valkey without persistence, unless named. A black mark is the target; orange misses it.</text>
"##,
        height = bottom + 28.0,
    );
    for (index, (line, ratio)) in bars.iter().enumerate() {
        let top = TOP + ROW_HEIGHT * index as f64;
        let colour = match line.met() {
            Some(true) => "#2f7ebc",
            Some(false) => "#e08a1e",
            None => "#9aa5b1",
        };
        writeln!(
            svg,
            r#"<text x="{label_x}" y="{text_y}" text-anchor="end">{label}</text>
<rect x="{BARS_LEFT}" y="{bar_y}" width="{length:.1}" height="18" fill="{colour}"/>
<text x="{ratio_x}" y="{text_y}" text-anchor="end" font-weight="bold">{ratio:.2}x</text>"#,
            label = line.label.replace('`', ""),
            label_x = BARS_LEFT - 10.0,
            ratio_x = WIDTH - 16.0,
            text_y = top + 18.0,
            bar_y = top + 5.0,
            length = x(*ratio) - BARS_LEFT,
        )?;
        if let Some(target) = target(line) {
            let (x, y) = (x(target), top + 2.0);
            writeln!(
                svg,
                r##"<path d="M{x:.1} {y}v24" stroke="#000" stroke-width="2"/>"##
            )?;
        }
    }
    writeln!(
        svg,
        r##"<path d="M{even:.1} {TOP}V{bottom}" stroke="#555" stroke-dasharray="3 3"/>
<text x="{even:.1}" y="{y}" text-anchor="middle" fill="#555">the peer</text>
</svg>"##,
        even = x(1.0),
        y = bottom + 16.0,
    )?;
    Ok(svg)
}

fn target(line: &Comparison) -> Option<f64> {
    match line.target? {
        Target::RatioAtLeast(ratio) | Target::RatioAtMost(ratio) => Some(ratio),
        Target::Under(_) => None,
    }
}
