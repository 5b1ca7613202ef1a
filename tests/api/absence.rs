//! What no path reaches adds nothing to a derivative.
