//! The README's chart.

/// An SVG with a bar for each ratio to the native filesystem.
pub fn ratios(bars: &[(&str, f64)]) -> String {
    let left = 310.0;
    let height = 50 + 28 * bars.len();
    let scale = 420.0 / bars.iter().map(|(_, ratio)| *ratio).fold(1.0, f64::max);
    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='800' height='{height}' font-family='sans-serif' font-size='13'>\n\
         <rect width='100%' height='100%' fill='white'/>\n\
         <text x='10' y='20' font-weight='bold'>128-byte appends, or nginx's requests, a second, as a multiple of the filesystem underneath (dashed)</text>\n"
    );
    for (row, (name, ratio)) in bars.iter().enumerate() {
        let y = 36 + 28 * row;
        let width = ratio * scale;
        let colour = if *ratio >= 1.0 { "#2a7ab0" } else { "#9aa5ad" };
        svg += &format!("<rect x='{left}' y='{y}' width='{width:.0}' height='20' fill='{colour}'/>");
        svg += &format!("<text x='{}' y='{}' text-anchor='end'>{name}</text>", left - 8.0, y + 15);
        svg += &format!("<text x='{:.0}' y='{}'>{ratio:.2}×</text>\n", left + width + 6.0, y + 15);
    }
    svg + &format!(
        "<path d='M{:.0} 30V{}' stroke='black' stroke-dasharray='4'/>\n</svg>\n",
        left + scale,
        height - 12
    )
}
