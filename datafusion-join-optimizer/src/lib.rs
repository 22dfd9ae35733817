//! Plan rewrites for Apache DataFusion.
