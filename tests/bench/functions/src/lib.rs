//! The functions of the width benchmark.
