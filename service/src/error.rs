//! Why a call failed.

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The caller can mend these.
    #[error("{}", .0.iter().map(|fault| fault.message.as_str()).collect::<Vec<_>>().join(" "))]
    Rejected(Vec<Fault>),
    #[error("The credential is missing, wrong, expired or revoked.")]
    Unauthenticated,
    /// Nothing was done. The caller may try again after this many seconds.
    #[error("{0}")]
    Overloaded(String, u64),
    /// Another worker has the run now, or it was erased.
    #[error("the run's lease is lost")]
    LeaseLost,
    /// For the log, never for a caller.
    #[error("{0:#}")]
    Internal(anyhow::Error),
}

/// A mistake that the caller can mend.
#[derive(Clone, Debug, async_graphql::SimpleObject)]
#[graphql(name = "UserError")]
pub struct Fault {
    /// What kind of mistake it is.
    pub code: FaultCode,
    /// What is wrong, for a person to read.
    pub message: String,
    /// The path of the argument at fault, such as `["patch", "grants", "0", "scope"]`.
    pub field: Option<Vec<String>>,
}

/// The kinds of mistake.
#[derive(Clone, Copy, Debug, PartialEq, Eq, async_graphql::Enum)]
#[graphql(name = "UserErrorCode")]
pub enum FaultCode {
    /// A value breaks a rule.
    Invalid,
    /// There is no such thing, or the caller may not see it.
    NotFound,
    /// The caller may see it, and may not do this to it.
    Forbidden,
    /// It does not fit the present state.
    Conflict,
    /// A count, size or rate is at its limit.
    LimitReached,
}

impl FaultCode {
    /// `field` has dots between its parts, and may be empty.
    pub fn fault(self, field: &str, message: impl Into<String>) -> Fault {
        let field = (!field.is_empty()).then(|| field.split('.').map(str::to_owned).collect());
        Fault { code: self, message: message.into(), field }
    }

    pub fn at(self, field: &str, message: impl Into<String>) -> Error {
        Error::Rejected(vec![self.fault(field, message)])
    }

    pub fn because(self, message: impl Into<String>) -> Error {
        self.at("", message)
    }

    pub(crate) fn unless(self, holds: bool, field: &str, message: impl Into<String>) -> Result<()> {
        if holds { Ok(()) } else { Err(self.at(field, message)) }
    }
}

impl Error {
    pub(crate) fn missing(noun: &str) -> Self {
        FaultCode::NotFound.because(format!("There is no such {noun}."))
    }

    pub fn is_not_found(&self) -> bool {
        matches!(self, Self::Rejected(faults) if faults.iter().all(|fault| fault.code == FaultCode::NotFound))
    }

    /// Hides a parent that the caller may not see behind the thing that they asked for.
    pub(crate) fn naming(self, noun: &str) -> Self {
        if self.is_not_found() { Self::missing(noun) } else { self }
    }
}

macro_rules! internal {
    ($($source:ty),*) => {$(
        impl From<$source> for Error {
            fn from(error: $source) -> Self {
                Self::Internal(error.into())
            }
        }
    )*};
}
internal!(
    anyhow::Error,
    serde_json::Error,
    std::io::Error,
    tokio::task::JoinError,
    ambit_knowledge::IndexError,
    object_store::Error
);

/// An address that a user gave is theirs to mend.
impl From<ambit_outbound::Error> for Error {
    fn from(error: ambit_outbound::Error) -> Self {
        FaultCode::Conflict.because(format!("The request failed: {error}."))
    }
}

impl From<sea_orm::DbErr> for Error {
    fn from(error: sea_orm::DbErr) -> Self {
        match error.sql_err() {
            Some(sea_orm::SqlErr::UniqueConstraintViolation(_)) => FaultCode::Conflict.because("This already exists."),
            Some(sea_orm::SqlErr::ForeignKeyConstraintViolation(_)) => {
                FaultCode::NotFound.because("It has just been deleted.")
            }
            // PostgreSQL cannot store U+0000 in text.
            _ if error.to_string().contains("0x00") => FaultCode::Invalid.because("Text may not hold a NUL character."),
            _ => Self::Internal(error.into()),
        }
    }
}

/// Collects every mistake in an input, so that the caller sees them all at once.
pub(crate) struct Faults {
    /// The argument that holds the input.
    root: &'static str,
    found: Vec<Fault>,
}

impl Faults {
    pub fn under(root: &'static str) -> Self {
        Self { root, found: Vec::new() }
    }

    /// Later faults are in another argument.
    pub fn move_to(&mut self, root: &'static str) -> &mut Self {
        self.root = root;
        self
    }

    pub fn add(&mut self, code: FaultCode, field: &str, message: impl Into<String>) {
        self.found.push(code.fault(format!("{}.{field}", self.root).trim_matches('.'), message));
    }

    pub fn require(&mut self, holds: bool, field: &str, message: impl Into<String>) {
        if !holds {
            self.add(FaultCode::Invalid, field, message);
        }
    }

    /// Blank text counts as empty.
    pub fn text<'a>(&mut self, field: &str, text: impl Into<Option<&'a String>>, least: usize, most: usize) {
        let Some(text) = text.into() else { return };
        let fits = text.trim().chars().count() >= least && text.chars().count() <= most;
        self.require(fits, field, format!("It takes {least} to {most} characters."));
        self.require(!text.contains('\0'), field, "Text may not hold a NUL character.");
    }

    pub fn range<T: PartialOrd + std::fmt::Display>(
        &mut self,
        field: &str,
        value: impl Into<Option<T>>,
        least: T,
        most: T,
    ) {
        let fits = value.into().is_none_or(|value| least <= value && value <= most);
        self.require(fits, field, format!("It takes a number from {least} to {most}."));
    }

    /// Small letters, digits and one separator, starting with a letter.
    pub fn identifier<'a>(&mut self, field: &str, text: impl Into<Option<&'a String>>, separator: char, most: usize) {
        let fits = text.into().is_none_or(|text| {
            let is_plain = text.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == separator);
            is_plain && text.len() <= most && text.starts_with(|c: char| c.is_ascii_lowercase())
        });
        self.require(
            fits,
            field,
            format!("It takes up to {most} small letters, digits and `{separator}`, starting with a letter."),
        );
    }

    pub fn at_most(&mut self, field: &str, count: usize, most: usize) {
        if count > most {
            self.add(FaultCode::LimitReached, field, format!("It takes at most {most} items."));
        }
    }

    pub fn address(&mut self, field: &str, text: &str, outbound: &ambit_outbound::Outbound) {
        let checked = text
            .parse()
            .ok()
            .filter(|_| text.len() <= 2000)
            .map(|url| outbound.check(&url).map_err(|error| format!("{error}.")));
        checked
            .unwrap_or_else(|| Err("Give a whole address that starts with https://.".into()))
            .unwrap_or_else(|why| self.require(false, field, why));
    }

    pub fn finish(self) -> Result<()> {
        if self.found.is_empty() { Ok(()) } else { Err(Error::Rejected(self.found)) }
    }
}
