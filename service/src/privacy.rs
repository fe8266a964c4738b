//! Finding sensitive values in text, and masking them. Patterns propose, and checksums decide where there is one.

use std::borrow::Cow;
use std::sync::{Arc, LazyLock};

use ambit_entity::OrganizationRole;
use regex::{Captures, Regex};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::access::{Permit, See, Who};
use crate::document::Sensitive;
use crate::{Result, Service};

/// Compiles a pattern of our own on first use.
#[macro_export]
macro_rules! pattern {
    ($source:expr) => {{
        #[allow(clippy::unwrap_used, reason = "the source is a constant, which tests compile")]
        static PATTERN: std::sync::LazyLock<regex::Regex> =
            std::sync::LazyLock::new(|| regex::Regex::new($source).unwrap());
        &PATTERN
    }};
}

/// Gives what replaces a match's last group, or nothing to leave it.
type Judge = fn(&str) -> Option<String>;

fn detectors(kind: Sensitive) -> Vec<(&'static LazyLock<Regex>, Judge)> {
    match kind {
        Sensitive::Card => {
            vec![(pattern!(r"(?:^|[^0-9A-Za-z_$])([0-9](?:[ .\u{a0}\u{202f}-]?[0-9]){13,})(?-u:\b)"), cards)]
        }
        Sensitive::Secret => vec![
            (
                pattern!(
                    r"(?-u:\b)((?:sk|rk|pk)[-_][A-Za-z0-9_-]{20,}|amb_(?:key|share|preview|chat|trigger)_[A-Za-z0-9_-]{20,}|A[KS]IA[A-Z0-9]{16}|gh[pousr]_[A-Za-z0-9]{30,}|xox[abprs]-[A-Za-z0-9-]{10,}|AIza[A-Za-z0-9_-]{35}|00D[A-Za-z0-9]{12}![A-Za-z0-9._]{20,}|eyJ[A-Za-z0-9_-]{8,}\.eyJ[A-Za-z0-9_.-]{16,})"
                ),
                |_| Some("[key]".into()),
            ),
            (pattern!(r"(?s)(-----BEGIN [A-Z ]*PRIVATE KEY-----.*?(?:-----END [A-Z ]*PRIVATE KEY-----|$))"), |_| {
                Some("[key]".into())
            }),
            (
                pattern!(
                    r#"(?i-u:\b(?:password|passcode|passwd|pwd|api[ _-]?key|secret)"?(?: is:?| ?[:=]) *)([^ \t\r\n]{4,})"#
                ),
                password,
            ),
            (pattern!(r#"(?i-u:\b(?:password|passcode|passwd|pwd)"? ?[:=] *)([a-z]{6,})(?m:$)"#), |_| {
                Some("[password]".into())
            }),
            (
                pattern!(
                    r"(?i-u:\b(?:otp|cvv|cvc|pin|(?:one-time|verification|security) code)(?: is:?| ?[:=])? *)([0-9]{3,8})(?-u:\b)"
                ),
                |_| Some("[code]".into()),
            ),
        ],
        Sensitive::Bank => vec![
            (pattern!(r"(?-u)\b([A-Z]{2}\d{2}(?: ?[A-Z0-9]{4}){2,7}(?: ?[A-Z0-9]{1,3})?)\b"), iban),
            (pattern!(r"(?i-u)\b(?:bank account|routing|a/c)(?: number| no\.?)?(?: is)?:? *(\d{6,18})\b"), |number| {
                Some(ending("bank account", number))
            }),
        ],
        Sensitive::NationalId => vec![
            (pattern!(r"(?-u)\b([0-8]\d{2}-\d{2}-\d{4})\b"), |number| Some(ending("SSN", number))),
            (pattern!(r"(?-u)\b([2-9]\d{3} ?\d{4} ?\d{4})\b"), |number| {
                verhoeff::validate(digits(number).as_str()).then(|| ending("Aadhaar", number))
            }),
            (pattern!(r"(?-u)\b([A-Z]{3}[ABCFGHJLPT][A-Z]\d{4}[A-Z])\b"), |_| Some("[PAN]".into())),
        ],
        Sensitive::Email => vec![(pattern!(r"([\w.%+'-]+@[\w-]+(?:\.[\w-]+)+)"), |_| Some("[e-mail]".into()))],
        Sensitive::Phone => {
            vec![(pattern!(r"(?:^|[^0-9A-Za-z_$.])((?:\+|\(|[0-9])[0-9 ().-]{5,22}[0-9])(?-u:\b)"), phone)]
        }
    }
}

