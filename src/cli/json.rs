//! What a log holds, as lines of JSON.

use std::borrow::Cow;
use std::io::{self, Write};

use base64::Engine;
use serde::Serialize;

/// The fields that carry bytes of a log.
#[derive(Serialize)]
pub struct Data<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    encoding: Option<&'a str>,
    data: Cow<'a, str>,
}

impl Data<'_> {
    pub fn new(bytes: &[u8]) -> Data<'_> {
        match str::from_utf8(bytes) {
            Ok(text) => Data { encoding: None, data: text.into() },
            Err(_) => Data {
                encoding: Some("base64"),
                data: base64::engine::general_purpose::STANDARD.encode(bytes).into(),
            },
        }
    }
}

/// JSON lets the control characters from DEL on stand as they are, and some of those drive a terminal.
struct EscapingAllControls;

impl serde_json::ser::Formatter for EscapingAllControls {
    fn write_string_fragment<W: ?Sized + Write>(&mut self, out: &mut W, mut text: &str) -> io::Result<()> {
        while let Some((at, control)) = text.char_indices().find(|(_, character)| character.is_control()) {
            write!(out, "{}\\u{:04x}", &text[..at], u32::from(control))?;
            text = &text[at + control.len_utf8()..];
        }
        out.write_all(text.as_bytes())
    }
}

pub fn write_line(out: &mut impl Write, object: &impl Serialize) -> io::Result<()> {
    object.serialize(&mut serde_json::Serializer::with_formatter(&mut *out, EscapingAllControls))?;
    out.write_all(b"\n")
}
