//! The tool's reader of cargo's record of where it was installed from.

use bluebell_tool::origin::{Origin, PACKAGE};

use crate::Seen;
use crate::input::Input;

/// The starts of URLs, and whether they hold a secret.
const STARTS: [(&str, bool); 7] = [
    ("file://", false),
    ("https://example.com", false),
    ("ssh://git@example.com:2222", false),
    ("https://token@example.com", true),
    ("https://me:secret@example.com", true),
    ("https://me%40work:a%2Fb@example.com:8443", true),
    ("ssh://git:secret@example.com", true),
];

/// A sound record gives its URL and reference unless it has a secret, and no damage panics.
pub fn check(input: &[u8]) -> Seen {
    let mut input = Input(input);
    let (start, has_secret) = input.pick(&STARTS);
    let url = format!("{start}{}", input.pick(&["/b", "/a%20b/c@d", "/a:b/c.git"]));
    let mut source = url.clone();
    let mut keys = vec![("git", url)];
    if let Some(key) = input.pick(&[None, Some("branch"), Some("tag"), Some("rev")]) {
        let name = String::from_iter((0..=input.below(8)).map(|_| char::from(input.byte())));
        let escaped = String::from_iter(name.bytes().map(|byte| format!("%{byte:02X}")));
        source += &format!("?{key}={escaped}");
        keys.push((key, name));
    }
    let mut source = source.into_bytes();
    let is_whole = input.damage(&mut source, usize::MAX, 512);

    let source = String::from_utf8_lossy(&source);
    let record = format!("[v1]\n'{PACKAGE} (git+{source}#0123)' = ['cargo-bluebell']");
    let origin = Origin::recorded(&record);
    if is_whole {
        assert_eq!(origin, (!has_secret).then_some(Origin(keys)), "{record}");
    }
    Seen::from([match (origin, is_whole) {
        (Some(_), true) => "a sound record was read",
        (None, true) => "a secret was withheld",
        (Some(_), false) => "a damaged record was read",
        (None, false) => "a damaged record was refused",
    }])
}
