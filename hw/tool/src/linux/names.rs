//! The names of Debian's packages and of kernel modules, as a user types them.

pub(super) fn package(text: &str) -> Result<String, String> {
    name(text, "+-.").map(|name| name.to_lowercase())
}

pub(super) fn module(text: &str) -> Result<String, String> {
    name(text, "_-").map(|name| name.to_lowercase().replace('-', "_"))
}

/// apt and modprobe would take anything else for an option, a pattern or a path.
fn name<'a>(text: &'a str, signs: &str) -> Result<&'a str, String> {
    let (name, plain) = (text.trim(), |c: char| c.is_ascii_alphanumeric());
    let valid = name.starts_with(plain) && name.chars().all(|c| plain(c) || signs.contains(c));
    match valid && !name.ends_with('-') {
        true => Ok(name),
        false => Err(format!(
            "a name is letters and digits, with any of {signs} between them"
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_tidied_and_never_become_options_or_patterns() {
        assert_eq!(package(" G++ ").unwrap(), "g++");
        assert_eq!(module("IB-srpt").unwrap(), "ib_srpt");
        for text in ["", "-o", "?essential", "a b", "./a.deb", "a;b", "kmod-"] {
            assert!(package(text).is_err() && module(text).is_err(), "{text}");
        }
    }
}
