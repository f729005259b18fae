//! Small pieces of text.

/// Spells out the characters with which foreign text could steer a terminal or reorder a line.
pub fn escape(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for letter in text.chars() {
        if letter.is_control()
            || matches!(letter, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
        {
            escaped.extend(letter.escape_default());
        } else {
            escaped.push(letter);
        }
    }
    escaped
}

/// As [`escape`], for the text or an attribute of an HTML or SVG element.
pub fn markup(text: &str) -> String {
    let entities = [('&', "&amp;"), ('<', "&lt;"), ('>', "&gt;"), ('"', "&quot;")];
    entities.iter().fold(escape(text), |text, &(it, entity)| text.replace(it, entity))
}

/// "1 node", "2 nodes".
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Breaks `text` into lines of at most `width` characters, after a space or a comma if it can.
pub fn wrap(text: &str, width: usize) -> Vec<&str> {
    let (mut lines, mut rest) = (Vec::new(), text);
    while let Some((limit, next)) = rest.char_indices().nth(width) {
        let after_separator = rest[..limit].rfind([' ', ',']).filter(|_| next != ' ');
        let (line, tail) = rest.split_at(after_separator.map_or(limit, |index| index + 1));
        lines.push(line.trim_end());
        rest = tail.trim_start();
    }
    lines.push(rest);
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_are_spelt_out_and_other_text_stays() {
        assert_eq!(escape("é\x1b[2J\n\u{9b}\u{202e}"), r"é\u{1b}[2J\n\u{9b}\u{202e}");
    }

    #[test]
    fn markup_stays_text() {
        assert_eq!(markup("<a b=\"&lt;\">\0"), r"&lt;a b=&quot;&amp;lt;&quot;&gt;\u{0}");
    }

    #[test]
    fn lines_break_between_items_or_else_anywhere() {
        assert_eq!(wrap("0,2,10-12,14", 7), ["0,2,", "10-12,", "14"]);
        assert_eq!(wrap("one two three", 7), ["one two", "three"]);
        assert_eq!(wrap("ééééé", 2), ["éé", "éé", "é"]);
    }
}
