//! The derive macro for wengert's trees.
