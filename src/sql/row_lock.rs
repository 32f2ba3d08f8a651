//! The kinds of row lock. Of two clauses on one table, the greater value of each kind applies.

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum LockStrength {
    KeyShare,
    Share,
    NoKeyUpdate,
    Update,
}

/// What happens when another transaction has the row locked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum LockWait {
    Wait,
    SkipLocked,
    NoWait,
}

impl LockStrength {
    pub fn sql(self) -> &'static str {
        match self {
            Self::KeyShare => "FOR KEY SHARE",
            Self::Share => "FOR SHARE",
            Self::NoKeyUpdate => "FOR NO KEY UPDATE",
            Self::Update => "FOR UPDATE",
        }
    }
}

impl LockWait {
    pub fn sql(self) -> &'static str {
        match self {
            Self::Wait => "",
            Self::SkipLocked => "SKIP LOCKED",
            Self::NoWait => "NOWAIT",
        }
    }
}
