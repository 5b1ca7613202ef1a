//! Which multiply-adds are fused.