pub fn redact<'a>(text: &'a str, kinds: &[Sensitive]) -> Cow<'a, str> {
    let mut text = Cow::Borrowed(text);
    let mut kinds = kinds.to_vec();
    // Cards go before phone numbers, which would match their parts.
    kinds.sort();
    for (pattern, judge) in kinds.into_iter().flat_map(detectors) {
        let replace = |found: &Captures| {
            let (whole, value) = (found.get_match(), found.get(1).unwrap_or(found.get_match()));
            let mask = judge(value.as_str());
            let (before, after) = (&text[whole.start()..value.start()], &text[value.end()..whole.end()]);
            format!("{before}{}{after}", mask.as_deref().unwrap_or(value.as_str()))
        };
        if let Cow::Owned(changed) = pattern.replace_all(&text, replace) {
            text = Cow::Owned(changed);
        }
    }
    text
}

pub(crate) fn mask_contacts(text: &str) -> String {
    redact(text, &[Sensitive::Card, Sensitive::Email, Sensitive::Phone]).into_owned()
}

pub(crate) fn rewrite_strings(value: &mut Value, rewrite: &dyn Fn(&str) -> String) {
    match value {
        Value::String(text) => *text = rewrite(text),
        Value::Array(items) => items.iter_mut().for_each(|item| rewrite_strings(item, rewrite)),
        Value::Object(members) => members.values_mut().for_each(|member| rewrite_strings(member, rewrite)),
        _ => {}
    }
}

/// Masks every string in a value, so that a field added later is covered too.
pub(crate) fn masked_if<T: Serialize + DeserializeOwned>(masks: bool, value: Arc<T>) -> Result<Arc<T>> {
    if !masks {
        return Ok(value);
    }
    let mut json = serde_json::to_value(&*value)?;
    rewrite_strings(&mut json, &mask_contacts);
    Ok(Arc::new(serde_json::from_value(json)?))
}

