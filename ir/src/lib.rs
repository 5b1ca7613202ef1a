//! The intermediate representation of wengert.
