//! Results go to stdout through here, because `println!` panics on a closed pipe.

use std::io::{self, Write};

use serde_json::{Map, Value};

use crate::failure::Failure;

/// Rises when a key goes or changes its meaning. New keys do not count.
const JSON_VERSION: u32 = 1;

/// Writes `text` as it is, with no newline added.
pub fn print(text: &str) -> Result<(), Failure> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()).map_err(|error| {
        match error.kind() {
            io::ErrorKind::BrokenPipe => Failure::OutputClosed,
            _ => Failure::new(format_args!("cannot write the output: {error}")),
        }
    })
}

/// Writes a JSON object on one line, with the `version` key in front.
pub fn print_json(object: Value) -> Result<(), Failure> {
    let Value::Object(fields) = object else { unreachable!("every JSON result is an object") };
    let mut versioned = Map::from_iter([("version".to_owned(), JSON_VERSION.into())]);
    versioned.extend(fields);
    print(&format!("{}\n", Value::Object(versioned)))
}