impl Service {
    /// Turning it on in a draft works at once, and turning it off when that draft is deployed.
    pub(crate) async fn masks_contacts(&self, permit: &Permit<See>) -> Result<bool> {
        if !matches!(permit.caller().who(), Who::User(user) if user.role == OrganizationRole::Viewer) {
            return Ok(false);
        }
        let agent = permit.agent();
        for id in agent.deployed_version_id.iter().chain([&agent.latest_version_id]) {
            if self.load_version(id).await?.document.hide_contact_details {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// A text of the agent's own, such as its description, as this caller may read it.
    pub async fn shown_text(&self, permit: &Permit<See>, text: &str) -> Result<String> {
        Ok(if self.masks_contacts(permit).await? { mask_contacts(text) } else { text.to_owned() })
    }
}

fn digits(text: &str) -> String {
    text.chars().filter(char::is_ascii_digit).collect()
}

fn ending(noun: &str, number: &str) -> String {
    let digits = digits(number);
    format!("[{noun} ending {}]", &digits[digits.len().saturating_sub(4)..])
}

/// A card may follow another number, such as a year, so each group of digits is tried as its start.
fn cards(numbers: &str) -> Option<String> {
    let shape = pattern!(
        r"^(?:[2-6][0-9]{3}(?:[^0-9]?[0-9]{4}){3}(?:[0-9]{3})?|3[0-9]{3}[^0-9]?[0-9]{6}[^0-9]?[0-9]{4,5})(?-u:\b)"
    );
    let (mut masked, mut done) = (String::new(), 0);
    for group in pattern!("[0-9]+").find_iter(numbers) {
        let is_fraction = numbers[..group.start()].ends_with('.') && group.len() > 4;
        let found = shape.find(&numbers[group.start()..]).filter(|_| group.start() >= done && !is_fraction);
        if let Some(card) = found.filter(|found| luhn::valid(&digits(found.as_str()))) {
            masked.extend([&numbers[done..group.start()], &ending("card", card.as_str())]);
            done = group.start() + card.len();
        }
    }
    Some(masked + &numbers[done..])
}

/// In "my password is wrong", the word after it is no password.
fn password(word: &str) -> Option<String> {
    let is_plain = word.trim_end_matches(['.', ',', '!', '?']).chars().all(|c| c.is_ascii_lowercase() || c == '\'');
    (!is_plain && !word.starts_with('[')).then(|| "[password]".into())
}

/// The pattern may have taken a capital word after the number too.
fn iban(text: &str) -> Option<String> {
    let mut ends = text.match_indices(' ').map(|(at, _)| at).chain([text.len()]);
    let end = ends.rfind(|end| text[..*end].replace(' ', "").parse::<iban::Iban>().is_ok())?;
    Some(format!("{}{}", ending("bank account", &text[..end]), &text[end..]))
}

fn phone(text: &str) -> Option<String> {
    use phonenumber::country::Id;
    let count = digits(text).len();
    let is_date_or_amount =
        pattern!(r"^(?:[0-9]{4}-[0-9]{2}-[0-9]{2}|[0-9]{2}[.-][0-9]{2}[.-][0-9]{4}|[0-9]+\.[0-9]+$)").is_match(text);
    let is_valid_in = |country| phonenumber::parse(Some(country), text).is_ok_and(|number| number.is_valid());
    // A bare run of digits is more often an amount, so it must be a real number somewhere.
    let is_phone = match text.contains(['+', ' ', '(', '-', '.']) || text.starts_with('0') {
        true => count >= 9 || text.starts_with('+') || pattern!(r"^[0-9]{3}-[0-9]{4}$").is_match(text),
        false => count >= 10 && !text.ends_with("0000") && [Id::US, Id::IN].into_iter().any(is_valid_in),
    };
    (is_phone && count >= 7 && !is_date_or_amount).then(|| "[phone]".into())
}

#[cfg(test)]
mod tests {
    use strum::VariantArray;

    use super::*;

    #[test]
    fn sensitive_values_are_masked() {
        let cases = [
            ("pay with 4111 1111 1111 1111.", "pay with [card ending 1111]."),
            ("卡号4111111111111111", "卡号[card ending 1111]"),
            ("amex 3782 822463 10005", "amex [card ending 0005]"),
            ("my password is Hunter2! ok", "my password is [password] ok"),
            ("exp 2027 4111 1111 1111 1111", "exp 2027 [card ending 1111]"),
            (
                "no.4111.1111.1111.1111 or 4111\u{a0}1111\u{a0}1111\u{a0}1111",
                "no.[card ending 1111] or [card ending 1111]",
            ),
            ("password: correcthorse", "password: [password]"),
            ("OTP: 482913", "OTP: [code]"),
            ("use sk-abcdefghijklmnopqrstuvwx", "use [key]"),
            ("GB82 WEST 1234 5698 7654 32 NOW", "[bank account ending 5432] NOW"),
            ("SSN 078-05-1120", "SSN [SSN ending 1120]"),
            ("write to zoë@exämple.org", "write to [e-mail]"),
            ("call +44 20 7946 0958 or (202) 555-0143 or 2025550143", "call [phone] or [phone] or [phone]"),
        ];
        for (text, expected) in cases {
            assert_eq!(redact(text, Sensitive::VARIANTS), expected);
        }
    }

    #[test]
    fn ids_amounts_and_dates_are_left_alone() {
        let texts = [
            "001000000000004AAA and 500000000000025",
            "4111 1111 1111 1112x and 0.4111111111111111",
            "revenue 2100000000, $4111111111111111 and 1234567.89",
            "2026-01-31T09:30:00.000+0000, case 00001001",
            "my password is wrong, and the password reset fails",
            "run_0194a5b2c3d47e8f9a0b1c2d3e4f5a6b",
        ];
        for text in texts {
            assert_eq!(redact(text, &[Sensitive::Card, Sensitive::Secret, Sensitive::Bank, Sensitive::Email]), text);
        }
        for text in [texts[0], texts[3], texts[5], "revenue 2100000000 and 1234567.89"] {
            assert_eq!(mask_contacts(text), text);
        }
    }
}
