//! Random scalar programs at singular points, held to a reference that knows which paths exist.
