//! Ops and their slopes, where a plain formula would overflow, underflow or cancel.
