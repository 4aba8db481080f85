//! Figures and other people's strings, made fit to print.

/// `92Ki`, `1.5Gi`, `-20Mi`.
pub fn bytes(amount: i64) -> String {
    let units = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
    let power = amount.unsigned_abs().max(1).ilog(1024);
    let scaled = amount as f64 / 1024_f64.powi(power as i32);
    let decimals = usize::from(power > 0 && scaled.abs() < 10.0);
    format!("{scaled:.decimals$}{}", units[power as usize])
}

/// `300ms`, `4.2s`, `12m`, `3h`.
pub fn duration(ms: i64) -> String {
    match ms.unsigned_abs() {
        ..1_000 => format!("{ms}ms"),
        1_000..10_000 => format!("{:.1}s", ms as f64 / 1e3),
        10_000..120_000 => format!("{}s", ms / 1_000),
        120_000..7_200_000 => format!("{}m", ms / 60_000),
        7_200_000..172_800_000 => format!("{}h", ms / 3_600_000),
        _ => format!("{}d", ms / 86_400_000),
    }
}

/// Escapes control and direction-changing characters, so that a name cannot forge a line or drive a terminal.
pub fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            safe.extend(c.escape_default());
        } else {
            safe.push(c);
        }
    }
    safe
}

/// The same, and cut to a length with `…`.
pub fn clipped(text: &str, max_bytes: usize) -> String {
    let mut safe = printable(text);
    if safe.len() > max_bytes {
        safe.truncate(safe.floor_char_boundary(max_bytes.saturating_sub('…'.len_utf8())));
        safe.push('…');
    }
    safe
}

/// Aligns tab-separated cells in columns, as kubectl does.
pub fn aligned(table: &str) -> String {
    let mut writer = tabwriter::TabWriter::new(Vec::new()).padding(2).ansi(true);
    std::io::Write::write_all(&mut writer, table.as_bytes()).expect("a Vec takes every write");
    String::from_utf8_lossy(&writer.into_inner().expect("a Vec takes every write")).into_owned()
}

/// A file's bytes as text. A byte-order mark picks UTF-8 or UTF-16 and is dropped.
pub fn decode(bytes: &[u8]) -> std::borrow::Cow<'_, str> {
    encoding_rs::UTF_8.decode(bytes).0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_are_short() {
        assert_eq!([0, 92 << 10, 3 << 29, -20 << 20].map(bytes), ["0", "92Ki", "1.5Gi", "-20Mi"]);
        assert_eq!([300, 4_200, 45_000, 720_000].map(duration), ["300ms", "4.2s", "45s", "12m"]);
    }

    #[test]
    fn names_cannot_drive_a_terminal() {
        assert_eq!(printable("a\u{1b}[2J\n\u{202e}é"), "a\\u{1b}[2J\\n\\u{202e}é");
    }
}
